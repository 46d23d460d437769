package proxy

import (
	"slices"

	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
	"github.com/pgmemo/pgmemo/wire"
)

const (
	// maxCommits is how many of one session's commits may be on their way. With
	// the limit on clients, it keeps a slot's marks below cache.MaxMarks.
	maxCommits = 16
	// maxCarried bounds the slots that a transaction keeps across savepoints before it widens to the database.
	maxCarried = 1 << 16

	writeEffects = query.Rows | query.Opaque | query.Schema | query.Cluster
)

// transaction is what a session knows of its open transaction.
//
// Each write of it is either pending, when it certainly cannot commit yet, or
// in one of commits, whose slots are busy.
type transaction struct {
	// status is what the client was last told, or will be.
	status byte
	// deferred says that the client's BEGIN, kept in begin, has not been sent to Postgres.
	deferred bool
	begin    []byte
	// lastControl and lastReady are the numbers of the replies to the last
	// statement that may begin or end a transaction, and of the last ReadyForQuery.
	lastControl, lastReady uint64
	// mixedAt is the number of a Query that followed an Execute with no Sync, or zero. Postgres 18
	// may then report a block that is only implicit, and that the next Sync ends.
	mixedAt uint64

	wrote, isolated bool
	// owesSnapshot says that a hit stood in for a query that would have taken the first snapshot.
	owesSnapshot bool

	// readIn is the oldest generation whose plans found a statement of the transaction to write nothing.
	readIn *generation

	pending writeSet
	commits []*commit
}

// writeSet is what the statements of a transaction may have changed.
type writeSet struct {
	effects query.Effects
	rows    slot.Set
	// carried has the slots of writes that were marked, but turned out not to commit yet.
	carried []slot.ID
	// plannedIn is the oldest generation whose plans narrowed the writes.
	plannedIn *generation
}

func (w *writeSet) reset() {
	w.rows.Reset()
	w.effects, w.carried, w.plannedIn = 0, nil, nil
}

// sure reports whether status still holds for what is sent next.
func (t *transaction) sure() bool { return t.lastControl <= t.lastReady && t.mixedAt == 0 }

// inBlock reports whether only a statement, and no Sync, can end the transaction.
func (t *transaction) inBlock() bool { return t.status != wire.Idle && t.sure() }

func (t *transaction) reset() {
	t.status, t.deferred = wire.Idle, false
	t.wrote, t.isolated, t.owesSnapshot = false, false, false
	t.readIn = nil
	t.pending.reset()
}

// onReady releases the commits that were sent before this ReadyForQuery.
func (t *transaction) onReady(status byte, number uint64) {
	t.status, t.lastReady = status, number
	if status == wire.Idle && number >= t.mixedAt {
		t.mixedAt = 0
	}
	if status != wire.Idle && !t.sure() {
		return // a COMMIT may be on its way
	}
	due := 0
	for ; due < len(t.commits) && t.commits[due].number <= number; due++ {
		c := t.commits[due]
		c.finish()
		if status != wire.Idle {
			t.pending.carry(c)
		}
	}
	t.commits = slices.Delete(t.commits, 0, due)
}

// fail notes that nothing was committed by the messages whose replies have these numbers,
// so that a mistyped statement evicts nothing.
func (t *transaction) fail(first, last uint64) {
	for _, c := range t.commits {
		c.failed = c.failed || first <= c.number && c.number <= last
	}
}

func (w *writeSet) carry(c *commit) {
	w.effects |= c.effects
	if w.carried = append(w.carried, c.slots...); len(w.carried) > maxCarried {
		w.effects |= query.Opaque
		w.carried = nil
	}
	if c.plannedIn != nil && (w.plannedIn == nil || c.plannedIn != c.db.generation.Load()) {
		w.plannedIn = c.plannedIn
	}
}

// mayCommit reports whether running a statement can make earlier writes, or its own, visible.
func (t *transaction) mayCommit(shape *query.Shape, endsBatch bool) bool {
	if shape.Controls && shape.Kind != query.Begin && shape.Kind != query.Rollback {
		return true
	}
	return !t.inBlock() && (endsBatch || shape.Kind != query.Select && shape.Kind != query.Write)
}

