// Package rules decides which [[rule]] of the configuration applies to a read, and what follows from it.
package rules

import (
	"cmp"
	"time"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// How long an entry without a TTL lives, with and without the change feed vouching for it.
const (
	VouchedLife   = 10 * time.Minute
	UnvouchedLife = time.Second
)

// The reasons for a bypass that the user asked for.
const (
	ReasonRule = "rule"
	ReasonHint = "hint"
)

// Policy is how one shape is cached for one user in one database.
type Policy struct {
	// Rule names the rule that applies, and is empty if none does.
	Rule    string
	NoCache bool
	// TTL and EmptyTTL are 0 if neither the rule nor [cache] sets them.
	TTL, EmptyTTL time.Duration
	// RefreshAhead is nil unless the rule sets it.
	RefreshAhead                    *bool
	StaleWhileRefresh, StaleIfError time.Duration
	// KeepOnWrite is set by invalidate = false.
	KeepOnWrite bool
	AllowClock  bool
}

// Bypass returns why a read cannot be cached in any session, or "".
func (p *Policy) Bypass(plan *analysis.Plan, hint query.Hint) string {
	switch {
	case plan.Clock && !p.AllowClock:
		return stats.ReasonClock
	case plan.Bypass != "" && !plan.Clock:
		return plan.Bypass
	case p.NoCache:
		return ReasonRule
	case hint.Off:
		return ReasonHint
	}
	return ""
}

// Life returns how long an answer may be served after its query was sent, and whether no
// rule may stretch that. hint is the statement's own TTL, or 0.
func (p *Policy) Life(plan *analysis.Plan, hint time.Duration, empty, vouched bool) (ttl time.Duration, firm bool) {
	configured, fallback := p.TTL, UnvouchedLife
	if empty {
		configured = p.EmptyTTL
	}
	if vouched && !p.AllowClock {
		fallback = VouchedLife
	}
	ttl = cmp.Or(hint, configured, fallback)
	// The tables that policies read hold rights, which nothing relaxes.
	if !vouched && plan.HasPolicyTables() {
		return min(ttl, UnvouchedLife), true
	}
	return ttl, false
}
