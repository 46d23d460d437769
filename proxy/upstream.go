package proxy

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/wire"
)

// ownName names pgmemo's own statement and portal. The unnamed ones are the client's.
const ownName = "pgmemo's own"

var noArguments = wire.BinaryArguments()

func (s *session) adopt(l *link) {
	s.link = l
	s.up.Reset(l.out)
	l.owner.Store(s)
	s.attached.Store(l)
}

func (s *session) detach() *link {
	l := s.link
	s.link = nil
	s.up.Reset(nil)
	s.attached.Store(nil)
	l.owner.Store(nil)
	return l
}

// attach makes sure that the session has a link, or refuses the client's message.
func (s *session) attach() error {
	refusal, err := s.tryAttach()
	if refusal != nil {
		return s.refuse(refusal)
	}
	return err
}

// tryAttach returns the error to give the client if no link can be had.
func (s *session) tryAttach() (refusal wire.Message, err error) {
	if s.link != nil && s.link.lost {
		s.dropLostLink()
	}
	if s.ended {
		return nil, errEnded
	}
	if s.knownDown() {
		return unreachable, nil
	}
	if s.link != nil {
		return nil, nil
	}
	s.flushClient()
	var l *link
	s.unlocked(func() {
		if s.pool != nil {
			l, refusal = s.pool.acquire(s)
		} else {
			l, refusal = s.dial()
		}
	})
	if l == nil {
		// A login that no longer holds ends the session, so that the client logs in again.
		if code := wire.ErrorField(refusal, wire.CodeField); strings.HasPrefix(code, classInvalidAuthorization) {
			s.fatal(code, wire.ErrorField(refusal, wire.MessageField))
			return nil, errEnded
		}
		return refusal, nil
	}
	s.adopt(l)
	if l.gone.Load() {
		// It ended just before it had an owner to tell.
		s.onLinkLost(errUnasked)
		return s.tryAttach()
	}
	return nil, s.handOver()
}

// dial opens a connection with the session's startup parameters and credential.
func (s *session) dial() (*link, wire.Message) {
	ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
	defer cancel()
	dialled := cache.Now()
	upstream, err := s.server.gate.Dial(ctx, s.origin.credential, s.origin.params)
	if err != nil {
		s.log().Debug("cannot connect upstream", "error", err)
		if refused := (*pgconn.PgError)(nil); errors.As(err, &refused) {
			return nil, errorMessage(refused.Code, refused.Message)
		}
		return nil, unreachable
	}
	l := s.server.newLink(upstream, s, dialled)
	l.start()
	return l, nil
}

// engage readies the link for a message of the client's, beginning a deferred transaction first.
func (s *session) engage() error {
	if len(s.interrupt) > 0 {
		<-s.interrupt
		return s.refuse(cancelledByUser)
	}
	if err := s.attach(); err != nil {
		return err
	}
	if !s.tx.deferred {
		return nil
	}
	s.tx.deferred = false
	s.sendOwn(string(s.tx.begin), noArguments, reply{vital: true})
	if s.tx.status == wire.Failed {
		return s.failUpstream()
	}
	return nil
}

// send appends a message for Postgres, and notes the reply that it owes.
func (s *session) send(m []byte, r reply) {
	s.up.Add(m)
	s.expect(r)
}

// expect notes the reply owed for a message that has been appended to up.
func (s *session) expect(r reply) {
	l := s.link
	if l.skipping && r.kind != wire.Sync {
		s.onSkipped(&r)
		return
	}
	closes := r.endsWithReady()
	l.batchOpen, l.unflushed, l.skipping = !closes, !closes, false
	l.executed = !closes && (l.executed || r.kind == wire.Execute)
	if !r.hidden || r.cancellable {
		s.running.Add(1)
	}
	s.replies.push(r)
}

// sendOwn runs a statement of pgmemo's own, unseen by the client. It adds no Sync, which could commit a batch.
func (s *session) sendOwn(sql string, arguments []byte, r reply) {
	r.hidden = true
	step := func(kind byte, buf []byte) {
		s.up.Buf, r.kind = buf, kind
		s.expect(r)
	}
	// An error may have left the last one open.
	step(wire.Close, wire.AppendTarget(s.up.Buf, wire.Close, wire.Statement, ownName))
	step(wire.Parse, wire.AppendParse(s.up.Buf, ownName, sql, nil))
	step(wire.Bind, wire.AppendBind(s.up.Buf, ownName, ownName, arguments))
	step(wire.Execute, wire.AppendExecute(s.up.Buf, ownName, 0))
	step(wire.Close, wire.AppendTarget(s.up.Buf, wire.Close, wire.Portal, ownName))
	step(wire.Close, wire.AppendTarget(s.up.Buf, wire.Close, wire.Statement, ownName))
}

func (s *session) sendOwnSync(r reply) {
	r.kind, r.hidden = wire.Sync, true
	s.up.Buf = wire.AppendEmpty(s.up.Buf, wire.Sync)
	s.expect(r)
}

// ask waits for what is outstanding, sends messages of pgmemo's own, and returns their replies.
func (s *session) ask(send func(*answer)) (*answer, error) {
	if err := s.drain(); err != nil {
		return nil, err
	}
	if err := s.attach(); err != nil {
		return nil, err
	}
	a, inBatch := &answer{}, s.link.batchOpen
	send(a)
	if !inBatch {
		s.sendOwnSync(reply{answer: a})
	}
	return a, s.drain()
}

func (s *session) requestFlush() {
	if s.link.unflushed {
		s.link.unflushed = false
		s.up.Buf = wire.AppendEmpty(s.up.Buf, wire.Flush)
	}
}

func (s *session) flushUpstream() (err error) {
	if s.up.Len() == 0 {
		return nil
	}
	l := s.link
	s.mu.Unlock()
	l.awaitCancel()
	err = s.up.Flush()
	s.mu.Lock()
	if err == nil {
		return nil
	}
	// The back may yet read why: a FATAL error, which the client should get.
	l.hangUp(false)
	for !l.lost {
		s.changed.Wait()
	}
	s.dropLostLink()
	s.end()
	return errEnded
}

// drain waits until every reply has been relayed, so that pgmemo may answer the next message itself.
func (s *session) drain() error {
	if s.replies.len() == 0 && !s.ended && !s.skipping {
		return nil
	}
	return s.await(func() bool { return false })
}

// await is drain, but also stops when done says so.
func (s *session) await(done func() bool) error {
	if s.replies.len() > 0 && !done() {
		s.requestFlush()
		if err := s.flushUpstream(); err != nil {
			return err
		}
		s.flushClient()
	}
	for s.replies.len() > 0 && !done() && !s.ended {
		s.changed.Wait()
	}
	switch {
	case s.ended:
		return errEnded
	case s.skipping:
		return errSkipped
	}
	return nil
}

// refuse fails the client's current message as Postgres would: the transaction
// is aborted, and the rest of the batch is dropped.
func (s *session) refuse(failure wire.Message) error {
	if err := s.drain(); err != nil {
		return err
	}
	if s.tx.deferred {
		s.tx.status = wire.Failed
	} else if !s.unengaged() {
		if err := s.failUpstream(); err != nil {
			return err
		}
	}
	s.out.Add(failure)
	s.skipping = true
	return errRefused
}

// failUpstream aborts the transaction that is open upstream, with a syntax error.
func (s *session) failUpstream() error {
	s.up.Buf = wire.AppendParse(s.up.Buf, ownName, "pgmemo has sent its client an error", nil)
	s.expect(reply{kind: wire.Parse, hidden: true, answer: &answer{}})
	s.sendOwnSync(reply{})
	return s.drain()
}
