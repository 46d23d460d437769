package proxy

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/wire"
)

const (
	knockInterval = 500 * time.Millisecond
	// idleKnockInterval applies while Postgres is up and no database is in use.
	idleKnockInterval = 3 * time.Second
	knockTimeout      = 2 * time.Second
	// giveUpAfter is how long Postgres may be unreachable before every connection to it is taken for dead.
	giveUpAfter = 30 * time.Second
)

var unreachable = errorMessage(codeCannotConnectNow, "pgmemo cannot reach Postgres; try again")

// outage tells a Postgres that has gone silent from one that only turns pgmemo's own login away.
// Both flags are clear while some catalog watcher gets answers, and until the first knock.
type outage struct {
	silent, answering atomic.Bool

	mu sync.Mutex
	// links ends when the upstream connections are given up.
	links context.Context
	drop  context.CancelFunc
}

func (s *Server) linksContext() context.Context {
	o := &s.outage
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.links == nil || o.links.Err() != nil {
		o.links, o.drop = context.WithCancel(s.ctx)
	}
	return o.links
}

// suspectFailover suspends every entry until the upstream is known to be the same server still.
func (s *Server) suspectFailover() {
	for _, d := range s.allDatabases() {
		gen, now := d.generation.Load(), cache.Now()
		if gen != nil && d.watched(now) {
			d.checkedAt.Store(now - cache.Time(outsideBound))
			s.workers.Go(func() { _ = gen.watch.catalog.Check(gen.watch.ctx) }) // the watcher keeps trying
		}
	}
}

// watchForOutages knocks on Postgres while no watcher is getting answers.
func (s *Server) watchForOutages() {
	o := &s.outage
	heard, knocked := cache.Now(), false
	for pause(s.ctx, knockInterval) {
		watching, answered := s.watchers()
		if !watching && !o.silent.Load() && since(heard) < idleKnockInterval && knocked {
			continue
		}
		silent := !answered && !s.knock()
		if silent {
			watching, answered = s.watchers()
		}
		knocked, silent = true, silent && !answered
		o.silent.Store(silent)
		o.answering.Store(watching && !answered && !silent)
		if !silent {
			heard = cache.Now()
		} else if watching && since(heard) > giveUpAfter {
			heard = cache.Now()
			s.dropLinks()
		}
	}
}

func (s *Server) dropLinks() {
	o := &s.outage
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.drop != nil {
		o.drop()
	}
}

// watchers reports whether any catalog is being watched, and whether any has been checked within the bound.
func (s *Server) watchers() (watching, answered bool) {
	for _, d := range s.allDatabases() {
		if d.generation.Load() != nil {
			watching, answered = true, answered || d.watched(cache.Now())
		}
	}
	return watching, answered
}

// knock reports whether Postgres is there to take connections, even if it refuses this one.
func (s *Server) knock() bool {
	ctx, cancel := context.WithTimeout(s.ctx, knockTimeout)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, s.gate.Own(""))
	if err == nil {
		_ = conn.Close(ctx)
		return true
	}
	refusal := (*pgconn.PgError)(nil)
	return errors.As(err, &refusal) && refusal.Code != codeCannotConnectNow
}

// knownDown reports whether a message sent upstream now would only hang.
func (s *session) knownDown() bool {
	return s.server.outage.silent.Load() && s.outlivesLink() && s.db.generation.Load() != nil && !s.db.watched(cache.Now())
}

// upstreamDown reports whether Postgres has stopped answering, or cannot be connected to.
func (s *session) upstreamDown() (bool, error) {
	if !s.db.watched(cache.Now()) && !s.server.outage.answering.Load() {
		return true, nil
	}
	refusal, err := s.tryAttach()
	if refusal != nil && wire.ErrorField(refusal, wire.CodeField) != codeCannotConnectNow {
		return false, s.refuse(refusal)
	}
	return refusal != nil, err
}
