package query

import "slices"

// Text is a statement split into shape and literals. Shape and Values together
// identify it exactly, comments and insignificant whitespace aside. Both are
// valid until the next Lex.
type Text struct {
	// Shape has the tokens, each followed by a space. A literal is one byte: its Class.
	Shape []byte
	// Values has the literals as they were written, each followed by a zero byte,
	// and then whatever else could change the answer.
	Values []byte
	Hint   Hint
	// HasStrings is set if a literal is of class String.
	HasStrings bool

	dialect  Dialect
	literals []span
}

// span places a literal in Values. It starts after the one before it.
type span struct {
	end   uint32
	class Class
}

// Dialect has the session's settings that change how SQL is read.
type Dialect struct {
	// BackslashStrings is set if standard_conforming_strings is off.
	BackslashStrings bool
	// UnsafeEncoding is set if a byte that looks like ASCII may be part of another character, as in SJIS.
	UnsafeEncoding bool
	// UTF8 is set if the client's encoding is UTF8.
	UTF8 bool
}

// Clone returns a copy that shares no memory with t.
func (t *Text) Clone() *Text {
	c := *t
	c.Shape, c.Values, c.literals = slices.Clone(t.Shape), slices.Clone(t.Values), slices.Clone(t.literals)
	return &c
}
