package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
)

// settleShare is the inverse of the share of time that cheap reads spend on settling.
const settleShare = 5

// debt counts commits with unknown effects that the feed and the catalog have not been asked about.
// It is paid by the next reader, so that writers do not wait and a run of them costs one check.
type debt struct {
	owed, paid atomic.Uint64
	// stream is the feedSince of the feed that must report their rows, or zero if none are owed.
	stream atomic.Int64

	paying sync.Mutex
	// took is how long the last payment took, and restUntil when cheap reads may next make one.
	took, restUntil atomic.Int64
}

func (b *debt) paidUp() bool { return b.owed.Load() == b.paid.Load() }

// spend accounts for a check that has just ended.
func (b *debt) spend(started cache.Time) {
	now := cache.Now()
	b.took.Store(now - started)
	b.restUntil.Store(max(b.restUntil.Load(), now-cache.Time(outsideBound)) + settleShare*(now-started))
}

// oweRows notes that a commit, which cannot have happened before began, may have changed any row.
func (d *database) oweRows(began cache.Time) {
	stream := d.feedSince.Load()
	if stream <= began && d.feedVouches(began, cache.Now()) {
		d.debt.stream.CompareAndSwap(0, stream)
	} else {
		d.server.clock.Stamp(d.slots.Rows())
	}
}

// settle pays the database's debt, unless a read that is worth so little had better go upstream.
func (s *session) settle(gen *generation, worth time.Duration) (paid bool) {
	b := &s.db.debt
	if int64(worth) < 2*b.took.Load() && cache.Now() < b.restUntil.Load() {
		return false
	}
	s.unlocked(func() { paid = s.db.pay(gen.watch, b.owed.Load()) })
	return paid
}

func (d *database) pay(w *watch, needed uint64) bool {
	b := &d.debt
	b.paying.Lock()
	defer b.paying.Unlock()
	if b.paid.Load() >= needed {
		return true
	}
	started, owed := cache.Now(), b.owed.Load()
	if !d.watched(started) {
		return false
	}
	ctx, cancel := context.WithTimeout(w.ctx, outsideBound)
	defer cancel()
	if stream := b.stream.Swap(0); stream != 0 {
		if w.feed != nil && w.feed.CatchUp(ctx) && d.feedSince.Load() == stream {
			d.server.clock.Stamp(d.slots.Unfed())
		} else {
			d.server.clock.Stamp(d.slots.Rows())
		}
	}
	err := w.catalog.Check(ctx)
	b.spend(started)
	if err != nil {
		return false
	}
	b.paid.Store(owed)
	return true
}
