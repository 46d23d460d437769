package proxy

import (
	"fmt"

	"github.com/pgmemo/pgmemo/wire"
)

// held is the start of a request that may be answered from the cache once its Execute has come.
type held struct {
	// parse is an unnamed statement that is not in the table yet.
	parse *statement
	// bind is the statement that is bound to the unnamed portal, with arguments.
	bind       *statement
	arguments  []byte
	describing bool

	// ghost is the statement of an unnamed portal that was run, up to limit, without Postgres.
	ghost *statement
	limit uint32
	// dropped says that a Query has ended the unnamed portal, which Postgres still has if that was a hit.
	dropped bool

	// relayingCopy says whether the pieces of a long CopyData go upstream.
	relayingCopy bool
}

func (s *session) onParse(m wire.Message) error {
	name, sql, types, err := wire.DecodeParse(m)
	if err != nil {
		return s.violation(err)
	}
	if err := s.releaseHeld(); err != nil {
		return err
	}
	if len(name) > 0 {
		if taken, err := s.checkName(m, name, sql); taken || err != nil {
			return err
		}
	}
	st, err := s.newStatement(name, sql, types)
	if err != nil {
		return err
	}
	if len(name) > 0 {
		return s.prepare(st)
	}
	s.held.parse = st
	return nil
}

// checkName deals with a named Parse that must fail.
func (s *session) checkName(m wire.Message, name, sql []byte) (taken bool, err error) {
	old, err := s.statementNamed(name)
	if err != nil {
		return false, err
	}
	if old != nil {
		// Postgres words the error.
		if err := s.engage(); err != nil {
			return true, err
		}
		if !s.link.prepared.get(name).holds(old) {
			s.occupy(old.name, reply{hidden: true})
		}
		s.send(m, reply{kind: wire.Parse})
		return true, s.drain()
	}
	if limit := s.server.tuning.Load().Limits.StatementBytes; s.statements.bytes+int64(len(sql)) > limit {
		return true, s.refuse(errorMessage(codeLimitExceeded,
			fmt.Sprintf("this session's prepared statements would take over %d bytes (pgmemo's limits.statement_bytes)", limit)))
	}
	return false, nil
}

func (s *session) engageStatement(name string, st *statement) error {
	if err := s.engage(); err != nil {
		return err
	}
	return s.ensurePrepared(name, st)
}

func (s *session) onBind(m wire.Message) error {
	portal, name, arguments, err := wire.DecodeBind(m)
	if err != nil {
		return s.violation(err)
	}
	h := &s.held
	st := h.parse
	if st == nil || h.bind != nil || len(portal)+len(name) > 0 {
		if err := s.releaseHeld(); err != nil {
			return err
		}
		if st, err = s.statementNamed(name); err != nil {
			return err
		}
	}
	if len(portal) == 0 {
		h.ghost, h.dropped = nil, false
		if st != nil {
			const kept = 64 << 10
			if cap(h.arguments) > kept {
				h.arguments = nil
			}
			h.bind, h.arguments = st, append(h.arguments[:0], arguments...)
			return nil
		}
	}
	c := s.newCall(st)
	c.portal, c.name, c.arguments = string(portal), string(name), arguments
	return s.run(c)
}

func (s *session) onDescribe(m wire.Message) error {
	target, name, err := wire.DecodeTarget(m)
	if err != nil {
		return s.violation(err)
	}
	if h := &s.held; target == wire.Portal && len(name) == 0 && h.bind != nil && !h.describing {
		h.describing = true
		return nil
	}
	if err := s.releaseHeld(); err != nil {
		return err
	}
	if target == wire.Statement {
		return s.describeStatement(m, name)
	}
	if err := s.engagePortal(name); err != nil {
		return err
	}
	s.send(m, reply{kind: wire.Describe})
	return nil
}

func (s *session) describeStatement(m wire.Message, name []byte) error {
	st, err := s.statementNamed(name)
	if err != nil {
		return err
	}
	if st != nil && st.row == nil && controlsLocally(st.shape.Kind) && len(st.oids) == 0 {
		st.learnAll(noDescription)
	}
	if st != nil && st.row != nil {
		if answered, err := s.describeAgain(st); answered || err != nil {
			return err
		}
	}
	if err := s.engageStatement(string(name), st); err != nil {
		return err
	}
	r := reply{kind: wire.Describe}
	if st != nil && st.row == nil {
		r.describes = st
	}
	s.send(m, r)
	return nil
}

