package stats

import "time"

// Health is the proxy's account of its present state.
type Health struct {
	// Mode is "on", "shadow" or "off".
	Mode       string `json:"mode"`
	Draining   bool   `json:"draining"`
	UpstreamUp bool   `json:"upstream_up"`
	// ServesStale is set if some rule lets entries be served during an outage.
	ServesStale bool `json:"serves_stale"`
	// Breaker is "closed", "half-open" or "open".
	Breaker   string           `json:"breaker"`
	Clients   int              `json:"clients"`
	Cache     CacheHealth      `json:"cache"`
	Databases []DatabaseHealth `json:"databases,omitempty"`
	Pools     []PoolHealth     `json:"pools,omitempty"`
	// Fleet is nil on a single node.
	Fleet *FleetHealth `json:"fleet,omitempty"`
}

// CacheHealth is how full the store is.
type CacheHealth struct {
	Entries  int64 `json:"entries"`
	Bytes    int64 `json:"bytes"`
	Capacity int64 `json:"capacity"`
}

// DatabaseHealth describes one database that clients use.
type DatabaseHealth struct {
	Name string `json:"name"`
	// Bypass says why nothing of this database is cached, if so.
	Bypass  string         `json:"bypass,omitempty"`
	Feed    FeedHealth     `json:"feed"`
	Filters []FilterHealth `json:"filters,omitempty"`
}

// FeedHealth describes one database's change feed.
type FeedHealth struct {
	State       string        `json:"state"`
	Reason      string        `json:"reason,omitempty"`
	Remedy      string        `json:"remedy,omitempty"`
	Lag         time.Duration `json:"lag_ns"`
	RetainedWAL int64         `json:"retained_wal_bytes"`
}

// FilterHealth describes one filter of absent keys.
type FilterHealth struct {
	Table  string `json:"table"`
	Column string `json:"column"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	Keys   uint64 `json:"keys"`
	Bytes  uint64 `json:"bytes"`
}

// PoolHealth describes the server connections of one role in one database.
type PoolHealth struct {
	User     string `json:"user"`
	Database string `json:"database"`
	Open     int    `json:"open"`
	Idle     int    `json:"idle"`
	Waiting  int    `json:"waiting"`
	Pinned   int    `json:"pinned"`
}

// FleetHealth describes this node's standing in its fleet.
type FleetHealth struct {
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	Nodes  int    `json:"nodes"`
}

// Purge selects entries to drop. The zero value selects all.
type Purge struct {
	Database, Table string
	Fingerprint     uint64
	HasFingerprint  bool
}
