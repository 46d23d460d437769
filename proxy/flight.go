package proxy

import (
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

const (
	// stallTime is how long waiters put up with one leader before one of them tries too.
	stallTime = 10 * time.Second
	// lockedPatience is how long a session that may hold session locks waits for anyone.
	lockedPatience = time.Second
)

// waiting is what a read has learnt from the flights that it has waited for.
type waiting struct {
	since cache.Time
	// stalled is a flight not to join again.
	stalled *cache.Flight
	// alone says to wait no more.
	alone bool
}

// fly takes the per-key mutex. If led is set the caller must fetch; otherwise the read is answered, or again is set.
func (s *session) fly(c *call, f *fill, found *lookup, waited *waiting) (led, again bool, err error) {
	own := &cache.Flight{Key: f.key, Basis: f.Basis}
	flight := s.server.flights.Join(own, func(other *cache.Flight) bool {
		return other != waited.stalled && s.joinable(c, other, f.Sent)
	})
	if flight != own {
		again, err = s.waitFor(c, flight, waited)
		return false, again, err
	}
	// Another flight may have landed between the look-up and the Join.
	if s.server.store.Get(c.key) != found.entry {
		own.Land(nil, true)
		return false, true, nil
	}
	f.flight = own
	if answered, err := s.askPeers(c, f, found.entry, waited); answered || err != nil {
		return false, false, err
	}
	return true, false, nil
}

// joinable reports whether the flight's answer would be a hit if it were there now.
func (s *session) joinable(c *call, flight *cache.Flight, now cache.Time) bool {
	clock := s.server.clock
	full, _ := s.life(c, flight.Sent, false, now)
	empty, _ := s.life(c, flight.Sent, true, now)
	return time.Duration(now-flight.Sent) < min(full, empty) && clock.Fresh(flight.Guards, flight.Stamp) &&
		(c.policy.KeepOnWrite || clock.Fresh(flight.Slots, flight.Stamp))
}

func (s *session) waitFor(c *call, flight *cache.Flight, waited *waiting) (again bool, err error) {
	waiters := &s.server.shield.waiters
	defer waiters.Add(-1)
	if waiters.Add(1) > int64(c.tuning.Limits.Waiters) {
		waited.alone = true
		return true, nil
	}
	joined := cache.Now()
	if landed, failure := s.waitForOther(c, flight.Done(), waited); failure != nil {
		return false, s.refuse(failure)
	} else if !landed {
		waited.stalled, waited.alone = flight, s.impatient(c)
		return true, nil
	}
	e, retry := flight.Result()
	if e == nil {
		waited.alone = !retry
		return true, nil
	}
	// An answer from the fleet may be older than its flight.
	if e.Sent < flight.Sent {
		if life, _ := s.life(c, e.Sent, e.Empty, cache.Now()); time.Duration(joined-e.Sent) >= life {
			return true, nil
		}
	}
	if s.client != nil {
		s.deliver(c, e, stats.Collapsed)
	}
	return false, nil
}

func (s *session) impatient(c *call) bool {
	return s.pinned || c.state.lockTimeout > 0 || s.pool != nil && !s.movable()
}

// waitForOther waits for someone else's fetch, as long as the session's timeouts allow.
func (s *session) waitForOther(c *call, done <-chan struct{}, waited *waiting) (landed bool, failure wire.Message) {
	if waited.since == 0 {
		waited.since = cache.Now()
	}
	patience := stallTime
	if s.impatient(c) {
		patience = lockedPatience
	}
	if c.state.lockTimeout > 0 {
		patience = min(patience, c.state.lockTimeout)
	}
	timesOut := false
	if limit := c.state.statementTimeout; limit > 0 && limit-since(waited.since) <= patience {
		patience, timesOut = limit-since(waited.since), true
	}
	switch result := s.waitOn(done, patience); {
	case result == interrupted:
		return false, cancelledByUser
	case result == timedOut && timesOut:
		return false, cancelledByTimeout
	default:
		return result == arrived, nil
	}
}

type waitResult uint8

const (
	arrived waitResult = iota
	timedOut
	// interrupted is a cancel request, or the end of the session.
	interrupted
)

// waitOn waits, with mu free, for something from ready.
func (s *session) waitOn(ready <-chan struct{}, patience time.Duration) waitResult {
	// Whoever is waited for may need the connection.
	s.releaseLink()
	s.mu.Unlock()
	defer s.mu.Lock()
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-ready:
		return arrived
	case <-timer.C:
		return timedOut
	case <-s.interrupt:
	case <-s.ctx.Done():
	}
	return interrupted
}
