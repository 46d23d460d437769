package feed

import (
	"bytes"
	"errors"
	"strconv"
)

// errSyntax quotes nothing, since a line holds the values of a row.
var errSyntax = errors.New("a line from test_decoding was not understood")

type action uint8

const (
	actBegin action = iota + 1
	actCommit
	actMessage
	actInsert
	actUpdate
	actDelete
	actTruncate
)

// change is one line of test_decoding's output. It points into that line, and
// its slices are reused by the next parse.
type change struct {
	action action
	xid    uint32
	// tables has one element, except for TRUNCATE.
	tables []tableName
	// hasOld says that the line gives the row's former replica identity, in old.
	hasOld   bool
	old, new []column
}

// tableName is spelled as in the line, perhaps in quotes.
type tableName struct{ schema, name []byte }

// column is spelled as in the line, perhaps in quotes.
type column struct{ name, value []byte }

// parse reads one of these:
//
//	BEGIN 731
//	table public.t: INSERT: id[integer]:1 "A b"[text]:'it''s'
//	table public.t: UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 doc[text]:unchanged-toast-datum
//	table public.t: DELETE: (no-tuple-data)
//	table public.t, public.u: TRUNCATE: cascade
//	message: transactional: 1 prefix: p, sz: 2 content:hi
//	COMMIT 731
//
// If the line was cut short, the columns that are not whole are left out.
func (c *change) parse(line []byte, cut bool) error {
	*c = change{tables: c.tables[:0], old: c.old[:0], new: c.new[:0]}
	s := scanner{line}
	switch {
	case s.skip("table "):
		return c.parseTable(&s, cut)
	case s.skip("BEGIN "):
		c.action = actBegin
	case s.skip("COMMIT "):
		c.action = actCommit
	case s.skip("message: "):
		c.action = actMessage
		return nil
	default:
		return errSyntax
	}
	xid, err := strconv.ParseUint(string(s.rest), 10, 32)
	if err != nil {
		return errSyntax
	}
	c.xid = uint32(xid)
	return nil
}

func (c *change) parseTable(s *scanner, cut bool) error {
	for more := true; more; more = s.skip(", ") {
		schema := s.identifier()
		if schema == nil || !s.skip(".") {
			return errSyntax
		}
		name := s.identifier()
		if name == nil {
			return errSyntax
		}
		c.tables = append(c.tables, tableName{schema, name})
	}
	switch {
	case s.skip(": TRUNCATE:"):
		c.action = actTruncate
		return nil
	case len(c.tables) > 1:
		return errSyntax
	case s.skip(": INSERT:"):
		c.action, c.new = actInsert, s.columns(c.new, cut)
	case s.skip(": DELETE:"):
		c.action, c.hasOld, c.old = actDelete, true, s.columns(c.old, cut)
	case s.skip(": UPDATE: old-key:"):
		c.action, c.hasOld, c.old = actUpdate, true, s.columns(c.old, cut)
		if s.skip(" new-tuple:") {
			c.new = s.columns(c.new, cut)
		}
	case s.skip(": UPDATE:"):
		c.action, c.new = actUpdate, s.columns(c.new, cut)
	default:
		return errSyntax
	}
	if s.skip(" (no-tuple-data)"); len(s.rest) > 0 && !cut {
		return errSyntax
	}
	return nil
}

type scanner struct{ rest []byte }

func (s *scanner) skip(prefix string) bool {
	if len(s.rest) < len(prefix) || string(s.rest[:len(prefix)]) != prefix {
		return false
	}
	s.rest = s.rest[len(prefix):]
	return true
}

// take returns the next n bytes, or nil if there are none.
func (s *scanner) take(n int) []byte {
	if n == 0 {
		return nil
	}
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	return taken
}

// quoted takes a run that opens with the next byte, and in which that byte is
// doubled to stand for itself. It returns nil if the run does not close.
func (s *scanner) quoted() []byte {
	quote := s.rest[0]
	for end := 0; ; {
		i := bytes.IndexByte(s.rest[end+1:], quote)
		if i < 0 {
			return nil
		}
		if end += i + 2; end == len(s.rest) || s.rest[end] != quote {
			return s.take(end)
		}
	}
}

func (s *scanner) identifier() []byte {
	if len(s.rest) > 0 && s.rest[0] == '"' {
		return s.quoted()
	}
	n := 0
	for n < len(s.rest) && isPlain(s.rest[n]) {
		n++
	}
	return s.take(n)
}

func isPlain(c byte) bool { return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '_' }

// columns appends columns for as long as it finds them.
func (s *scanner) columns(dst []column, cut bool) []column {
	for {
		ahead := *s
		if !ahead.skip(" ") {
			return dst
		}
		name := ahead.identifier()
		if name == nil || !ahead.skipType() {
			return dst
		}
		value := ahead.value()
		if value == nil || cut && len(ahead.rest) == 0 {
			return dst
		}
		dst, *s = append(dst, column{name, value}), ahead
	}
}

// skipType passes "[type]:", where the type may hold brackets, spaces and quoted names.
func (s *scanner) skipType() bool {
	if !s.skip("[") {
		return false
	}
	for !s.skip("]:") {
		switch {
		case len(s.rest) == 0:
			return false
		case s.rest[0] != '"':
			s.take(1)
		case s.quoted() == nil:
			return false
		}
	}
	return true
}

func (s *scanner) value() []byte {
	if len(s.rest) > 0 && s.rest[0] == '\'' {
		return s.quoted()
	}
	if n := bytes.IndexByte(s.rest, ' '); n >= 0 {
		return s.take(n)
	}
	return s.take(len(s.rest))
}

// unquote returns what a name or a value stands for.
func unquote(text []byte, quote byte) []byte {
	if len(text) < 2 || text[0] != quote {
		return text
	}
	text = text[1 : len(text)-1]
	if bytes.IndexByte(text, quote) < 0 {
		return text
	}
	return bytes.ReplaceAll(text, []byte{quote, quote}, []byte{quote})
}
