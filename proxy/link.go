package proxy

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/login"
	"github.com/pgmemo/pgmemo/wire"
)

var errUnasked = errors.New("an idle connection spoke")

// link is one upstream connection. What is not atomic belongs to its owner's mutex, or else to its pool's.
type link struct {
	server   *Server
	upstream *login.Server
	in       *wire.Reader
	out      *wire.Socket
	owner    atomic.Pointer[session]
	// gone says that the connection has ended, and dismissed that pgmemo meant it to.
	gone, dismissed atomic.Bool
	// cancelling is held while a cancel request is on its way, so that it cannot hit a later statement.
	cancelling sync.Mutex

	// batchOpen says that extended messages have been sent since the last Sync.
	batchOpen bool
	// executed says that an Execute is among them.
	executed bool
	// unflushed says that Postgres may be holding back replies.
	unflushed bool
	// skipping says that Postgres ignores everything up to the next Sync.
	skipping bool
	// lost says that the owner has been told of the connection's end.
	lost     bool
	copy     copyState
	prepared preparedTable

	// The rest says whom the link suits.
	pool      *pool
	unpooled  bool
	startup   string
	dialled   cache.Time
	applied   *carried
	idleSince cache.Time
	// sequencesOf is the session whose currval and lastval the connection remembers.
	sequencesOf *origin
}

// newLink wraps a connection that was opened with the startup parameters of s.
func (s *Server) newLink(upstream *login.Server, of *session, dialled cache.Time) *link {
	return &link{
		server:   s,
		upstream: upstream,
		in:       wire.NewReader(upstream.Conn, math.MaxInt32, wire.DataRow, wire.CopyData),
		out:      wire.NewSocket(upstream.Conn),
		startup:  of.origin.startup,
		dialled:  dialled,
		applied:  of.origin.initial,
	}
}

func (l *link) start() { l.server.workers.Go(l.run) }

func (l *link) run() {
	keep := context.AfterFunc(l.server.linksContext(), func() { _ = l.upstream.Conn.SetDeadline(longAgo) })
	err := l.in.Pump(l.relay)
	keep()
	l.gone.Store(true)
	_ = l.upstream.Conn.Close()
	if !l.dismissed.Load() {
		l.server.suspectFailover()
	}
	if s := l.lockOwner(); s != nil {
		defer s.mu.Unlock()
		s.onLinkLost(err)
	}
}

func (l *link) lockOwner() *session {
	for {
		s := l.owner.Load()
		if s == nil {
			return nil
		}
		s.mu.Lock()
		if l.owner.Load() == s {
			return s
		}
		s.mu.Unlock()
	}
}

// relay hands what has been read to the owner.
func (l *link) relay() error {
	s := l.lockOwner()
	if s == nil {
		return errUnasked
	}
	defer s.mu.Unlock()
	for {
		kind, m, err := l.in.Next()
		if m != nil {
			err = s.receive(kind, m)
		}
		if err != nil {
			return err
		}
		if m == nil {
			break
		}
	}
	// The link is given up only after the write, or a slow client would delay its next owner.
	s.flushClient()
	s.wake()
	return nil
}

// hangUp says goodbye. With listen set, replies are read until Postgres closes the connection.
func (l *link) hangUp(listen bool) {
	conn := l.upstream.Conn
	l.dismissed.Store(true)
	l.server.workers.Go(func() {
		if !listen {
			_ = conn.SetWriteDeadline(time.Now().Add(farewellTime))
		}
		if _, err := conn.Write(wire.AppendEmpty(nil, wire.Terminate)); err != nil || !listen {
			_ = conn.SetDeadline(longAgo)
		}
	})
}

func (l *link) cancel(ctx context.Context, s *session) {
	l.cancelling.Lock()
	defer l.cancelling.Unlock()
	if l.owner.Load() != s {
		return
	}
	if err := l.upstream.Cancel(ctx); err != nil {
		s.log().Warn("cannot pass on a cancel request", "error", err)
	}
}

// awaitCancel returns once no cancel request is on its way.
func (l *link) awaitCancel() {
	l.cancelling.Lock()
	defer l.cancelling.Unlock()
}