func (s *session) onExecute(m wire.Message) error {
	name, limit, err := wire.DecodeExecute(m)
	if err != nil {
		return s.violation(err)
	}
	if len(name) == 0 && s.held.bind != nil {
		c := s.takeHeld()
		c.executing, c.limit = true, limit
		return s.run(c)
	}
	if err := s.releaseHeld(); err != nil {
		return err
	}
	if err := s.engagePortal(name); err != nil {
		return err
	}
	p := s.portals.get(name)
	if p.shape == nil {
		p.shape = cursorShape
	}
	return s.sendRun(m, p, reply{kind: wire.Execute})
}

// engagePortal makes an unnamed portal that was answered from the cache exist upstream, where the client left it.
func (s *session) engagePortal(name []byte) error {
	h := &s.held
	st := h.ghost
	if st == nil || len(name) > 0 {
		err := s.engage()
		if err == nil && len(name) == 0 && h.dropped {
			s.portals.remove("")
			s.sendTarget(wire.Close, wire.Portal, "", reply{hidden: true})
		}
		return err
	}
	h.ghost = nil
	if err := s.engageStatement(st.name, st); err != nil {
		return err
	}
	s.portals.unnamed = portal{shape: st.shape}
	s.send(wire.AppendBind(nil, "", st.name, h.arguments), reply{kind: wire.Bind, hidden: true})
	s.send(wire.AppendExecute(nil, "", h.limit), reply{kind: wire.Execute, hidden: true})
	return nil
}

func (s *session) onClose(m wire.Message) error {
	target, name, err := wire.DecodeTarget(m)
	if err != nil {
		return s.violation(err)
	}
	if err := s.releaseHeld(); err != nil {
		return err
	}
	if target == wire.Statement {
		return s.closeStatement(m, name)
	}
	if len(name) == 0 {
		s.held.ghost = nil
	}
	s.portals.remove(string(name))
	if target == wire.Portal && s.unengaged() && !s.pinned {
		s.out.Buf = wire.AppendEmpty(s.out.Buf, wire.CloseComplete)
		return nil
	}
	if err := s.engage(); err != nil {
		return err
	}
	s.send(m, reply{kind: wire.Close})
	return nil
}

func (s *session) closeStatement(m wire.Message, nameBytes []byte) error {
	if _, err := s.statementNamed(nameBytes); err != nil {
		return err
	}
	name := string(nameBytes)
	if s.link == nil || s.quiet() && !s.statements.inSQL && !s.link.prepared.lookUp(name).used {
		s.statements.setLocally(name, nil)
		s.out.Buf = wire.AppendEmpty(s.out.Buf, wire.CloseComplete)
		return nil
	}
	if err := s.engage(); err != nil {
		return err
	}
	e := &edit{name: name, inTable: true, previous: s.statements.set(name, nil), wasFree: !s.link.prepared.lookUp(name).used}
	s.link.prepared.remove(name)
	s.statements.unsettled = s.replies.next()
	s.send(m, reply{kind: wire.Close, edit: e})
	return nil
}

func (s *session) onFlush() error {
	if err := s.releaseHeld(); err != nil {
		return err
	}
	if s.link != nil {
		s.requestFlush()
	}
	return nil
}

func (s *session) onSync() error {
	if s.skipping {
		s.takeHeld()
	} else if err := s.releaseHeld(); err != nil && !s.skipping {
		return err
	}
	s.inBatch = false
	if s.tx.mixedAt != 0 && s.link != nil {
		s.endMixedBatch()
	}
	if !s.tx.inBlock() {
		s.held.ghost = nil
	}
	if s.link == nil || !s.link.batchOpen {
		s.skipping = false
		if err := s.drain(); err != nil {
			return err
		}
		s.ready()
		return nil
	}
	if !s.tx.inBlock() && !s.skipping {
		if err := s.markPending(); err != nil && err != errSkipped { //nolint:errorlint // never wrapped
			return s.answered(err)
		}
	}
	s.beforeBatchEnd()
	s.skipping = false
	s.up.Buf = wire.AppendEmpty(s.up.Buf, wire.Sync)
	s.expect(reply{kind: wire.Sync})
	return nil
}

// takeHeld turns the held Bind into a call.
func (s *session) takeHeld() *call {
	h := &s.held
	c := s.newCall(h.bind)
	c.parsing, c.describing, c.arguments = h.parse != nil, h.describing, h.arguments
	h.parse, h.bind, h.describing = nil, nil, false
	return c
}

// releaseHeld deals with held messages that no Execute follows.
func (s *session) releaseHeld() error {
	switch h := &s.held; {
	case h.bind != nil:
		return s.run(s.takeHeld())
	case h.parse != nil:
		st := h.parse
		h.parse = nil
		return s.prepare(st)
	}
	return nil
}
