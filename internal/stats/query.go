package stats

import (
	"sync/atomic"
	"time"
)

// Causes of a miss that this package or its readers give a meaning to. The proxy may name others.
const (
	CauseCold     = "cold"
	CauseExpired  = "expired"
	CauseWrite    = "write"
	CauseTooLarge = "too large"
	// CauseShadow is a read that only shadow mode kept from being a hit.
	CauseShadow = "shadow"
)

// ReasonClock is the bypass reason of a read that allow_clock would make cacheable.
const ReasonClock = "clock"

// Query holds the counters of one fingerprint. It is safe for concurrent use.
//
// Count each statement with exactly one of Served, Missed, Bypassed, Forwarded,
// Shadowed and ShadowedWithFeed. Fetched comes on top.
type Query struct {
	// What a hit touches comes first, to share a cache line.
	servedBytes, saved atomic.Uint64
	counts             [outcomes]atomic.Uint64

	fetches, fetchedBytes, cost        atomic.Uint64
	matches, mismatches, shadowSaved   atomic.Uint64
	matchesWithFeed, shadowSavedByFeed atomic.Uint64
	causes, reasons                    tally

	fingerprint uint64
	display     string
	overflow    bool
	description atomic.Pointer[description]
}

type description struct {
	tables []string
	rule   string
}

// Served counts a read answered without Postgres, which would have taken saved.
func (q *Query) Served(o Outcome, bytes int, saved time.Duration) {
	q.counts[o].Add(1)
	q.servedBytes.Add(uint64(bytes))
	q.saved.Add(uint64(saved))
}

// Missed counts a cacheable read that went to Postgres. The cause is one of a fixed few words.
func (q *Query) Missed(cause string) {
	q.counts[Miss].Add(1)
	q.causes.add(cause)
}

// Fetched records the size and time of an answer from Postgres: to a miss, a bypass or a refresh.
func (q *Query) Fetched(bytes int, cost time.Duration) {
	q.fetches.Add(1)
	q.fetchedBytes.Add(uint64(bytes))
	q.cost.Add(uint64(cost))
}

// Bypassed counts a read that cannot be cached. The reason is one of a fixed few words.
func (q *Query) Bypassed(reason string) {
	q.counts[Bypass].Add(1)
	q.reasons.add(reason)
}

// Forwarded counts a statement that is no read.
func (q *Query) Forwarded() { q.counts[Other].Add(1) }

// Shadowed counts a read that would have hit outside shadow mode, as a miss with CauseShadow.
// match says whether the stored answer equalled the one from Postgres.
func (q *Query) Shadowed(match bool, saved time.Duration) {
	q.Missed(CauseShadow)
	q.shadowSaved.Add(uint64(saved))
	if match {
		q.matches.Add(1)
	} else {
		q.mismatches.Add(1)
	}
}

// ShadowedWithFeed counts a read in shadow mode whose stored answer was still right and had
// expired only for want of the change feed, as a miss with CauseExpired.
func (q *Query) ShadowedWithFeed(saved time.Duration) {
	q.Missed(CauseExpired)
	q.matchesWithFeed.Add(1)
	q.shadowSavedByFeed.Add(uint64(saved))
}

// Describe records the tables that the statement uses and the rule that applies. It keeps tables.
func (q *Query) Describe(tables []string, rule string) {
	if !q.overflow {
		q.description.Store(&description{tables, rule})
	}
}

const (
	maxLabels     = 32
	overflowLabel = "other"
)

// tally counts by label, in a short list that only grows.
type tally struct{ head atomic.Pointer[label] }

type label struct {
	name string
	n    atomic.Uint64
	next atomic.Pointer[label]
}

func (t *tally) add(name string) {
	link := &t.head
	for i := 0; ; i++ {
		if i == maxLabels {
			name = overflowLabel
		}
		if link.Load() == nil {
			link.CompareAndSwap(nil, &label{name: name})
		}
		l := link.Load()
		if l.name == name {
			l.n.Add(1)
			return
		}
		link = &l.next
	}
}

func (t *tally) addTo(sums map[string]uint64) {
	for l := t.head.Load(); l != nil; l = l.next.Load() {
		sums[l.name] += l.n.Load()
	}
}
