package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/internal/login"
	"github.com/pgmemo/pgmemo/wire"
)

const (
	// flushAt is how much may gather for either side before it is written.
	flushAt = 128 << 10
	// farewellTime is how long a peer has to take the last message of a connection.
	farewellTime = time.Second
)

// session is one client's conversation.
//
// Two goroutines work on it, under mu. The front reads the client and is alone
// in writing upstream; it lets go of mu whenever it waits. The back belongs to
// the link, and relays what Postgres sends. Either writes to the client.
type session struct {
	server *Server
	db     *database
	origin *origin
	key    login.CancelKey
	// client is nil for a background refresh.
	client net.Conn
	in     *wire.Reader
	ctx    context.Context
	stop   context.CancelFunc

	// attached, running and interrupt are all that a cancel request touches, since it cannot wait for mu.
	attached  atomic.Pointer[link]
	running   atomic.Int32
	interrupt chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	out, up wire.Writer
	// working says that someone acts as the front, even if mu is free.
	working bool
	ended   bool
	// inBatch says that the client has sent extended messages since its last Sync.
	inBatch bool
	// skipping says that the client's batch has failed, and is dropped up to its Sync.
	skipping bool
	// pinned says that the link holds state that cannot be rebuilt on another.
	pinned bool

	pool       *pool
	link       *link
	replies    replyQueue
	tx         transaction
	settings   settings
	statements statementTable
	portals    portalTable
	held       held
	call       call
	// releases are the databases that pgmemo stays out of until the statement in progress is done.
	releases []func()
}

func (s *Server) newSession(client net.Conn, o *origin, db *database) *session {
	ss := &session{server: s, db: db, origin: o, client: client, interrupt: make(chan struct{}, 1)}
	ss.ctx, ss.stop = context.WithCancel(s.ctx)
	ss.changed.L = &ss.mu
	ss.tx.status = wire.Idle
	ss.settings.carried = o.initial
	ss.out.Reset(io.Discard)
	if client != nil {
		ss.in = wire.NewReader(client, s.tuning.Load().Limits.MessageSize, wire.CopyData)
		ss.out.Reset(wire.NewSocket(client))
	}
	db.join()
	return ss
}

func (s *session) log() *slog.Logger {
	client := "background refresh"
	if s.client != nil {
		client = s.client.RemoteAddr().String()
	}
	return s.db.log.With("user", s.origin.user, "client", client)
}

// serve runs the session to its end.
func (s *session) serve() {
	defer context.AfterFunc(s.server.ctx, s.abort)()
	err := s.turn()
	if err == nil {
		err = s.in.Pump(s.turn)
	}
	s.finish()
	_ = s.client.Close()
	s.server.clients.dismiss(s)
	if errors.Is(err, errEnded) || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		s.log().Debug("client disconnected")
	} else {
		s.log().Info("client disconnected", "error", err)
	}
}

// turn handles every whole message that has been read.
func (s *session) turn() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beginWork()
	if len(s.interrupt) > 0 {
		<-s.interrupt // it came while there was nothing to cancel
	}
	err := s.handleBuffered()
	if flushErr := s.flushUpstream(); err == nil {
		err = flushErr
	}
	s.endWork()
	if err == nil && s.ended {
		err = errEnded
	}
	return err
}

func (s *session) beginWork() {
	for s.working {
		s.changed.Wait()
	}
	s.working = true
}

func (s *session) endWork() {
	s.working = false
	s.call.shrink()
	s.rest()
	s.flushClient()
}

func (s *session) handleBuffered() (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			s.log().Error("internal error", "panic", fault, "stack", string(debug.Stack()))
			s.fatal(codeInternalError, "internal error in pgmemo")
			err = errEnded
		}
	}()
	for !s.ended {
		kind, m, err := s.in.Next()
		if err != nil {
			return s.violation(err)
		}
		if m == nil {
			return nil
		}
		if err := s.handle(kind, m); err != nil && err != errSkipped && err != errRefused { //nolint:errorlint // never wrapped
			return err
		}
		if s.out.Len() >= flushAt {
			s.flushClient()
		}
		if s.up.Len() >= flushAt {
			if err := s.flushUpstream(); err != nil {
				return err
			}
		}
		if s.replies.len() >= maxReplies && !s.link.copy.expected() {
			_ = s.drain() // a failure shows in ended or skipping
		}
	}
	return errEnded
}

