package proxy

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/slot"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

// freeBytes of each fill are not counted against limits.fill_bytes.
const freeBytes = 4 << 10

var fillBuffers = sync.Pool{New: func() any { return new([freeBytes]byte) }}

// fill gathers one result as it is relayed, and stores it.
type fill struct {
	db    *database
	key   []byte
	plan  *analysis.Plan
	args  analysis.Args
	query *stats.Query
	// Basis holds for any answer; all is its guards and slots together.
	cache.Basis
	all []slot.ID
	// broad is how many of Slots do not depend on the rows.
	broad   int
	started cache.Time

	// flight is set while others may be waiting, and inBulkhead while a place there is held.
	flight     *cache.Flight
	inBulkhead bool
	share      *share
	// absentKey, if set, is where an empty answer is kept for a key filter.
	absentKey []byte
	shadowed  *shadowed
	// confirms, if set, is the state whose first read of some table this is.
	confirms *state

	buffer        *[freeBytes]byte
	data          []byte
	rowsAt        int
	limit, booked int64
	done          bool
}

// newFill returns nil if the plan is already out of date.
func (s *session) newFill(c *call, found *lookup, filtered *filteredRead) *fill {
	d, plan := s.db, c.plan
	f := &fill{db: d, plan: plan, query: c.query, limit: c.tuning.Cache.MaxResult}
	f.Stamp, f.Sent = s.server.clock.Now(), cache.Now()
	// A later change of generation stamps the schema after this stamp was taken.
	if d.generation.Load() != c.state.generation {
		return nil
	}
	ids := append(make([]slot.ID, 0, 16), slot.Cluster, d.slots.Schema(), slot.Fingerprint(c.shape.Fingerprint))
	ids = plan.Guards(ids)
	guards := len(ids)
	if ids = append(ids, d.slots.Rows()); !plan.Fed {
		ids = append(ids, d.slots.Unfed())
	}
	if plan.HasPolicyTables() {
		guards = len(ids)
	}
	f.broad = len(ids) - guards
	f.all = plan.Reads(&c.args, nil, ids)
	f.Guards, f.Slots = f.all[:guards:guards], f.all[guards:]
	f.key = bytes.Clone(c.key)
	if filtered != nil {
		f.absentKey = filtered.key
	}
	if c.tuning.shadowing {
		f.shadowed = s.newShadowed(c, found)
	}
	return f
}

// take adds a message of the result, or a piece of one.
func (f *fill) take(kind byte, m []byte) {
	if f.done {
		return
	}
	if f.buffer == nil {
		f.buffer = fillBuffers.Get().(*[freeBytes]byte)
		f.data = f.buffer[:0]
	}
	if size := int64(len(f.data) + len(m)); size > f.limit {
		f.db.server.store.Put(&cache.Entry{Key: f.key, Unshared: true, Basis: cache.Basis{Sent: cache.Now()}})
		f.abandon(false)
		return
	} else if size > int64(cap(f.data)) && !f.grow(size) {
		f.abandon(false)
		return
	}
	rowsEnd := len(f.data)
	f.data = append(f.data, m...)
	switch kind {
	case wire.DataRow, wire.Rest:
	case wire.RowDescription, wire.NoData:
		f.rowsAt = len(f.data)
	case wire.CommandComplete:
		f.complete(f.data[f.rowsAt:rowsEnd:rowsEnd])
	case wire.PortalSuspended:
		f.complete(nil)
	default:
		f.abandon(false)
	}
}

// grow makes room for size bytes, if the bytes that all fills hold allow it.
func (f *fill) grow(size int64) bool {
	size = min(2*size, f.limit)
	if !f.db.server.shield.book(size - f.booked) {
		return false
	}
	f.booked = size
	f.data = append(make([]byte, 0, size), f.data...)
	return true
}

// complete stores the result. rows is nil if it was cut short by a row limit.
func (f *fill) complete(rows []byte) {
	e := f.entry(f.data, rows, since(f.started))
	f.query.Fetched(len(e.Data), e.Cost)
	if f.confirms != nil {
		f.confirms.generation.confirmed.add(f.confirms.key, f.plan.Tables)
	}
	if f.shadowed == nil || f.shadowed.judge(f, e) {
		f.keep(e)
	}
	f.publish(e)
	f.end(e, false)
}

func (f *fill) entry(data, rows []byte, cost time.Duration) *cache.Entry {
	e := &cache.Entry{
		Key: f.key, Data: bytes.Clone(data), Basis: f.Basis,
		Cost: cost, Luck: rand.Float32(), Empty: rows != nil && len(rows) == 0,
	}
	if rows != nil {
		var scratch [32]slot.ID
		narrowed := f.plan.Reads(&f.args, rows, append(scratch[:0], f.Slots[:f.broad]...))
		if !slices.Equal(narrowed, f.Slots) {
			ids := slices.Concat(f.Guards, narrowed)
			e.Guards, e.Slots = ids[:len(f.Guards):len(f.Guards)], ids[len(f.Guards):]
		}
	}
	return e
}

func (f *fill) keep(e *cache.Entry) {
	store := f.db.server.store
	// An entry that a write has overtaken is still of use to readers with invalidate = false.
	store.Put(e)
	if e.Empty && f.absentKey != nil {
		store.Put(&cache.Entry{Key: f.absentKey, Data: e.Data, Basis: cache.Basis{Guards: e.Guards, Stamp: e.Stamp}, Cost: e.Cost})
	}
}

// abandon gives the fill up. retry says that the waiters may do better under another leader.
func (f *fill) abandon(retry bool) {
	if f.done {
		return
	}
	if f.shadowed != nil {
		f.query.Missed(stats.CauseShadow)
	}
	f.publish(nil)
	f.end(nil, retry)
}

func (f *fill) end(e *cache.Entry, retry bool) {
	shield := f.db.server.shield
	if f.flight != nil {
		f.flight.Land(e, retry)
	}
	if f.inBulkhead {
		shield.places <- struct{}{}
	}
	if f.booked > 0 {
		shield.book(-f.booked)
	}
	if f.buffer != nil {
		fillBuffers.Put(f.buffer)
	}
	f.done, f.flight, f.buffer, f.data = true, nil, nil, nil
}
