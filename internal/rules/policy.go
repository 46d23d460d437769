// Package rules decides which [[rule]] of the configuration applies to a read.
package rules

import "time"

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
