package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/stats"
)

func TestSuggestions(t *testing.T) {
	for _, c := range []struct {
		name, cause  string
		times, hits  int
		cost, ttl    time.Duration
		feed         string
		rule, giveUp string
	}{
		{name: "clock", cause: stats.ReasonClock, times: 10, rule: "allow_clock = true", giveUp: "up to 5s old"},
		{name: "too few to tell", cause: stats.ReasonClock, times: 9},
		{name: "expiring without the feed", cause: stats.CauseExpired, times: 10, feed: "absent", rule: `ttl = "30s"`, giveUp: "Turning the feed on"},
		{name: "expiring by its rule", cause: stats.CauseExpired, times: 10, ttl: time.Minute, feed: "streaming", rule: `ttl = "5m"`, giveUp: "up to 5m"},
		{name: "long-lived by the feed", cause: stats.CauseExpired, times: 10, feed: "streaming"},
		{name: "long-lived by its rule", cause: stats.CauseExpired, times: 10, ttl: time.Hour, feed: "absent"},
		{name: "mostly hitting", cause: stats.CauseExpired, times: 10, hits: 100, feed: "absent"},
		{name: "costly and evicted", cause: stats.CauseWrite, times: 10, cost: time.Second, rule: "invalidate = false", giveUp: "even the reader's own"},
		{name: "cheap and evicted", cause: stats.CauseWrite, times: 1000, cost: time.Millisecond},
		{name: "cold", cause: stats.CauseCold, times: 1000, cost: time.Second},
	} {
		t.Run(c.name, func(t *testing.T) {
			registry := stats.New()
			q := registry.Query(0xab, "SELECT")
			repeat(c.hits, func() { q.Served(stats.Hit, 1, c.cost) })
			repeat(c.times, func() {
				if q.Fetched(1, c.cost); c.cause == stats.ReasonClock {
					q.Bypassed(c.cause)
				} else {
					q.Missed(c.cause)
				}
			})
			health := stats.Health{Databases: []stats.DatabaseHealth{{Feed: stats.FeedHealth{State: c.feed}}}}
			got := suggest(registry.Queries(), health, func(string) time.Duration { return c.ttl })
			if c.rule == "" {
				if len(got) > 0 {
					t.Fatalf("suggested %+v", got)
				}
				return
			}
			if len(got) != 1 || !strings.Contains(got[0].Rule, c.rule) || !strings.Contains(got[0].GivesUp, c.giveUp) {
				t.Fatalf("suggested %+v", got)
			}
			if cfg, err := config.Parse("pasted", []byte(got[0].Rule)); err != nil || cfg.Rules[0].Fingerprint != 0xab {
				t.Errorf("pasting the rule: %v", err)
			}
		})
	}
}
