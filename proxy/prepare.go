package proxy

import (
	"bytes"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
	"github.com/pgmemo/pgmemo/wire"
)

// noDescription describes a statement with no parameters and no result.
var noDescription = wire.AppendEmpty([]byte{wire.ParameterDescription, 0, 0, 0, 6, 0, 0}, wire.NoData)

func controlsLocally(kind query.Kind) bool {
	return kind == query.Begin || kind == query.Commit || kind == query.Rollback
}

// newStatement reads a Parse. The unnamed statement reuses the memory of an earlier one.
func (s *session) newStatement(name, sql, types []byte) (*statement, error) {
	st := s.statements.spare
	if len(name) == 0 && st != nil && st != s.held.ghost {
		s.statements.spare = nil
		*st = statement{sql: st.sql, types: st.types, oids: st.oids, text: st.text}
	} else {
		st = &statement{name: string(name)}
	}
	st.sql, st.types = append(st.sql[:0], sql...), append(st.types[:0], types...)
	st.oids = wire.AppendOIDs(st.oids[:0], types)
	var err error
	st.shape, err = s.lex(&st.text, st.sql)
	st.dialect, st.changes = s.settings.dialect, s.settings.changes
	return st, err
}

// prepare answers a Parse that is not the start of a whole request.
func (s *session) prepare(st *statement) error {
	c := s.newCall(st)
	c.parsing = true
	description, err := s.knownDescription(c)
	if err != nil {
		return err
	}
	if description == nil {
		if len(st.shape.Prepared) > len(st.shape.Forgets) {
			// The result of an EXECUTE is that of the statement it names.
			if err := s.showStatements(st.shape, false); err != nil {
				return err
			}
		}
		if err := s.engage(); err != nil {
			return err
		}
		s.sendParse(st, reply{}, true)
		return nil
	}
	st.learnAll(description)
	s.tx.owesSnapshot = s.tx.owesSnapshot || s.tx.status == wire.InBlock && st.shape.Kind == query.Select
	s.statements.setLocally(st.name, st)
	s.out.Buf = wire.AppendEmpty(s.out.Buf, wire.ParseComplete)
	return nil
}

// knownDescription returns the description of a statement that may be answered without Postgres, or nil.
func (s *session) knownDescription(c *call) ([]byte, error) {
	st := c.statement
	local := c.tuning.serving && (st.name == "" || !s.statements.inSQL)
	if controlsLocally(c.shape.Kind) {
		failed := s.tx.status == wire.Failed && c.shape.Kind == query.Begin
		if local && !failed && len(st.oids) == 0 && s.quiet() {
			return noDescription, nil
		}
		return nil, nil
	}
	if err := s.plan(c); err != nil || !local || c.shape.Kind != query.Select || s.admit(c) != "" {
		return nil, err
	}
	if err := s.drain(); err != nil || s.tx.status == wire.Failed {
		return nil, err
	}
	return s.describe(c, true)
}

// describe returns what Postgres says of the call's statement now: from the cache, or by a trip that ends
// with its own Sync where that is harmless, so that the session holds no locks if it then waits for a flight.
func (s *session) describe(c *call, keep bool) ([]byte, error) {
	key := c.descriptionKey()
	if e := s.server.store.Get(key); e != nil {
		now := cache.Now()
		outage := c.policy.StaleIfError > 0 && !s.db.watched(now)
		if (outage || s.doubt(c, e.Cost, now) == "") && s.server.clock.Fresh(e.Guards, e.Stamp) {
			return e.Data, nil
		}
	}
	basis := cache.Basis{Guards: []slot.ID{slot.Cluster, s.db.slots.Schema()}, Stamp: s.server.clock.Now(), Sent: cache.Now()}
	current := s.db.generation.Load() == c.state.generation
	a, err := s.describeUpstream(c.statement, keep)
	if err != nil {
		return nil, err
	}
	if current && !a.noticed {
		s.server.store.Put(&cache.Entry{Key: bytes.Clone(key), Data: a.data, Basis: basis, Cost: since(basis.Sent)})
	}
	return a.data, nil
}

// describeUpstream parses a statement, and fails the client's message if that fails. With keep it stays on the link.
func (s *session) describeUpstream(st *statement, keep bool) (*answer, error) {
	a, err := s.ask(func(a *answer) {
		r, name := reply{hidden: true, cancellable: true, answer: a}, ownName
		if keep {
			a.relayNotices, name = s.statements.lookUp(st.name) != st, st.name
			s.sendParse(st, r, false)
		} else {
			s.sendTarget(wire.Close, wire.Statement, name, r)
			s.up.Buf, r.kind = wire.AppendParse(s.up.Buf, name, st.sql, st.types), wire.Parse
			s.expect(r)
		}
		s.sendTarget(wire.Describe, wire.Statement, name, r)
		if !keep {
			s.sendTarget(wire.Close, wire.Statement, name, r)
		}
	})
	if err == nil && a.failure != nil {
		if keep && st.name == "" && s.statements.unnamed != st {
			s.statements.set("", nil) // as Postgres does when an unnamed Parse fails
		}
		err = s.refuse(a.failure)
	}
	return a, err
}

func (s *session) sendTarget(kind, target byte, name string, r reply) {
	s.up.Buf, r.kind = wire.AppendTarget(s.up.Buf, kind, target, name), kind
	s.expect(r)
}