// beforeRun does what must precede the Query, Execute or FunctionCall that runs a portal.
func (s *session) beforeRun(p portal, endsBatch bool) error {
	tx, shape := &s.tx, p.shape
	mayCommit := tx.mayCommit(shape, endsBatch)
	if shape.Controls {
		// Set before any wait, so that writes which are marked now stay marked.
		tx.lastControl = s.replies.next()
		s.settings.onControl()
	}
	tx.isolated = tx.isolated || shape.Isolated
	if p.effects&query.Settings != 0 {
		s.settings.change(p.local)
	} else if s.settings.changedInTx && (shape == cursorShape || shape.Kind == query.Utility || shape.Kind == query.Multi) {
		// A cursor has its effects when it is fetched from.
		s.settings.forget()
	}
	if mayCommit {
		if err := s.markPending(); err != nil {
			return err
		}
	}
	if shape.Controls {
		tx.lastControl = s.replies.next()
	}
	if endsBatch {
		if s.link.executed && !tx.inBlock() {
			tx.mixedAt = s.replies.next()
		}
		s.beforeBatchEnd()
	}
	return nil
}

// beforeBatchEnd notes that an implicit transaction ends with the message that is sent next.
func (s *session) beforeBatchEnd() {
	if s.tx.inBlock() {
		return
	}
	s.settings.onControl()
	if s.tx.sure() {
		s.tx.wrote = false
	}
}

// endMixedBatch precedes the Sync of a batch that a Query has interrupted. Without
// a Parse to wake it, Postgres 18 would report the transaction ended but commit it only later.
func (s *session) endMixedBatch() {
	s.sendTarget(wire.Close, wire.Statement, ownName, reply{hidden: true})
	s.send(wire.AppendParse(nil, ownName, "", nil), reply{kind: wire.Parse, hidden: true})
	s.sendTarget(wire.Close, wire.Statement, ownName, reply{hidden: true})
	s.tx.mixedAt, s.tx.lastControl = 0, s.replies.next()
}

// markPending makes the slots of the pending writes busy, here and across the fleet.
func (s *session) markPending() error {
	w := &s.tx.pending
	if w.effects == 0 {
		return nil
	}
	if len(s.tx.commits) >= maxCommits {
		if err := s.makeRoomForCommit(); err != nil || w.effects == 0 {
			return err
		}
	}
	slots := w.rows.AppendTo(w.carried)
	slices.Sort(slots)
	c := s.db.beginCommit(slices.Compact(slots), w.effects, w.plannedIn)
	c.number = s.replies.next()
	w.reset()
	if err := s.announce(c); err != nil {
		c.finish()
		return s.refuseCommit(err)
	}
	if s.link.lost {
		c.finish()
		s.dropLostLink()
		s.end()
		return errEnded
	}
	s.tx.commits = append(s.tx.commits, c)
	return nil
}

// makeRoomForCommit waits for earlier commits, or widens those of a batch that has no Sync yet into one.
func (s *session) makeRoomForCommit() error {
	tx := &s.tx
	if err := s.await(func() bool { return len(tx.commits) <= maxCommits/2 }); err != nil {
		return err
	}
	if len(tx.commits) < maxCommits {
		return nil
	}
	merged := &tx.pending
	for _, c := range tx.commits {
		merged.carry(c)
	}
	earlier := tx.commits
	tx.commits = nil
	err := s.markPending()
	if err != nil {
		tx.commits = earlier
		return err
	}
	tx.commits[0].merged = true
	for _, c := range earlier {
		c.finish()
	}
	return nil
}

// refuseCommit rolls the transaction back, as Postgres does when a commit fails.
func (s *session) refuseCommit(cause error) error {
	s.log().Warn("refused a write", "error", cause)
	err := s.refuse(errorMessage(codeSerialization, "pgmemo could not tell the other nodes of its fleet about this write; try again"))
	if err != errRefused || s.tx.status == wire.Idle { //nolint:errorlint // never wrapped
		return err
	}
	s.skipping = false
	if _, err := s.ask(func(a *answer) { s.sendOwn("ROLLBACK", noArguments, reply{answer: a, vital: true}) }); err != nil {
		return err
	}
	s.skipping = true
	return errRefused
}

// control answers BEGIN, and the end of a transaction that never reached Postgres. It returns their tag, or "".
func (s *session) control(c *call) string {
	tx := &s.tx
	switch kind := c.shape.Kind; {
	case kind == query.Begin:
		if !c.tuning.serving || !c.shape.Deferrable || c.shape.Isolated || tx.status != wire.Idle || !s.quiet() {
			return ""
		}
		tx.status, tx.deferred, tx.begin = wire.InBlock, true, append(tx.begin[:0], c.sql...)
		return c.shape.BeginTag
	case !tx.deferred || kind != query.Commit && kind != query.Rollback:
		return ""
	case kind == query.Commit && tx.status != wire.Failed:
		s.onTransactionEnd()
		return "COMMIT"
	}
	s.onTransactionEnd()
	return "ROLLBACK"
}
