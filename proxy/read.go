package proxy

import (
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

// unsharedFor is how long a key whose answer was too large is passed without another try.
const unsharedFor = 10 * time.Second

// lookup is what the cache had for a call.
type lookup struct {
	// entry is nil if there was none.
	entry *cache.Entry
	// cause says why it cannot be served, or is empty.
	cause string
	// trusted says that the cache knows of every write, so that a flight may be shared.
	trusted bool
	// stale says that it is served past its life, and due that it should be renewed.
	stale, due bool
	// lastResort says that it may be served if Postgres cannot be reached.
	lastResort bool
}

// read answers a cacheable read.
func (s *session) read(c *call) error {
	if len(c.plan.Settings) > 0 {
		if ok, err := s.readSettings(c); err != nil {
			return err
		} else if !ok {
			return s.pass(c, reasonUnknownState)
		}
	}
	key := c.answerKey()
	if s.replies.len() > 0 && (s.server.store.Get(key) != nil || s.replies.fetching(key)) {
		// An answer must wait its turn, and what comes before it may fail.
		if err := s.drain(); err != nil {
			return err
		}
		if reason := s.admit(c); reason != "" {
			return s.pass(c, reason)
		}
	}
	var waited waiting
	for {
		now := cache.Now()
		found := s.lookUp(c, now)
		if found.cause == "" && c.tuning.serving && s.client != nil && s.replies.len() == 0 {
			if !found.due || !s.refreshInline(c, found.entry, now) {
				s.deliver(c, found.entry, found.outcome())
				return nil
			}
			found.cause = causeRefresh
		}
		if again, err := s.miss(c, &found, &waited); !again {
			return err
		}
	}
}

func (l *lookup) outcome() stats.Outcome {
	switch {
	case l.stale:
		return stats.StaleHit
	case l.entry.Empty:
		return stats.EmptyHit
	}
	return stats.Hit
}

func (s *session) deliver(c *call, e *cache.Entry, outcome stats.Outcome) {
	c.query.Served(outcome, len(e.Data), e.Cost)
	s.explain(c, outcome, "")
	s.tx.owesSnapshot = s.tx.status == wire.InBlock
	s.beforeAnswer(c)
	s.out.Share(e.Data)
	if c.message == nil {
		s.held.ghost, s.held.limit = c.statement, c.limit
	}
	s.afterAnswer(c)
}

// miss gets an answer that the cache could not give. It reports again if the cache is worth another look.
func (s *session) miss(c *call, found *lookup, waited *waiting) (again bool, err error) {
	if err := s.decode(c); err != nil {
		return false, err
	}
	if reason := c.plan.Refuses(&c.args, c.policy.AllowClock); reason != "" {
		return false, s.pass(c, reason)
	}
	unshared := found.entry != nil && found.entry.Unshared
	if unshared && since(found.entry.Sent) < unsharedFor || int64(len(c.key)) > c.tuning.Cache.MaxResult {
		return false, s.pass(c, reasonTooLarge)
	}
	serving := c.tuning.serving && s.replies.len() == 0
	if serving && found.lastResort {
		if down, err := s.upstreamDown(); err != nil {
			return false, err
		} else if down {
			s.deliver(c, found.entry, stats.StaleHit)
			return false, nil
		}
	}
	filtered := s.filterFor(c)
	if serving && found.trusted && filtered != nil {
		if absent := s.provenAbsent(c, filtered); absent != nil {
			s.deliver(c, absent, stats.Filtered)
			return false, nil
		}
	}
	unconfirmed := s.confirmRights(c)
	f := s.newFill(c, found, filtered)
	if f == nil {
		c.query.Missed(causeSchema)
		s.explain(c, stats.Miss, causeSchema)
		return false, s.forward(c, nil)
	}
	if unconfirmed {
		f.confirms = c.state
	}
	// A session that may hold locks never waits for another: behind a waiting
	// ALTER TABLE that would be a deadlock which Postgres cannot see.
	if c.tuning.serving && s.unengaged() {
		s.flushClient()
		if found.trusted && !unshared && !waited.alone && s.server.clock.Fresh(f.all, f.Stamp) {
			if led, again, err := s.fly(c, f, found, waited); !led {
				return again, err
			}
		}
		if err := s.enterBulkhead(f); err != nil {
			return false, err
		}
	}
	return false, s.fetch(c, f, found)
}

// fetch sends the read upstream, and leaves the rest to the fill.
func (s *session) fetch(c *call, f *fill, found *lookup) error {
	if f.shadowed == nil && s.client != nil {
		c.query.Missed(found.cause)
	}
	s.explain(c, stats.Miss, found.cause)
	f.args, f.started = c.keptArgs(), cache.Now()
	err := s.forward(c, f)
	if err != nil {
		f.abandon(true)
	} else if f.flight != nil && s.replies.len() > 0 {
		s.replies.leader = f
	}
	return err
}
