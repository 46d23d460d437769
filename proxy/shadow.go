package proxy

import (
	"bytes"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/rules"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// shadowed is an entry that shadow mode compares with what Postgres sends.
type shadowed struct {
	entry       *cache.Entry
	fingerprint uint64
	// wantsFeed says that it had expired, but would have lived on with the change feed.
	wantsFeed bool
}

func (s *session) newShadowed(c *call, found *lookup) *shadowed {
	e := found.entry
	switch {
	case found.cause == "":
		return &shadowed{entry: e, fingerprint: c.shape.Fingerprint}
	case found.cause == stats.CauseExpired && c.policy.TTL == 0 && c.plan.Fed && !s.db.feedVouches(cache.Now(), cache.Now()) &&
		since(e.Sent) < rules.VouchedLife:
		return &shadowed{entry: e, wantsFeed: true}
	}
	return nil
}

// judge counts the comparison, and reports whether the new entry should replace the old.
func (sh *shadowed) judge(f *fill, fetched *cache.Entry) (replace bool) {
	old, clock := sh.entry, f.db.server.clock
	same := bytes.Equal(old.Data, fetched.Data)
	switch {
	case sh.wantsFeed && same:
		f.query.ShadowedWithFeed(fetched.Cost)
		return true
	case sh.wantsFeed:
		f.query.Missed(stats.CauseExpired)
	case same:
		f.query.Shadowed(true, fetched.Cost)
	case !clock.Fresh(old.Guards, old.Stamp) || !clock.Fresh(old.Slots, old.Stamp) || f.db.blind.Load() > 0 || !f.db.debt.paidUp():
		// A write came while the query ran, so either answer is right.
		f.query.Missed(stats.CauseWrite)
	default:
		f.query.Shadowed(false, fetched.Cost)
		f.db.log.Warn("shadow mode: the cached answer differs from Postgres's",
			"fingerprint", stats.FormatFingerprint(sh.fingerprint), "age", since(old.Sent))
	}
	return !same
}
