package proxy

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/pgmemo/pgmemo/wire"
)

// receive handles one message from Postgres, or a piece of one.
func (s *session) receive(kind byte, m wire.Message) error {
	head := s.replies.head()
	switch kind {
	case wire.NotificationResponse:
		s.out.Add(m)
	case wire.NoticeResponse:
		s.onNotice(head, m)
	case wire.ParameterStatus:
		// What a hand-over changes, it changes to what the client already believes.
		if head == nil || !head.vital {
			s.settings.report(wire.DecodeParameterStatus(m))
			s.out.Add(m)
		}
	case wire.ErrorResponse:
		s.onError(head, m)
	default:
		if head == nil || kind == wire.ReadyForQuery && (!head.endsWithReady() || len(m.Body()) != 1) {
			return fmt.Errorf("unexpected message %q from Postgres", kind)
		}
		if kind == wire.ReadyForQuery {
			s.onReady(m.Body()[0])
		} else {
			s.onResult(head, kind, m)
		}
	}
	return nil
}

func (s *session) onResult(head *reply, kind byte, m wire.Message) {
	if !head.hidden {
		s.out.Add(m)
		s.replies.midMessage = s.link.in.Streaming()
	}
	if kind != wire.ParseComplete && kind != wire.BindComplete && kind != wire.CloseComplete {
		if head.fill != nil {
			head.fill.take(kind, m)
		}
		if head.answer != nil && kind != wire.CommandComplete {
			head.answer.data = append(head.answer.data, m...)
		}
	}
	switch kind {
	case wire.DataRow, wire.CopyData, wire.Rest:
		return
	case wire.CopyInResponse:
		s.link.copy = copyingIn
	case wire.CommandComplete:
		head.begun = true
		if head.forgets != nil {
			s.onDeallocated(head, wire.Tag(m))
		}
	}
	if head.describes != nil {
		head.describes.learn(m)
	}
	if head.endedBy(kind) {
		s.pop()
	}
}

func (s *session) pop() reply {
	r := s.replies.pop()
	if !r.hidden || r.cancellable {
		s.running.Add(-1)
	}
	if r.timed != nil {
		r.timed.Fetched(0, since(r.sent))
	}
	if r.trace != nil {
		s.logStatement(r.trace)
	}
	return r
}

func (s *session) onNotice(head *reply, m wire.Message) {
	if head != nil && head.fill != nil {
		// A hit could not repeat the notice.
		head.fill.abandon(false)
	}
	if head != nil && head.answer != nil {
		head.answer.noticed = true
	}
	if head == nil || !head.hidden || head.answer != nil && head.answer.relayNotices {
		s.out.Add(m)
	}
}

func (s *session) onError(head *reply, m wire.Message) {
	severity, code := wire.ErrorField(m, wire.SeverityField), wire.ErrorField(m, wire.CodeField)
	if head == nil || severity == "FATAL" || severity == "PANIC" {
		if !s.outlivesLink() {
			s.out.Add(m)
			s.end()
		}
		return
	}
	if head.vital {
		s.log().Error("cannot restore the session on a server connection", "sqlstate", code)
		s.out.Add(m)
		s.fatal(codeConnectionFailure, "pgmemo could not restore the session's transaction or settings")
	}
	if head.answer != nil {
		head.answer.failure = bytes.Clone(m)
	} else {
		s.out.Add(m)
	}
	if head.fill != nil {
		// A cancel or a timeout is the leader's own; any other error awaits everyone.
		head.fill.abandon(code == codeQueryCanceled)
	}
	if s.link.copy == copyingIn {
		s.link.copy = notCopying
	}
	number := s.replies.done + 1
	if !head.endsWithReady() {
		s.skipToSync()
		s.tx.fail(number+1, s.replies.done+1)
	} else if head.failedWhole(m) {
		s.tx.fail(number, number)
	}
}

// skipToSync drops the reply that failed, and those that Postgres now skips.
func (s *session) skipToSync() {
	dropped := []reply{s.pop()}
	for s.replies.len() > 0 && s.replies.head().kind != wire.Sync {
		dropped = append(dropped, s.pop())
	}
	if failed := dropped[0]; failed.kind == wire.Parse && failed.edit != nil && failed.edit.name == "" {
		// Postgres drops the old unnamed statement before it parses the new one.
		failed.edit.previous = nil
	}
	for _, r := range slices.Backward(dropped) {
		s.onSkipped(&r)
	}
	if s.replies.len() == 0 {
		s.link.skipping, s.link.batchOpen = true, true
		s.skipping = dropped[0].answer == nil
	}
}

// onSkipped undoes what was assumed of a message that has no effect.
func (s *session) onSkipped(r *reply) {
	if r.fill != nil {
		r.fill.abandon(true)
	}
	if r.edit != nil {
		s.undo(r.edit)
	}
}

func (s *session) onReady(status byte) {
	r := s.pop()
	if r.fill != nil {
		r.fill.abandon(false)
	}
	if !s.tx.deferred && !r.vital {
		s.tx.onReady(status, s.replies.done)
		if gen := s.tx.readIn; status == wire.Idle && gen != nil && gen != s.db.generation.Load() {
			// DDL came between the plan and the run, and may have made a function write.
			s.server.clock.Stamp(s.db.slots.Rows())
		}
		if s.quiet() {
			s.settings.unreported = false
			s.endReleases()
			if status == wire.Idle {
				s.onTransactionEnd()
			}
		}
	}
	if !r.hidden {
		s.ready()
	}
}

func (s *session) onTransactionEnd() {
	s.tx.reset()
	s.settings.onTransactionEnd()
	clear(s.portals.named)
	s.held.ghost = nil
}

// onLinkLost settles what was waiting on a connection that has ended.
func (s *session) onLinkLost(cause error) {
	l := s.link
	if l.lost {
		return
	}
	l.lost = true
	if !s.ended {
		s.log().Warn("lost the connection to Postgres", "error", cause)
	}
	if !s.outlivesLink() {
		s.endWithLink()
	}
	for s.replies.len() > 0 {
		if r := s.pop(); r.fill != nil {
			r.fill.abandon(true)
		}
	}
	if commits := s.tx.commits; len(commits) > 0 {
		s.tx.commits = nil
		s.server.workers.Go(func() { s.db.finishOrphans(l.upstream.Key.PID, commits) })
	}
	if l.pool != nil {
		l.pool.lose(l)
	}
	s.wake()
}
