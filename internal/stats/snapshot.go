package stats

import (
	"fmt"
	"time"
)

// Counters is a copy of the counters of one fingerprint, or of their sums.
type Counters struct {
	Outcomes Outcomes `json:"outcomes"`
	// Causes counts misses by cause, and Reasons bypasses by reason.
	Causes       map[string]uint64 `json:"miss_causes"`
	Reasons      map[string]uint64 `json:"bypass_reasons"`
	ServedBytes  uint64            `json:"served_bytes"`
	Saved        time.Duration     `json:"saved_ns"`
	Fetches      uint64            `json:"fetches"`
	FetchedBytes uint64            `json:"fetched_bytes"`
	Cost         time.Duration     `json:"cost_ns"`
	Shadow       Shadow            `json:"shadow"`
}

// Shadow is what shadow mode found.
type Shadow struct {
	// Matches and Mismatches would have been hits.
	Matches    uint64        `json:"matches"`
	Mismatches uint64        `json:"mismatches"`
	Saved      time.Duration `json:"saved_ns"`
	// FeedHits and FeedSaved are what the change feed would add.
	FeedHits  uint64        `json:"feed_hits"`
	FeedSaved time.Duration `json:"feed_saved_ns"`
}

// QuerySnapshot is a copy of what is known of one fingerprint.
type QuerySnapshot struct {
	// Fingerprint is 16 hex digits, and empty for the bucket that takes those past MaxQueries.
	Fingerprint string   `json:"fingerprint"`
	Statement   string   `json:"statement"`
	Tables      []string `json:"tables,omitempty"`
	Rule        string   `json:"rule,omitempty"`
	Counters
}

// FormatFingerprint spells a fingerprint as rules, logs and the API do.
func FormatFingerprint(fingerprint uint64) string { return fmt.Sprintf("%016x", fingerprint) }

// Totals sums the counters of all fingerprints.
func (r *Registry) Totals() Counters {
	var sums [outcomes]uint64
	c := newCounters()
	for q := range r.all() {
		q.addTo(&c, &sums)
	}
	c.setOutcomes(&sums)
	return c
}

// Queries copies the counters of every fingerprint that has been counted, oldest first.
func (r *Registry) Queries() []QuerySnapshot {
	snapshots := make([]QuerySnapshot, 0, r.size.Load()+1)
	for q := range r.all() {
		if s := q.snapshot(); s.Outcomes.Calls() > 0 {
			snapshots = append(snapshots, s)
		}
	}
	return snapshots
}

func newCounters() Counters {
	return Counters{Outcomes: Outcomes{}, Causes: map[string]uint64{}, Reasons: map[string]uint64{}}
}

func (c *Counters) setOutcomes(counts *[outcomes]uint64) {
	for o, n := range counts {
		c.Outcomes[outcomeNames[o]] = n
	}
}

func (q *Query) name() string {
	if q.overflow {
		return ""
	}
	return FormatFingerprint(q.fingerprint)
}

func (q *Query) snapshot() QuerySnapshot {
	s := QuerySnapshot{Fingerprint: q.name(), Statement: q.display, Counters: newCounters()}
	if d := q.description.Load(); d != nil {
		s.Tables, s.Rule = d.tables, d.rule
	}
	var counts [outcomes]uint64
	q.addTo(&s.Counters, &counts)
	s.setOutcomes(&counts)
	return s
}

func (q *Query) addTo(c *Counters, counts *[outcomes]uint64) {
	for o := range counts {
		counts[o] += q.counts[o].Load()
	}
	q.causes.addTo(c.Causes)
	q.reasons.addTo(c.Reasons)
	c.ServedBytes += q.servedBytes.Load()
	c.Saved += time.Duration(q.saved.Load())
	c.Fetches += q.fetches.Load()
	c.FetchedBytes += q.fetchedBytes.Load()
	c.Cost += time.Duration(q.cost.Load())
	c.Shadow.Matches += q.matches.Load()
	c.Shadow.Mismatches += q.mismatches.Load()
	c.Shadow.Saved += time.Duration(q.shadowSaved.Load())
	c.Shadow.FeedHits += q.matchesWithFeed.Load()
	c.Shadow.FeedSaved += time.Duration(q.shadowSavedByFeed.Load())
}
