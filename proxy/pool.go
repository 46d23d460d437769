package proxy

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

type poolKey struct{ user, database string }

// pool shares the upstream connections of one role in one database.
type pool struct {
	poolKey
	// tickets has an element for each connection in use. Waiting to add one is first come, first served.
	tickets         chan struct{}
	waiting, pinned atomic.Int64

	mu sync.Mutex
	// idle is in order of last use.
	idle []*link
}

func (s *Server) pool(of *session) *pool {
	key := poolKey{of.origin.user, of.db.name}
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pools[key]
	if p == nil {
		p = &pool{poolKey: key, tickets: make(chan struct{}, s.tuning.Load().Pool.Size)}
		s.pools[key] = p
	}
	return p
}

// offer takes the connection that a login has opened, if there is room.
func (p *pool) offer(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle)+len(p.tickets) >= cap(p.tickets) {
		l.hangUp(false)
		return
	}
	p.shelve(l)
}

func (p *pool) shelve(l *link) {
	l.pool, l.idleSince = p, cache.Now()
	p.idle = append(p.idle, l)
}

// acquire returns a connection that can be made to look like the session's, or the error for its client.
func (p *pool) acquire(s *session) (*link, wire.Message) {
	if refusal := p.awaitTicket(s); refusal != nil {
		return nil, refusal
	}
	if l := p.takeIdle(s); l != nil {
		return l, nil
	}
	l, refusal := s.dial()
	if l == nil {
		<-p.tickets
		return nil, refusal
	}
	l.pool = p
	return l, nil
}

func (p *pool) awaitTicket(s *session) (refusal wire.Message) {
	select {
	case p.tickets <- struct{}{}:
		return nil
	default:
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	deadline := time.NewTimer(s.server.tuning.Load().Pool.WaitTimeout)
	defer deadline.Stop()
	select {
	case p.tickets <- struct{}{}:
		return nil
	case <-s.interrupt:
	case <-s.ctx.Done():
	case <-deadline.C:
		s.log().Warn("no pooled connection came free in time")
		return errorMessage(codeTooManyConnections, "no server connection came free within pgmemo's pool.wait_timeout; try again")
	}
	return cancelledByUser
}

// takeIdle returns the best idle connection, or makes room for a new one.
func (p *pool) takeIdle(s *session) *link {
	want, changedAt := s.settings.carried, s.db.changedAt.Load()
	p.mu.Lock()
	defer p.mu.Unlock()
	// A connection from before a change of schema or roles may have other defaults than a new one.
	p.discard(func(l *link) bool { return l.gone.Load() || l.dialled < changedAt })
	best := -1
	for i, l := range slices.Backward(p.idle) {
		if l.startup != s.origin.startup || !l.applied.canBecome(want) {
			continue
		}
		best = i
		if l.applied.key == want.key {
			break
		}
	}
	if best >= 0 {
		l := p.idle[best]
		p.idle = slices.Delete(p.idle, best, best+1)
		return l
	}
	if len(p.idle) > 0 && len(p.idle)+len(p.tickets) > cap(p.tickets) {
		oldest := p.idle[0]
		p.discard(func(l *link) bool { return l == oldest })
	}
	return nil
}

func (p *pool) discard(unwanted func(*link) bool) {
	p.idle = slices.DeleteFunc(p.idle, func(l *link) bool {
		if !unwanted(l) {
			return false
		}
		l.hangUp(false)
		return true
	})
}

func (p *pool) release(l *link) {
	l.awaitCancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shelve(l)
	<-p.tickets
}

// pin stops counting a connection against the pool's size, so that pinned clients cannot starve the others.
func (p *pool) pin(l *link) {
	l.unpooled = true
	p.pinned.Add(1)
	<-p.tickets
}

// lose accounts for a connection that ended while in use.
func (p *pool) lose(l *link) {
	l.pool = nil
	if l.unpooled {
		p.pinned.Add(-1)
	} else {
		<-p.tickets
	}
}

func (p *pool) closeIdle(unusedSince cache.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.discard(func(l *link) bool { return l.idleSince <= unusedSince })
}

func (p *pool) health() stats.PoolHealth {
	p.mu.Lock()
	defer p.mu.Unlock()
	return stats.PoolHealth{
		User: p.user, Database: p.database, Open: len(p.idle) + len(p.tickets), Idle: len(p.idle),
		Waiting: int(p.waiting.Load()), Pinned: int(p.pinned.Load()),
	}
}
