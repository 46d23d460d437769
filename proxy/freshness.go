package proxy

import (
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/rules"
	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	// outsideBound is how long a change that pgmemo is not told of may go unseen.
	outsideBound = rules.UnvouchedLife
	// costly is the cost from which an entry is renewed early without being asked.
	costly = 20 * time.Millisecond
)

// The causes of a miss, beside those that stats names.
const (
	causeSchema     = "ddl or purge"
	causeFeedBehind = "feed behind"
	causeUnknown    = "write with unknown effects"
	causeUnwatched  = "catalog unchecked"
	causeNoLease    = "no fleet lease"
	causeRefresh    = "refresh"
)

func since(t cache.Time) time.Duration { return time.Duration(cache.Now() - t) }

// lookUp finds the call's entry and judges it. Lifetimes are the reader's, so
// that a hint or a rule loosens nothing for anyone else.
func (s *session) lookUp(c *call, now cache.Time) lookup {
	e := s.server.store.Get(c.key)
	var worth time.Duration
	if e != nil {
		worth = e.Cost
	}
	// The doubt is settled first: it may stamp the slots that are read below.
	doubt := s.doubt(c, worth, now)
	found := lookup{entry: e, trusted: doubt == "", cause: doubt}
	clock := s.server.clock
	switch {
	case doubt != "" && doubt != causeUnwatched && doubt != causeNoLease:
		return found
	case e == nil:
		found.cause = stats.CauseCold
		return found
	case e.Unshared:
		found.cause = stats.CauseTooLarge
		return found
	case !clock.Fresh(e.Guards, e.Stamp):
		found.cause = causeSchema
		return found
	case !c.policy.KeepOnWrite && !clock.Fresh(e.Slots, e.Stamp):
		found.cause = stats.CauseWrite
		return found
	}
	ttl, firm := s.life(c, e.Sent, e.Empty, now)
	life := e.Life(ttl, c.tuning.Cache.Jitter)
	over := time.Duration(now-e.Sent) - life
	found.lastResort = c.policy.StaleIfError > 0 && over < c.policy.StaleIfError
	switch {
	case doubt != "":
	case over < 0:
		found.due = -over < max(3*e.Cost, min(life/10, time.Second)) && refreshesAhead(c, e)
	case !firm && over < c.policy.StaleWhileRefresh:
		found.stale, found.due = true, true
	case ttl == outsideBound && c.plan.Fed && s.db.feedBehind(e.Sent, now):
		found.cause = causeFeedBehind
	default:
		found.cause = stats.CauseExpired
	}
	return found
}

func refreshesAhead(c *call, e *cache.Entry) bool {
	if ahead := c.policy.RefreshAhead; ahead != nil {
		return *ahead
	}
	return e.Cost >= costly
}

// life returns how long after sent the reader may be given an answer, and whether no rule may stretch that.
func (s *session) life(c *call, sent cache.Time, empty bool, now cache.Time) (ttl time.Duration, firm bool) {
	return c.policy.Life(c.plan, c.args.Text.Hint.TTL, empty, c.plan.Fed && s.db.feedVouches(sent, now))
}

// doubt returns why the clock may not know of every change, or "". An answer
// that is worth that much may wait for the doubt to be cleared.
func (s *session) doubt(c *call, worth time.Duration, now cache.Time) string {
	d := s.db
	// A commit raises the debt before it stops being blind, so the two are read in the other order.
	switch leased := s.server.peers.serving(now); {
	case d.blind.Load() > 0:
		return causeUnknown
	case !d.debt.paidUp() && (!d.watched(now) || !s.settle(c.state.generation, worth)):
		return causeUnknown
	case d.generation.Load() != c.state.generation:
		return causeSchema
	case !d.watched(now):
		return causeUnwatched
	case !leased:
		return causeNoLease
	}
	return ""
}
