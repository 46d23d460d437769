package query

import (
	"bytes"
	"unicode/utf8"
)

// unreadable ends the Shape of a text that the lexer gave up on. Values then has the whole text.
const unreadable = 0x7f

// failed is the position that a scanning function returns when it gives up.
const failed = -1

// The kinds of byte, after Postgres's scan.l.
const (
	space = 1 << iota
	letter
	digit
	dollar
	operator
	// exotic operator characters are those that standard SQL does not use.
	exotic
	punctuation
)

var byteKinds = func() (kinds [256]uint8) {
	// A vertical tab is left out: only some versions take it for a space.
	for kind, chars := range map[uint8]string{
		space: " \t\n\r\f", digit: "0123456789", dollar: "$", letter: "_",
		operator: "+-*/<>=", operator | exotic: "~!@#^&|`?%", punctuation: ",()[];",
	} {
		for _, c := range []byte(chars) {
			kinds[c] = kind
		}
	}
	for c := range kinds {
		if lower := c | 0x20; c >= utf8.RuneSelf || 'a' <= lower && lower <= 'z' {
			kinds[c] = letter
		}
	}
	return kinds
}()

// Lex splits sql into t, reusing t's buffers. It keeps no reference to sql.
// A text that Postgres could read in more than one way, or not at all, gets a shape of kind Unparsed.
func (t *Text) Lex(sql []byte, d Dialect) {
	t.Shape, t.Values, t.literals = t.Shape[:0], t.Values[:0], t.literals[:0]
	t.Hint, t.HasStrings, t.dialect = Hint{}, false, d

	l := lexer{Text: t, sql: sql}
	if d.UnsafeEncoding {
		l.sql = sql[:asciiPrefix(sql)]
	}
	switch {
	case !l.run() || len(l.sql) < len(sql) || bytes.IndexByte(sql, 0) >= 0:
		t.Shape = append(t.Shape, unreadable, ' ')
		t.Values, t.literals, t.HasStrings = append(t.Values[:0], sql...), t.literals[:0], false
	case l.foreignComment:
		// Postgres checks the encoding of comments too, so this one could make the statement fail.
		t.Values = append(t.Values, sql...)
	}
	if d.BackslashStrings {
		t.Values = append(t.Values, 0)
	}
	for n := len(t.Shape); n >= 2 && t.Shape[n-2] == ';'; n -= 2 {
		t.Shape = t.Shape[:n-2]
	}
}

// lexer scans one text. Its methods take the position of a token and return the one after it.
type lexer struct {
	*Text
	sql            []byte
	foreignComment bool
	unicodeEscapes bool
}

func (l *lexer) run() bool {
	sql := l.sql
	for i := 0; i < len(sql); {
		c := sql[i]
		switch kind := byteKinds[c]; {
		case kind == space:
			i++
		case kind == letter:
			i = l.word(i)
		case kind == punctuation:
			l.Shape = append(l.Shape, c, ' ')
			i++
		case kind == digit || c == '.' && l.is(i+1, digit):
			i = l.number(i)
		case kind&operator != 0:
			i = l.operator(i)
		case c == '\'':
			i = l.quoted(i, i, String, l.dialect.BackslashStrings)
		case c == '"':
			i = l.quotedName(i, i)
		case c == '$':
			i = l.dollar(i)
		case c == '.' && l.at(i+1) == '.', c == ':' && (l.at(i+1) == ':' || l.at(i+1) == '='):
			i = l.token(i, i+2)
		case c == '.' || c == ':':
			i = l.token(i, i+1)
		default:
			return false
		}
		if i == failed {
			return false
		}
	}
	return true
}

// at returns the byte at i, or zero past the end.
func (l *lexer) at(i int) byte {
	if i < len(l.sql) {
		return l.sql[i]
	}
	return 0
}

func (l *lexer) is(i int, kinds uint8) bool { return byteKinds[l.at(i)]&kinds != 0 }

func (l *lexer) skip(i int, kinds uint8) int {
	sql := l.sql
	for i < len(sql) && byteKinds[sql[i]]&kinds != 0 {
		i++
	}
	return i
}

func (l *lexer) token(start, end int) int {
	l.Shape = append(l.Shape, l.sql[start:end]...)
	l.Shape = append(l.Shape, ' ')
	return end
}

func (l *lexer) literal(start, end int, class Class) int {
	l.Shape = append(l.Shape, byte(class), ' ')
	l.Values = append(l.Values, l.sql[start:end]...)
	l.literals = append(l.literals, span{uint32(len(l.Values)), class})
	l.Values = append(l.Values, 0)
	l.HasStrings = l.HasStrings || class == String
	return end
}

