package proxy

import (
	"bytes"
	"context"
	"time"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/rules"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

const planTimeout = 5 * time.Second

// The reasons for a bypass that do not come from the statement itself.
const (
	reasonModeOff      = "mode off"
	reasonPooler       = "pooler upstream"
	reasonNoCatalog    = "no catalog"
	reasonUnknownState = "unknown session state"
	reasonSwitchedOff  = "switched off"
	reasonFailed       = "failed transaction"
	reasonWrote        = "transaction has written"
	reasonIsolation    = "isolation level"
	reasonPortal       = "portal"
	reasonRowLimit     = "row limit"
	reasonOldStatement = "prepared under other settings"
	reasonTooLarge     = stats.CauseTooLarge
)

// call is the statement that the front is working on, in either protocol. A session has one, and reuses it.
//
//	run ─ control ──────────────────────────────────── answered here
//	       └ plan ─ admit ─ read ─┬ hit ────────────── deliver
//	          │       │           └ fetch ─┬ wait ──── deliver
//	          │       │                    └ lead ──── forward, with a fill
//	          └───────┴ pass ───────────────────────── forward
type call struct {
	request
	// The rest is memory that outlasts one call.
	text    query.Text
	decoded wire.Arguments
	key     []byte
}

type request struct {
	tuning *tuning
	shape  *query.Shape
	sql    []byte
	// message is the Query or FunctionCall; it is nil in the extended protocol.
	message wire.Message

	// statement is nil if no Parse gave one that name.
	statement    *statement
	name, portal string
	arguments    []byte
	limit        uint32
	// These say which messages the call stands for, beside a Bind.
	parsing, describing, executing bool

	// state and plan are nil if they are not needed or not to be had, for the reason in unplanned.
	state     *state
	plan      *analysis.Plan
	unplanned string
	args      analysis.Args
	query     *stats.Query
	policy    *rules.Policy
	trace     *trace
}

func (s *session) newCall(st *statement) *call {
	c := &s.call
	c.request = request{tuning: s.server.tuning.Load(), shape: unknownShape, statement: st}
	c.args.Text, c.args.Dialect = &c.text, s.settings.dialect
	if st != nil {
		c.shape, c.sql, c.name, c.args.Text = st.shape, st.sql, st.name, &st.text
		c.args.Dialect.UTF8 = c.args.Dialect.UTF8 && st.dialect.UTF8
	}
	return c
}

// shrink lets go of the memory that an unusually large statement has taken.
func (c *call) shrink() {
	const kept = 1 << 20
	if cap(c.text.Shape)+cap(c.text.Values)+cap(c.key) > kept {
		*c = call{}
	}
}

// decode completes args, which a hit does not need.
func (s *session) decode(c *call) error {
	if c.statement == nil {
		return nil
	}
	if err := c.decoded.Decode(c.arguments); err != nil {
		return s.violation(err)
	}
	c.args.Types, c.args.Formats = c.statement.oids, c.decoded.Formats
	c.args.Params, c.args.ResultFormats = c.decoded.Values, c.decoded.ResultFormats
	return nil
}

func (s *session) run(c *call) error {
	s.startTrace(c)
	if c.shape.Kind != query.Select {
		if answered, err := s.answerLocally(c); answered || err != nil {
			return err
		}
	}
	if err := s.plan(c); err != nil {
		return err
	}
	if c.shape.Kind != query.Select {
		return s.pass(c, "")
	}
	reason := s.admit(c)
	if reason == "" && c.statement != nil {
		var err error
		if reason, err = s.admitPortal(c); err != nil {
			return err
		}
	}
	if reason != "" {
		return s.pass(c, reason)
	}
	return s.read(c)
}

// answerLocally answers pings, and transaction control that Postgres need not hear of yet.
func (s *session) answerLocally(c *call) (answered bool, err error) {
	var scratch [32]byte
	data := scratch[:0]
	switch {
	case c.shape.Kind == query.Empty && c.message != nil && c.tuning.serving && s.quiet():
		data = wire.AppendEmpty(data, wire.EmptyQueryResponse)
	case controlsLocally(c.shape.Kind) && c.executing:
		if err := s.decode(c); err != nil {
			return false, err
		}
		if len(c.args.Types)+len(c.args.Params) > 0 || len(c.args.Formats) > 1 {
			return false, nil
		}
		tag := s.control(c)
		if tag == "" {
			return false, nil
		}
		if s.tx.deferred {
			s.held.ghost = c.statement
		}
		if c.describing {
			data = wire.AppendEmpty(data, wire.NoData)
		}
		data = wire.AppendText(data, wire.CommandComplete, tag)
	default:
		return false, nil
	}
	s.counters(c).Forwarded()
	s.explain(c, stats.Other, "")
	s.beforeAnswer(c)
	s.out.Add(data)
	s.afterAnswer(c)
	return true, nil
}

// beforeAnswer and afterAnswer frame a result that pgmemo sends itself.
func (s *session) beforeAnswer(c *call) {
	if c.parsing {
		s.statements.setLocally("", c.statement)
		s.out.Buf = wire.AppendEmpty(s.out.Buf, wire.ParseComplete)
	}
	if c.message == nil {
		s.out.Buf = wire.AppendEmpty(s.out.Buf, wire.BindComplete)
	}
}

func (s *session) afterAnswer(c *call) {
	if c.trace != nil {
		s.logStatement(c.trace)
	}
	switch {
	case c.message == nil:
	case s.link != nil && s.link.batchOpen:
		// The Query ends a batch that Postgres has seen part of.
		_ = s.onSync() // it answers its own failures
	default:
		s.ready()
	}
}

// plan finds the session's state and what the statement reads and writes there.
func (s *session) plan(c *call) error {
	if !c.shape.NeedsPlan {
		return nil
	}
	switch t := c.tuning; {
	case s.server.behindPooler.Load():
		c.unplanned = reasonPooler
		return nil
	case !t.serving && !t.shadowing && !t.pooled && !s.server.peers.enabled():
		c.unplanned = reasonModeOff
		return nil
	}
	gen := s.db.generation.Load()
	if gen == nil {
		s.unlocked(func() { gen = s.db.open(s.ctx) })
	}
	if c.unplanned = reasonNoCatalog; gen == nil {
		return nil
	}
	st, err := s.currentState(c, gen)
	if st == nil {
		return err
	}
	plan := st.scope.Cached(c.shape)
	if plan == nil {
		if plan = s.makePlan(c, st); plan == nil {
			return nil
		}
	}
	c.state, c.plan = st, plan
	c.query, c.policy = s.profile(c.tuning, c.shape, plan)
	if c.parsing {
		c.statement.checked, c.statement.spelling, c.statement.changes = st.basis, st.spelling, s.settings.changes
	}
	return nil
}

func (s *session) currentState(c *call, gen *generation) (*state, error) {
	if st := s.settings.state; st != nil && st.generation == gen {
		return st, nil
	}
	c.unplanned = reasonUnknownState
	if err := s.drain(); err != nil {
		return nil, err
	}
	if s.tx.status == wire.Failed && s.tx.sure() {
		c.unplanned = reasonFailed
		return nil, nil
	}
	// What was drained may have been DDL.
	if gen = s.db.generation.Load(); gen == nil || !c.shape.ProbeSafe && !s.unengaged() {
		return nil, nil
	}
	st, err := s.findState(gen)
	if s.server.behindPooler.Load() {
		c.unplanned = reasonPooler
		return nil, err
	}
	return st, err
}

func (s *session) makePlan(c *call, st *state) (plan *analysis.Plan) {
	c.unplanned = reasonNoCatalog
	if since(s.db.checkedAt.Load()) > planTimeout {
		return nil // the catalog has stopped answering
	}
	s.unlocked(func() {
		ctx, cancel := context.WithTimeout(s.ctx, planTimeout)
		defer cancel()
		var err error
		if plan, err = st.scope.Plan(ctx, c.shape, c.args.Text); err != nil {
			plan = nil
			s.log().Debug("cannot analyse a statement", "fingerprint", stats.FormatFingerprint(c.shape.Fingerprint), "error", err)
		}
	})
	return plan
}

// admit returns why a read cannot use the cache, or "".
func (s *session) admit(c *call) string {
	switch {
	case !c.tuning.serving && !c.tuning.shadowing:
		return reasonModeOff
	case s.tx.status == wire.Failed:
		return reasonFailed
	case c.plan == nil:
		return c.unplanned
	}
	if reason := c.policy.Bypass(c.plan, c.args.Text.Hint); reason != "" {
		return reason
	}
	switch {
	case !c.state.enabled:
		return reasonSwitchedOff
	case s.tx.wrote:
		return reasonWrote
	case s.tx.isolated || !c.state.readCommitted:
		return reasonIsolation
	}
	return ""
}

// admitPortal is admit for what only the extended protocol has.
func (s *session) admitPortal(c *call) (reason string, err error) {
	switch {
	case !c.executing:
		return reasonPortal, nil
	case c.limit > 0 && (s.tx.status != wire.Idle || !s.tx.sure() || s.in.Peek() != wire.Sync):
		// The client could ask for more rows, which must come from the same snapshot.
		return reasonRowLimit, nil
	}
	return s.recheck(c)
}

// readSettings makes sure that the state has the custom settings on which the plan depends.
func (s *session) readSettings(c *call) (ok bool, err error) {
	missing := false
	for _, name := range c.plan.Settings {
		if _, known := c.state.values[name]; !known {
			if missing = true; !s.settings.ask(name) {
				return false, nil
			}
		}
	}
	if !missing {
		return true, nil
	}
	if err := s.drain(); err != nil || s.tx.status == wire.Failed {
		return false, err
	}
	st, err := s.probe(c.state.generation, false)
	if st == nil || st.basis != c.state.basis {
		return false, err
	}
	c.state = st
	return true, nil
}

func (s *session) counters(c *call) *stats.Query {
	if c.query == nil {
		c.query = s.server.stats.Query(c.shape.Fingerprint, c.shape.Display)
	}
	return c.query
}

// keptArgs returns a copy of args that outlasts the call.
func (c *call) keptArgs() analysis.Args {
	args := c.args
	if c.statement == nil {
		args.Text = c.text.Clone()
		return args
	}
	c.statement.shared = true
	var decoded wire.Arguments
	_ = decoded.Decode(bytes.Clone(c.arguments)) // decode has accepted them
	args.Formats, args.Params, args.ResultFormats = decoded.Formats, decoded.Values, decoded.ResultFormats
	return args
}
