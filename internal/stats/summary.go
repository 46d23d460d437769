package stats

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"time"
)

const summaryQueries = 5

// Summarize logs what happened in each interval that had statements, until ctx ends.
func (r *Registry) Summarize(ctx context.Context, log *slog.Logger, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	s := summary{counts: map[*Query][outcomes]uint64{}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if attrs := s.advance(r); attrs != nil {
				log.LogAttrs(ctx, slog.LevelInfo, "summary", attrs...)
			}
		}
	}
}

// summary holds the counters as they were last logged.
type summary struct {
	counts map[*Query][outcomes]uint64
	totals Counters
}

type busyQuery struct {
	Fingerprint string `json:"fingerprint"`
	Calls       uint64 `json:"calls"`
	Served      uint64 `json:"served"`
	Statement   string `json:"statement"`
}

// advance describes what changed since its last call, or returns nil if nothing did.
func (s *summary) advance(r *Registry) []slog.Attr {
	var busiest []busyQuery
	interval := Outcomes{}
	for q := range r.all() {
		counts := s.counts[q]
		busy := busyQuery{Statement: q.display}
		for o := range outcomes {
			n := q.counts[o].Load() - counts[o]
			counts[o] += n
			interval[o.String()] += n
			busy.Calls += n
			if o < Miss {
				busy.Served += n
			}
		}
		if busy.Calls > 0 {
			s.counts[q] = counts
			busy.Fingerprint = q.name()
			busiest = append(busiest, busy)
		}
	}
	if busiest == nil {
		return nil
	}
	slices.SortStableFunc(busiest, func(a, b busyQuery) int { return cmp.Compare(b.Calls, a.Calls) })

	before := s.totals
	s.totals = r.Totals()
	var attrs []slog.Attr
	for o := range outcomes {
		attrs = append(attrs, slog.Uint64(o.String(), interval.Of(o)))
	}
	attrs = append(attrs,
		slog.Float64("hit_ratio", math.Round(interval.HitRatio()*1000)/1000),
		slog.Duration("saved", s.totals.Saved-before.Saved))
	if now, then := s.totals.Shadow, before.Shadow; now != then {
		attrs = append(attrs, slog.Group("shadow",
			"matches", now.Matches-then.Matches, "mismatches", now.Mismatches-then.Mismatches,
			"saved", now.Saved-then.Saved, "feed_hits", now.FeedHits-then.FeedHits))
	}
	return append(attrs, slog.Any("top", busiest[:min(len(busiest), summaryQueries)]))
}
