package query

import (
	"bytes"
	"strconv"
	"unicode/utf8"
)

// Class is the type that a literal has by its spelling, before any sign is applied.
type Class uint8

// The classes of literal.
const (
	Int4 Class = iota + 1
	Int8
	Numeric
	String
	Bits
)

// Literal is one constant of a text.
type Literal struct {
	Class Class
	// Value is a String's content, an integer's decimal digits, or else the literal as written.
	// It may share memory with the Text.
	Value []byte
	// Int is the value of an Int4 or Int8.
	Int int64
	// Exact is unset if Value may not be the UTF-8 form of what the server reads.
	// The ASCII characters in it are right even so.
	Exact bool
}

// NumLiterals returns the number of literals, which is the same for all texts of a shape.
func (t *Text) NumLiterals() int { return len(t.literals) }

// Class returns the class of literal i without decoding it.
func (t *Text) Class(i int) Class { return t.literals[i].class }

// Literal decodes literal i. It allocates only for escapes and unusual spellings.
func (t *Text) Literal(i int) Literal {
	start, end := uint32(0), t.literals[i].end
	if i > 0 {
		start = t.literals[i-1].end + 1
	}
	raw := t.Values[start:end:end]
	l := Literal{Class: t.Class(i), Value: raw, Exact: true}
	switch l.Class {
	case Int4, Int8:
		l.Int, _ = integer(raw)
		if len(raw) > 1 && raw[0] == '0' || bytes.IndexByte(raw, '_') >= 0 {
			l.Value = strconv.AppendInt(nil, l.Int, 10)
		}
	case String:
		l.Value, l.Exact = unquote(raw, t.dialect.BackslashStrings)
		l.Exact = l.Exact && t.isUTF8(l.Value)
	}
	return l
}

// unquote decodes a string that the lexer has accepted.
func unquote(raw []byte, backslashes bool) (value []byte, exact bool) {
	switch raw[0] {
	case '$':
		tag := bytes.IndexByte(raw[1:], '$') + 2
		return raw[tag : len(raw)-tag], true
	case 'e', 'E':
		return unescape(raw[2:len(raw)-1], true)
	case 'u', 'U':
		value, _ = unescape(raw[3:len(raw)-1], false)
		return unescapeUnicode(value)
	}
	return unescape(raw[1:len(raw)-1], backslashes)
}

// unescape resolves doubled quotes, continuations and, if asked, backslashes.
func unescape(body []byte, backslashes bool) (value []byte, exact bool) {
	if bytes.IndexByte(body, '\'') < 0 && (!backslashes || bytes.IndexByte(body, '\\') < 0) {
		return body, true
	}
	d := decoder{value: make([]byte, 0, len(body))}
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\\' && backslashes:
			i += d.backslash(body[i+1:])
		case c != '\'':
			d.value = append(d.value, c)
		case body[i+1] == '\'':
			d.value = append(d.value, c)
			i++
		default:
			i = continuation(body, i+1)
		}
	}
	return d.value, !d.inexact
}

// unescapeUnicode resolves the escapes of a U&'...' string.
func unescapeUnicode(body []byte) (value []byte, exact bool) {
	var d decoder
	for i := 0; i < len(body); i++ {
		switch rest := body[i+1:]; {
		case body[i] != '\\':
			d.value = append(d.value, body[i])
		case bytes.HasPrefix(rest, []byte(`\`)):
			d.value = append(d.value, '\\')
			i++
		case bytes.HasPrefix(rest, []byte("+")):
			i += 1 + d.codePoint(rest[1:], 6)
		default:
			i += d.codePoint(rest, 4)
		}
	}
	return d.value, !d.inexact
}

// decoder builds a string's value. Its methods return how many bytes they have read.
type decoder struct {
	value   []byte
	inexact bool
}

func (d *decoder) backslash(escape []byte) int {
	c := escape[0]
	switch {
	case c == 'u':
		return 1 + d.codePoint(escape[1:], 4)
	case c == 'U':
		return 1 + d.codePoint(escape[1:], 8)
	case c == 'x' && len(escape) > 1 && digitValue(escape[1]) < 16:
		return 1 + d.rawByte(escape[1:], 16, 2)
	case digitValue(c) < 8:
		return d.rawByte(escape, 8, 3)
	}
	if i := bytes.IndexByte([]byte("bfnrt"), c); i >= 0 {
		c = "\b\f\n\r\t"[i]
	}
	// Only some versions take \v for a vertical tab.
	d.inexact = d.inexact || c == 'v'
	d.value = append(d.value, c)
	return 1
}

func (d *decoder) rawByte(digits []byte, base int64, most int) int {
	code, n := leadingNumber(digits, base, most)
	// Beyond ASCII the byte is in the server's encoding, which is not known here.
	d.inexact = d.inexact || code == 0 || code >= utf8.RuneSelf
	d.value = append(d.value, byte(code))
	return n
}

func (d *decoder) codePoint(digits []byte, width int) int {
	code, n := leadingNumber(digits, 16, width)
	d.inexact = d.inexact || n < width || code == 0 || !utf8.ValidRune(rune(code))
	d.value = utf8.AppendRune(d.value, rune(code))
	return n
}

func leadingNumber(digits []byte, base int64, most int) (value int64, n int) {
	for ; n < min(most, len(digits)) && digitValue(digits[n]) < base; n++ {
		value = value*base + digitValue(digits[n])
	}
	return value, n
}