// word scans a keyword, a name, or a string with a prefix.
func (l *lexer) word(start int) int {
	sql, end, bits := l.sql, start, byte(0)
	for ; end < len(sql) && byteKinds[sql[end]]&(letter|digit|dollar) != 0; end++ {
		bits |= sql[end]
	}
	if end == start+1 {
		switch prefix, next := sql[start]|0x20, l.at(end); {
		case next == '\'' && prefix == 'e':
			return l.quoted(start, end, String, true)
		case next == '\'' && (prefix == 'b' || prefix == 'x'):
			return l.quoted(start, end, Bits, false)
		case next == '\'' && prefix == 'n':
			l.Shape = append(l.Shape, "nchar "...)
			return end
		case next == '&' && prefix == 'u' && l.at(end+1) == '\'':
			l.unicodeEscapes = true
			return l.quoted(start, end+1, String, false)
		case next == '&' && prefix == 'u' && l.at(end+1) == '"':
			l.unicodeEscapes = true
			return l.quotedName(start, end+1)
		}
	}
	if bits >= utf8.RuneSelf && !l.isUTF8(sql[start:end]) {
		return failed
	}
	// UESCAPE lets a literal decide what a name or another literal means.
	if l.unicodeEscapes && bytes.EqualFold(sql[start:end], []byte("uescape")) {
		return failed
	}
	return l.token(start, end)
}

// isUTF8 reports whether b means the same to the server as it does to Go.
func (t *Text) isUTF8(b []byte) bool {
	if t.dialect.UTF8 {
		return utf8.Valid(b)
	}
	return asciiPrefix(b) == len(b)
}

func asciiPrefix(b []byte) int {
	for i, c := range b {
		if c >= utf8.RuneSelf {
			return i
		}
	}
	return len(b)
}

func (l *lexer) quotedName(start, quote int) int {
	end := quote
	for l.at(end) == '"' {
		n := bytes.IndexByte(l.sql[end+1:], '"')
		if n < 0 {
			return failed
		}
		end += n + 2
	}
	if end == quote+2 || !l.isUTF8(l.sql[start:end]) {
		return failed
	}
	return l.token(start, end)
}

// quoted scans a string in single quotes, with all its continuations.
func (l *lexer) quoted(start, quote int, class Class, backslashes bool) int {
	sql := l.sql
	for i := quote + 1; i < len(sql); i++ {
		switch c := sql[i]; {
		case c == '\\' && backslashes, c == '\'' && class == String && l.at(i+1) == '\'':
			i++
		case c == '\'':
			next := continuation(sql, i+1)
			if next == failed {
				return l.literal(start, i+1, class)
			}
			i = next
		}
	}
	return failed
}

// continuation finds the quote that resumes a string closed just before i.
// Only spaces and line comments may lie between, with at least one newline.
func continuation(sql []byte, i int) int {
	newline := false
	for i < len(sql) {
		switch c := sql[i]; {
		case byteKinds[c] == space:
			newline = newline || c == '\n' || c == '\r'
			i++
		case c == '-' && i+1 < len(sql) && sql[i+1] == '-':
			i = lineEnd(sql, i)
		case c == '\'' && newline:
			return i
		default:
			return failed
		}
	}
	return failed
}

func lineEnd(sql []byte, i int) int {
	for i < len(sql) && sql[i] != '\n' && sql[i] != '\r' {
		i++
	}
	return i
}

// dollar scans a parameter or a dollar-quoted string.
func (l *lexer) dollar(start int) int {
	if l.is(start+1, digit) {
		end := l.skip(start+1, digit)
		if l.is(end, letter) || end-start > len("$999999999") {
			return failed
		}
		return l.token(start, end)
	}
	body := l.skip(start+1, letter|digit) + 1
	if l.at(body-1) != '$' {
		return failed
	}
	tag := l.sql[start:body]
	n := bytes.Index(l.sql[body:], tag)
	if n < 0 {
		return failed
	}
	return l.literal(start, body+n+len(tag), String)
}

func (l *lexer) opensComment(i int) bool {
	c, next := l.sql[i], l.at(i+1)
	return c == '-' && next == '-' || c == '/' && next == '*'
}

// operator scans a comment or a run of operators.
func (l *lexer) operator(start int) int {
	if l.opensComment(start) {
		return l.comment(start)
	}
	end, kinds := start, uint8(0)
	for ; l.is(end, operator) && !l.opensComment(end); end++ {
		kinds |= byteKinds[l.sql[end]]
	}
	// Trailing signs stand alone, so that a=-1 compares with minus one.
	signs := end
	for kinds&exotic == 0 && signs > start+1 && (l.sql[signs-1] == '+' || l.sql[signs-1] == '-') {
		signs--
	}
	l.token(start, signs)
	for ; signs < end; signs++ {
		l.token(signs, signs+1)
	}
	return end
}

func (l *lexer) comment(start int) int {
	if l.sql[start] == '-' {
		end := lineEnd(l.sql, start)
		l.readComment(l.sql[start+2 : end])
		return end
	}
	sql, depth := l.sql, 1
	for i := start + 2; i+1 < len(sql); i++ {
		switch {
		case sql[i] == '/' && sql[i+1] == '*':
			depth++
			i++
		case sql[i] == '*' && sql[i+1] == '/':
			if depth--; depth == 0 {
				l.readComment(sql[start+2 : i])
				return i + 2
			}
			i++
		}
	}
	return failed
}

func (l *lexer) readComment(body []byte) {
	l.foreignComment = l.foreignComment || asciiPrefix(body) < len(body)
	l.Hint.read(body)
}