func (s *session) handle(kind byte, m wire.Message) error {
	switch kind {
	case wire.Terminate:
		if s.link != nil && !s.link.copy.expected() {
			_ = s.drain() // Postgres answers what came before
		}
		return errEnded
	case wire.CopyData, wire.CopyDone, wire.CopyFail, wire.Rest:
		return s.onCopy(kind, m)
	}
	if s.link != nil && s.link.copy.expected() {
		if taken, err := s.duringCopy(kind); taken || err != nil {
			return err
		}
	}
	if kind == wire.Sync {
		return s.onSync()
	}
	if s.skipping {
		return nil
	}
	switch kind {
	case wire.Query:
		return s.answered(s.onQuery(m))
	case wire.FunctionCall:
		return s.answered(s.onFunctionCall(m))
	case wire.Flush:
		return s.onFlush()
	}
	s.inBatch = true
	switch kind {
	case wire.Parse:
		return s.onParse(m)
	case wire.Bind:
		return s.onBind(m)
	case wire.Describe:
		return s.onDescribe(m)
	case wire.Execute:
		return s.onExecute(m)
	case wire.Close:
		return s.onClose(m)
	}
	return s.violation(fmt.Errorf("invalid frontend message type %d", kind))
}

// answered closes the cycle of a Query, FunctionCall or Sync that pgmemo has refused.
func (s *session) answered(err error) error {
	if err != errRefused { //nolint:errorlint // never wrapped
		return err
	}
	s.skipping, s.inBatch = false, false
	s.ready()
	return nil
}

func (s *session) ready() { s.out.Buf = wire.AppendReady(s.out.Buf, s.tx.status) }

// unlocked runs a wait with mu free, so that the back can go on.
func (s *session) unlocked(wait func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	wait()
}

func (s *session) flushClient() {
	// A leader's socket must not delay its waiters, so its answer is written once they have theirs.
	if s.replies.leading() && !s.ended {
		return
	}
	if err := s.out.Flush(); err != nil {
		s.out.Reset(io.Discard)
		s.end()
	}
}

func (s *session) violation(err error) error {
	s.fatal(codeProtocolViolation, err.Error())
	return err
}

// fatal ends the session with an error for the client.
func (s *session) fatal(code, message string) {
	if !s.ended && !s.replies.midMessage {
		s.out.Buf = wire.Report{Severity: "FATAL", Code: code, Message: message}.Append(s.out.Buf, wire.ErrorResponse)
	}
	s.end()
}

// end writes what the client is still owed, and wakes the front so that it finishes.
func (s *session) end() {
	if s.ended {
		return
	}
	s.ended = true
	if s.client != nil {
		_ = s.client.SetReadDeadline(longAgo)
		_ = s.client.SetWriteDeadline(time.Now().Add(farewellTime))
	}
	_ = s.out.Flush()
	s.out.Reset(io.Discard)
	s.stop()
	s.changed.Broadcast()
}

// abort ends the session whatever it is doing.
func (s *session) abort() {
	_ = s.client.SetWriteDeadline(time.Now().Add(farewellTime))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fatal(codeAdminShutdown, shutdownMessage)
}

// finish gives up everything that the session holds.
func (s *session) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
	s.beginWork()
	s.endReleases()
	if l := s.link; l != nil {
		// The back stays for what others depend on: the outcome of a commit, or a shared fill.
		// After half a message, though, Postgres would take the goodbye for the rest of it.
		l.hangUp((len(s.tx.commits) > 0 || s.replies.leading()) && !s.in.Streaming())
	}
	s.db.leave()
}

// cancel serves a CancelRequest.
func (s *session) cancel(ctx context.Context) {
	if l := s.attached.Load(); l != nil && s.running.Load() > 0 {
		l.cancel(ctx, s)
		return
	}
	select {
	case s.interrupt <- struct{}{}:
	default:
	}
}
