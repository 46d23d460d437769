package proxy

import (
	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

// pass sends a statement to Postgres uncached. reason is empty if it is no read.
func (s *session) pass(c *call, reason string) error {
	outcome := stats.Bypass
	if c.shape.Kind == query.Select {
		s.counters(c).Bypassed(reason)
	} else {
		outcome = stats.Other
		s.counters(c).Forwarded()
	}
	s.explain(c, outcome, reason)
	return s.forward(c, nil)
}

// forward sends the messages that a call stands for. f, if not nil, gathers the result.
func (s *session) forward(c *call, f *fill) error {
	effects := c.shape.Effects
	if c.plan != nil {
		effects = c.plan.Effects
	} else if s.mustFail(c) {
		effects = 0
	}
	if err := s.prepareFor(c, effects); err != nil {
		return err
	}
	// From here on no earlier ReadyForQuery may be taken for the end of this statement's transaction.
	s.link.batchOpen = true
	if effects&query.ReleasesDatabase != 0 {
		var released []func()
		names, backend := c.shape.Databases(c.args.Text), s.link.upstream.Key.PID
		s.unlocked(func() { released = s.server.peers.vacate(s.ctx, names, backend) })
		s.releases = append(s.releases, released...)
	}
	p, err := s.noteEffects(c, effects)
	if err != nil {
		return err
	}
	last := reply{fill: f, trace: c.trace}
	if c.plan != nil && f == nil && c.shape.Kind == query.Select {
		last.timed, last.sent = c.query, cache.Now()
	}
	if c.message != nil {
		s.link.prepared.unnamed = prepared{}
		last.kind = c.message.Type()
		return s.sendRun(c.message, p, last)
	}
	if c.parsing {
		s.sendParse(c.statement, reply{fill: f}, true)
	}
	s.portals.put(c.portal, p)
	s.up.Buf = wire.AppendBind(s.up.Buf, c.portal, c.name, c.arguments)
	s.expect(reply{kind: wire.Bind, fill: f})
	if c.describing {
		s.sendTarget(wire.Describe, wire.Portal, "", reply{fill: f})
	}
	if !c.executing {
		return nil
	}
	var scratch [16]byte
	last.kind = wire.Execute
	if err := s.sendRun(wire.AppendExecute(scratch[:0], "", c.limit), p, last); err != nil {
		return err
	}
	if f != nil && f.flight != nil && s.in.Peek() != wire.Sync {
		s.requestFlush() // the waiters must not depend on this client's next message
	}
	return nil
}

// mustFail reports whether Postgres is sure to refuse a statement that has no plan.
func (s *session) mustFail(c *call) bool {
	// Whatever can prepare a statement unseen has pinned the session.
	noSuchStatement := c.message == nil && c.statement == nil && !s.pinned
	return noSuchStatement || c.unplanned == reasonFailed && !c.shape.Controls
}

// prepareFor does all that may need a trip of pgmemo's own before the call is sent.
func (s *session) prepareFor(c *call, effects query.Effects) error {
	shape := c.shape
	if s.tx.owesSnapshot && (shape.Kind == query.Set || shape.Kind == query.Begin || shape.Kind == query.Multi) {
		// SET TRANSACTION must fail after a read, even one that Postgres never saw.
		if err := s.takeSnapshot(); err != nil {
			return err
		}
	}
	if len(shape.Prepared) > 0 || effects&query.Introspects != 0 {
		if err := s.showStatements(shape, effects&query.Introspects != 0); err != nil {
			return err
		}
	}
	for _, name := range shape.Prepared {
		if st := s.statements.named[name]; st != nil && st.shape.Controls && len(shape.Prepared) > len(shape.Forgets) {
			// PREPARE cannot hold a COMMIT, but EXECUTE runs one that a Parse has named.
			controlling := *shape
			controlling.Controls, controlling.Isolated = true, true
			c.shape = &controlling
		}
	}
	if err := s.engage(); err != nil {
		return err
	}
	if c.message == nil && !c.parsing {
		return s.ensurePrepared(c.name, c.statement)
	}
	return nil
}

func (s *session) takeSnapshot() error {
	s.tx.owesSnapshot = false
	if err := s.drain(); err != nil || s.tx.status != wire.InBlock || !s.tx.sure() {
		return err
	}
	if err := s.engage(); err != nil {
		return err
	}
	s.sendOwn("SELECT", noArguments, reply{})
	s.sendOwnSync(reply{})
	return nil
}

// showStatements makes the link agree with the client on statements that SQL is about to see.
func (s *session) showStatements(shape *query.Shape, all bool) error {
	names := shape.Prepared
	if err := s.drain(); err != nil {
		return err
	}
	if err := s.attach(); err != nil {
		return err
	}
	// A failed transaction parses nothing, but the same Query may end it and go on.
	failed := s.tx.status == wire.Failed && s.tx.sure()
	if all {
		names = nil
		for name := range s.statements.named {
			names = append(names, name)
		}
		for name := range s.link.prepared.named {
			if s.statements.named[name] == nil {
				names = append(names, name)
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	a, err := s.ask(func(a *answer) {
		for _, name := range names {
			st, on := s.statements.named[name], s.link.prepared.named[name]
			switch {
			case st == nil:
				_ = s.ensurePrepared(name, nil) // it only sends a Close
			case on.holds(st):
			case failed || !all && len(shape.Forgets) == len(names):
				// It need only exist to be dropped, and may no longer parse.
				s.occupy(name, reply{hidden: true, answer: a})
			default:
				s.sendParse(st, reply{hidden: true, answer: a}, false)
			}
		}
	})
	if err == nil && a.failure != nil {
		return s.refuse(a.failure)
	}
	return err
}

// noteEffects records what a statement that is about to be bound may do.
func (s *session) noteEffects(c *call, effects query.Effects) (portal, error) {
	p := portal{shape: c.shape, effects: effects}
	if c.plan != nil && effects&writeEffects == 0 && s.tx.readIn == nil {
		s.tx.readIn = c.state.generation
	}
	if effects == 0 {
		return p, nil
	}
	if err := s.decode(c); err != nil {
		return p, err
	}
	if written := effects & writeEffects; written != 0 {
		w := &s.tx.pending
		s.tx.wrote = true
		w.effects |= written
		if written&query.Rows != 0 && c.plan == nil {
			w.effects |= query.Opaque
		} else if written&query.Rows != 0 {
			c.plan.Writes(&c.args, &w.rows)
			if w.plannedIn == nil {
				w.plannedIn = c.state.generation
			}
		}
	}
	if effects&query.Settings != 0 {
		p.local = s.noteSettings(c)
		if !c.executing {
			s.settings.change(p.local) // FETCH may run the portal
		}
	}
	if effects&query.Sequences != 0 {
		s.link.sequencesOf = s.origin
	}
	if effects&query.Pins != 0 && !s.pinned {
		s.pin("statement " + stats.FormatFingerprint(c.shape.Fingerprint) + " may leave state behind: " + c.shape.Display)
	}
	if len(c.shape.Prepared) > len(c.shape.Forgets) || effects&query.Cluster != 0 && effects&query.Pins != 0 {
		s.statements.inSQL = true
	}
	return p, nil
}

// sendRun sends the Query, FunctionCall or Execute that runs a portal.
func (s *session) sendRun(m []byte, p portal, r reply) error {
	if err := s.beforeRun(p, r.endsWithReady()); err != nil {
		return err
	}
	if p.shape.ForgetsAll || len(p.shape.Forgets) > 0 {
		r.forgets, s.statements.unsettled = p.shape, s.replies.next()
	}
	r.runs = p.shape
	if p.shape.MayCopyIn {
		s.link.copy = mayCopy
	}
	s.send(m, r)
	return nil
}

func (s *session) endReleases() {
	for _, allowBack := range s.releases {
		allowBack()
	}
	s.releases = nil
}
