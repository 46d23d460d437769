package proxy

import (
	"slices"

	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/wire"
)

func (s *session) onQuery(m wire.Message) error {
	sql, err := wire.DecodeQuery(m)
	if err != nil {
		return s.violation(err)
	}
	if err := s.releaseForCycle(); err != nil {
		return err
	}
	shape, err := s.lex(&s.call.text, sql)
	if err != nil {
		return err
	}
	c := s.newCall(nil)
	c.message, c.sql, c.shape, c.executing = m, sql, shape, true
	if err := s.run(c); err != nil {
		return err
	}
	// A Query takes the place of the unnamed statement and portal.
	s.statements.setLocally("", nil)
	s.inBatch = false
	if shape.Kind != query.Empty || !s.tx.inBlock() {
		s.held.ghost, s.held.dropped = nil, true
	}
	return nil
}

func (s *session) onFunctionCall(m wire.Message) error {
	if err := s.releaseForCycle(); err != nil {
		return err
	}
	c := s.newCall(nil)
	c.message, c.executing = m, true
	return s.run(c)
}

// releaseForCycle settles the open batch before a message that has a cycle of its own. If the batch fails, it is skipped.
func (s *session) releaseForCycle() error {
	err := s.releaseHeld()
	if err == errRefused { //nolint:errorlint // never wrapped
		return errSkipped
	}
	if err == nil && s.link != nil && s.link.batchOpen {
		return s.drain()
	}
	return err
}

// lex fills text, and returns its shape.
func (s *session) lex(text *query.Text, sql []byte) (*query.Shape, error) {
	if s.settings.unreported && slices.ContainsFunc(sql, func(b byte) bool { return b == '\\' || b >= 0x80 }) {
		// An earlier statement may have changed how these bytes are read, and Postgres says so only when ready.
		if err := s.drain(); err != nil {
			return nil, err
		}
		if s.settings.unreported {
			text.Lex(nil, s.settings.dialect)
			return unreadableShape, nil
		}
	}
	text.Lex(sql, s.settings.dialect)
	return s.server.shapes.Lookup(text), nil
}
