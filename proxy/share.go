package proxy

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/fleet"
	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	// A shared result takes tripsToShare round trips to Redis, and a look at
	// the catalog by the node that vouches. Cheaper reads go straight to Postgres.
	tripsToShare   = 4
	cheapestShared = 2 * time.Millisecond

	// A shared payload is the entry's cost, a byte that says whether it is empty, and its data.
	payloadHead = 9
)

// shapeCosts remembers roughly what statements cost. A cell has half of a
// fingerprint above a moving average in microseconds; a collision forgets.
type shapeCosts [1 << 12]atomic.Uint64

func (t *shapeCosts) get(fingerprint uint64) (cost time.Duration, known bool) {
	cell := t[fingerprint%uint64(len(t))].Load()
	return time.Duration(uint32(cell)) * time.Microsecond, cell != 0 && cell>>32 == fingerprint>>32
}

func (t *shapeCosts) add(fingerprint uint64, cost time.Duration) {
	if average, known := t.get(fingerprint); known {
		cost = (3*average + cost) / 4
	}
	t[fingerprint%uint64(len(t))].Store(fingerprint>>32<<32 | uint64(min(cost, time.Hour).Microseconds()))
}

// share is a fill's claim on its key across the fleet.
type share struct {
	fingerprint uint64
	// lease is nil if the result is not to be published, and life is for how long.
	lease *fleet.Lease
	life  time.Duration
}

// askPeers lets the leader of a flight take its answer from the fleet. After an answer or an error the fill is over.
func (s *session) askPeers(c *call, f *fill, previous *cache.Entry, waited *waiting) (answered bool, err error) {
	p := s.server.peers
	if p.costs == nil {
		return false, nil
	}
	f.share = &share{fingerprint: c.shape.Fingerprint}
	cost, known := p.costs.get(c.shape.Fingerprint)
	if previous != nil {
		cost, known = previous.Cost, true
	}
	upstream := c.state.generation.watch.upstream.Load()
	if upstream == nil || known && cost < max(cheapestShared, tripsToShare*p.node.Trip()) {
		return false, nil
	}
	f.share.life, _ = s.life(c, f.Sent, false, f.Sent)

	var shared *fleet.Shared
	var e *cache.Entry
	ctx, cancel := context.WithCancel(s.ctx)
	fetched := make(chan struct{})
	go func() {
		defer close(fetched)
		shared, f.share.lease = p.node.Fetch(ctx, f.key, upstream.SystemID+"/"+upstream.Timeline, func(shared *fleet.Shared) bool {
			e = s.adoptable(c, f, shared)
			return e != nil && s.youngEnough(c, e, previous, f.Sent)
		})
	}()
	_, failure := s.waitForOther(c, fetched, waited)
	cancel()
	s.unlocked(func() { <-fetched })
	if failure != nil {
		f.abandon(true)
		return false, s.refuse(failure)
	}
	if shared == nil {
		return false, nil
	}
	p.node.Offer(shared, f.db.vouchFor(e.Basis, f.plan.Fed))
	p.costs.add(c.shape.Fingerprint, e.Cost)
	f.keep(e)
	f.end(e, false)
	if s.client != nil {
		s.deliver(c, e, stats.Collapsed)
	}
	return true, nil
}

// adoptable returns a peer's result as an entry, or nil. The peer vouched after the
// fill's stamp was taken, so whatever it had not heard of by then is stamped here later.
func (s *session) adoptable(c *call, f *fill, shared *fleet.Shared) *cache.Entry {
	if size := len(shared.Payload) - payloadHead; size < 0 || int64(size) > f.limit {
		return nil
	}
	e := &cache.Entry{
		Key: f.key, Data: shared.Payload[payloadHead:], Luck: rand.Float32(),
		Cost: time.Duration(binary.LittleEndian.Uint64(shared.Payload)), Empty: shared.Payload[8] != 0,
		Basis: cache.Basis{Guards: f.Guards, Slots: shared.Slots, Stamp: f.Stamp, Sent: shared.Sent},
	}
	d, own := f.db, c.state.generation.watch.feed
	fed := f.plan.Fed && own != nil && (own.Status().State != feed.Absent || d.feedVouches(f.Sent, f.Sent))
	switch timeless := !c.policy.AllowClock && c.policy.TTL == 0 && c.policy.EmptyTTL == 0 && c.args.Text.Hint.TTL == 0; {
	case fed && !shared.Current:
		// This node's feed would vouch for it, but may have applied a change that it lacks before the stamp.
		return nil
	case !shared.Current || !timeless:
	case d.feedVouches(f.Sent, f.Sent):
		// The peer's feed has answered for the time before this node's began.
		e.Sent = max(e.Sent, min(d.feedSince.Load(), f.Sent))
	default:
		e.Sent = f.Sent
	}
	return e
}

// youngEnough reports whether the entry would have been a hit when the read began. One
// that replaces an entry for its age must do better, or it would be the same one again.
func (s *session) youngEnough(c *call, e, previous *cache.Entry, began cache.Time) bool {
	ttl, _ := s.life(c, e.Sent, e.Empty, cache.Now())
	life, clock := e.Life(ttl, c.tuning.Cache.Jitter), s.server.clock
	if previous != nil && clock.Fresh(previous.Guards, previous.Stamp) && clock.Fresh(previous.Slots, previous.Stamp) {
		life /= 2
	}
	return time.Duration(began-e.Sent) < life
}

// publish gives the fleet a fill's entry, or with nil gives up its claim.
func (f *fill) publish(e *cache.Entry) {
	if f.share == nil {
		return
	}
	lease := f.share.lease
	defer lease.Abandon()
	if e == nil {
		return
	}
	f.db.server.peers.costs.add(f.share.fingerprint, e.Cost)
	if lease != nil {
		payload := binary.LittleEndian.AppendUint64(make([]byte, 0, payloadHead+len(e.Data)), uint64(e.Cost))
		payload = append(append(payload, flag(e.Empty, 1)), e.Data...)
		lease.Publish(fleet.Shared{Payload: payload, Slots: e.Slots}, f.share.life, f.db.vouchFor(e.Basis, f.plan.Fed))
	}
}

// vouchFor answers for a result to a peer. The peer's catalog and feed may be
// ahead of this node's, so both are brought up to the moment of asking.
func (d *database) vouchFor(b cache.Basis, fed bool) fleet.Vouch {
	clock := d.server.clock
	fresh := func() bool { return clock.Fresh(b.Guards, b.Stamp) && clock.Fresh(b.Slots, b.Stamp) }
	return func(ctx context.Context) (fleet.Proof, bool) {
		gen := d.generation.Load()
		// A commit raises the debt before it stops being blind, so the two are read in the other order.
		if gen == nil || !fresh() || d.blind.Load() > 0 {
			return fleet.Proof{}, false
		}
		w := gen.watch
		if !d.debt.paidUp() && !d.pay(w, d.debt.owed.Load()) || w.catalog.Check(ctx) != nil {
			return fleet.Proof{}, false
		}
		current := fed && w.feed != nil && d.feedVouches(b.Sent, cache.Now()) && w.feed.CatchUp(ctx) && d.feedCovers(b.Sent)
		return fleet.Proof{Sent: b.Sent, Current: current}, fresh() && d.generation.Load() == gen
	}
}