// sendParse prepares a statement on the link, and with define also enters it in the client's table.
func (s *session) sendParse(st *statement, r reply, define bool) {
	st.shared = true
	if st.dialect != s.settings.dialect {
		st.shape = unreadableShape
	}
	if now := s.settings.state; st.changes != s.settings.changes && (now == nil || now.spelling != st.spelling) {
		// Its literals are now read under other settings than the client's Parse had.
		st.spelling, st.changes = digest{}, -1
	}
	used := s.link.prepared.lookUp(st.name).used
	if st.name != "" && used {
		s.sendTarget(wire.Close, wire.Statement, st.name, reply{hidden: true, answer: r.answer})
	}
	r.kind, r.edit = wire.Parse, &edit{name: st.name, statement: st, inTable: define, wasFree: !used}
	if define {
		if r.edit.previous = s.statements.set(st.name, st); r.edit.previous != nil {
			r.edit.previous.shared = true
		}
	}
	on := prepared{statement: st, number: s.replies.next(), used: true}
	if s.pool != nil && st.name != "" && st.changes >= 0 {
		on.checked, on.source = st.checked, string(st.sql)+"\x00"+string(st.types)
	}
	s.link.prepared.put(st.name, on)
	s.up.Buf = wire.AppendParse(s.up.Buf, st.name, st.sql, st.types)
	s.expect(r)
	if define && st.name != "" {
		// It may have to be prepared again elsewhere, and must then mean the same.
		s.sendTarget(wire.Describe, wire.Statement, st.name, reply{hidden: true, describes: st})
	}
}

// occupy takes a name on the link with an empty statement, which parses even in a failed transaction.
func (s *session) occupy(name string, r reply) {
	s.sendParse(&statement{name: name, dialect: s.settings.dialect}, r, false)
}

// holds reports whether the link has st under its name, or another client's statement that means the same.
func (on prepared) holds(st *statement) bool {
	if on.statement == st {
		return true
	}
	n := len(st.sql)
	return on.checked == st.checked && on.checked.generation != nil && len(on.source) == n+1+len(st.types) &&
		on.source[:n] == string(st.sql) && on.source[n+1:] == string(st.types)
}

// ensurePrepared makes the name mean on the link what it means to the client. st is nil for no statement.
func (s *session) ensurePrepared(name string, st *statement) error {
	on := s.link.prepared.lookUp(name)
	if st == nil {
		if on.used || name == "" {
			s.link.prepared.put(name, prepared{number: s.replies.next()})
			s.sendTarget(wire.Close, wire.Statement, name, reply{hidden: true, edit: &edit{name: name}})
		}
		return nil
	}
	if on.holds(st) {
		return nil
	}
	if now := s.settings.state; st.row == nil || st.row.Type() == wire.NoData ||
		now != nil && now.basis == st.checked && now.generation == s.db.generation.Load() {
		s.sendParse(st, reply{hidden: true}, false)
		return nil
	}
	_, err := s.prepareAgain(st)
	return err
}

// prepareAgain parses a described statement on the link, and returns its row. It fails if the type of that has changed.
func (s *session) prepareAgain(st *statement) (row wire.Message, err error) {
	a, err := s.describeUpstream(st, true)
	if err != nil {
		return nil, err
	}
	if _, row = wire.Cut(a.data); !wire.SameRowType(row, st.row) {
		s.link.prepared.put(st.name, prepared{used: true})
		return nil, s.refuse(resultTypeChanged)
	}
	if now := s.settings.state; now != nil {
		st.checked = now.basis
	}
	return row, nil
}

// describeAgain answers a Describe of a statement that has a description, unless it is best forwarded.
func (s *session) describeAgain(st *statement) (answered bool, err error) {
	onLink := s.link != nil && s.link.prepared.lookUp(st.name).statement == st
	if onLink && (s.replies.len() > 0 || !s.server.tuning.Load().serving) {
		return false, nil
	}
	if err := s.drain(); err != nil {
		return false, err
	}
	row, now := st.row, s.settings.state
	switch {
	case row.Type() == wire.NoData:
		// Postgres checks nothing for these, even in a failed transaction.
	case s.tx.status == wire.Failed:
		return false, nil
	case st.shape.Kind == query.Select && now != nil && st.checked == now.basis &&
		now.generation == s.db.generation.Load() && s.db.debt.paidUp():
	case onLink:
		return false, nil
	default:
		if err := s.engage(); err != nil {
			return false, err
		}
		// Postgres sends the parameters before it finds fault with the rest.
		s.out.Add(st.parameters)
		row, err = s.prepareAgain(st)
		s.out.Add(row)
		return true, err
	}
	s.out.Add(st.parameters)
	s.out.Add(row)
	return true, nil
}

// statementNamed returns the client's statement, first waiting for any earlier batch that may yet change the answer.
func (s *session) statementNamed(name []byte) (*statement, error) {
	if s.replies.len() > 0 {
		on := s.link.prepared.get(name)
		if s.replies.owes(s.statements.unsettled) || s.replies.owes(on.number) && on.number < s.replies.lastSync {
			if err := s.drain(); err != nil {
				return nil, err
			}
		}
	}
	return s.statements.get(name), nil
}

// recheck returns why an older statement cannot share answers with one that is parsed now, or "".
func (s *session) recheck(c *call) (reason string, err error) {
	st := c.statement
	if st.changes == s.settings.changes {
		st.spelling = c.state.spelling
	}
	if st.text.HasStrings && st.spelling != c.state.spelling {
		return reasonOldStatement, nil
	}
	if st.checked == c.state.basis {
		return "", nil
	}
	if err := s.drain(); err != nil || st.row == nil || s.tx.status == wire.Failed {
		return reasonOldStatement, err
	}
	description, err := s.describe(c, false)
	if err != nil {
		return "", err
	}
	if _, row := wire.Cut(description); !wire.SameRowType(row, st.row) {
		return reasonOldStatement, nil
	}
	st.learnAll(description)
	st.checked = c.state.basis
	return "", nil
}
