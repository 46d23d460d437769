package stats

import (
	"iter"
	"sync"
	"sync/atomic"
)

// MaxQueries is how many fingerprints are counted apart. Later ones share one bucket.
const MaxQueries = 10_000

const indexBits = 15

// Registry holds the counters of every fingerprint. Totals are summed when they are read,
// so that clients with different statements write to no shared memory.
type Registry struct {
	// index is an open-addressed table that is never more than a third full.
	index    [1 << indexBits]atomic.Pointer[Query]
	queries  [MaxQueries]*Query
	size     atomic.Int32
	overflow Query
	adding   sync.Mutex
}

// New returns an empty registry.
func New() *Registry {
	return &Registry{overflow: Query{display: "(all further statements)", overflow: true}}
}

// Query returns the counters of a fingerprint, which stay valid for the registry's life.
// display is the statement without its values. Only a new fingerprint takes a lock.
func (r *Registry) Query(fingerprint uint64, display string) *Query {
	if q, _ := r.find(fingerprint); q != nil {
		return q
	}
	r.adding.Lock()
	defer r.adding.Unlock()
	q, place := r.find(fingerprint)
	if q == nil {
		q = &Query{fingerprint: fingerprint, display: display}
		r.queries[r.size.Load()] = q
		place.Store(q)
		r.size.Add(1)
	}
	return q
}

// find returns the fingerprint's counters, or else the place for them.
func (r *Registry) find(fingerprint uint64) (*Query, *atomic.Pointer[Query]) {
	const goldenRatio = 0x9e3779b97f4a7c15
	full := r.size.Load() == MaxQueries
	for i := fingerprint * goldenRatio >> (64 - indexBits); ; i++ {
		place := &r.index[i%uint64(len(r.index))]
		switch q := place.Load(); {
		case q == nil && full:
			return &r.overflow, nil
		case q == nil || q.fingerprint == fingerprint:
			return q, place
		}
	}
}

func (r *Registry) all() iter.Seq[*Query] {
	return func(yield func(*Query) bool) {
		n := r.size.Load()
		for _, q := range r.queries[:n] {
			if !yield(q) {
				return
			}
		}
		if n == MaxQueries {
			yield(&r.overflow)
		}
	}
}

// Count returns how many statements had the outcome.
func (r *Registry) Count(o Outcome) uint64 {
	var n uint64
	for q := range r.all() {
		n += q.counts[o].Load()
	}
	return n
}

// Reasons returns how many reads were bypassed for each reason.
func (r *Registry) Reasons() map[string]uint64 { return r.Totals().Reasons }
