package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	maxSuggestions = 10
	// A cause earns a suggestion once it has sent this many reads, and a fifth of all, to Postgres.
	minAffected = 10
	// Ignoring writes breaks read-your-writes, which only a costly read is worth.
	costlyRead = 5 * time.Millisecond
)

// Suggestion is a rule that would turn some of a query's trips to Postgres into hits.
type Suggestion struct {
	Fingerprint string `json:"fingerprint"`
	Statement   string `json:"statement"`
	Problem     string `json:"problem"`
	// Rule is TOML to paste into the configuration.
	Rule string `json:"rule"`
	// Before names the rule that applies now, which the new one must precede.
	Before  string `json:"before,omitempty"`
	GivesUp string `json:"gives_up"`
	// Affected counts the reads that had the problem, and Cost estimates their time in Postgres.
	Affected uint64        `json:"affected"`
	Cost     time.Duration `json:"cost_ns"`
}

// suggest returns the suggestions that would save most, best first.
func suggest(queries []stats.QuerySnapshot, h stats.Health, ttl func(rule string) time.Duration) []Suggestion {
	unfed := slices.ContainsFunc(h.Databases, func(d stats.DatabaseHealth) bool { return d.Feed.State != "streaming" })
	suggestions := []Suggestion{}
	for i := range queries {
		if q := &queries[i]; q.Fingerprint != "" {
			if s, ok := suggestFor(q, ttl(q.Rule), unfed); ok {
				suggestions = append(suggestions, s)
			}
		}
	}
	slices.SortStableFunc(suggestions, func(a, b Suggestion) int {
		return cmp.Or(cmp.Compare(b.Cost, a.Cost), cmp.Compare(b.Affected, a.Affected))
	})
	return suggestions[:min(len(suggestions), maxSuggestions)]
}

func suggestFor(q *stats.QuerySnapshot, ttl time.Duration, unfed bool) (Suggestion, bool) {
	clock, expired, written := q.Reasons[stats.ReasonClock], q.Causes[stats.CauseExpired], q.Causes[stats.CauseWrite]
	meanCost := q.Cost / time.Duration(max(q.Fetches, 1))
	s := Suggestion{Fingerprint: q.Fingerprint, Statement: q.Statement, Before: q.Rule, Affected: max(clock, expired, written)}
	if s.Affected < minAffected || s.Affected*5 < q.Outcomes.Reads() {
		return s, false
	}
	s.Cost = meanCost * time.Duration(s.Affected)

	var settings string
	switch longer := longerTTL(ttl); {
	case s.Affected == clock:
		s.Problem = "It reads the clock, so it is never cached."
		settings = "allow_clock = true\nttl = \"5s\""
		s.GivesUp = "The time that it sees, and any write around pgmemo, may be up to 5s old. Writes through pgmemo still show at once."
	case s.Affected == written && meanCost >= costlyRead:
		s.Problem = "It is costly, and writes keep evicting it."
		settings = "invalidate = false\nttl = \"10s\""
		s.GivesUp = "Every write, even the reader's own, may go unseen for up to 10s. DDL and changed rights still evict it."
	case s.Affected == expired && longer != "" && (unfed || ttl > 0):
		s.Problem = "It keeps expiring before it is read again."
		settings = fmt.Sprintf("ttl = %q", longer)
		s.GivesUp = "Wherever the change feed is absent, a write around pgmemo may go unseen for up to " + longer + ". Writes through pgmemo still show at once."
		if ttl == 0 {
			s.GivesUp += " Turning the feed on gives longer lives and gives up nothing."
		}
	default:
		return s, false
	}
	s.Rule = fmt.Sprintf("[[rule]]\nfingerprint = %q\n%s\n", q.Fingerprint, settings)
	return s, true
}

// longerTTL returns the next step up from ttl, or "" if it is long already.
func longerTTL(ttl time.Duration) string {
	switch {
	case ttl <= 10*time.Second:
		return "30s"
	case ttl <= 2*time.Minute:
		return "5m"
	}
	return ""
}
