// Package config reads and checks pgmemo's settings. docs/configuration.md describes each key.
package config

import (
	"log/slog"
	"math"
	"regexp"
	"time"
)

// Mode says what pgmemo does with cacheable reads.
type Mode string

// The values of mode.
const (
	ModeOn     Mode = "on"
	ModeShadow Mode = "shadow"
	ModeOff    Mode = "off"
)

// FeedMode says whether the change feed is used.
type FeedMode string

// The values of feed.mode.
const (
	FeedAuto FeedMode = "auto"
	FeedOn   FeedMode = "on"
	FeedOff  FeedMode = "off"
)

// PoolMode says how long a client keeps an upstream connection.
type PoolMode string

// The values of pool.mode.
const (
	PoolSession     PoolMode = "session"
	PoolTransaction PoolMode = "transaction"
)

// The values of log.format. Empty means text on a terminal and JSON elsewhere.
const (
	LogJSON = "json"
	LogText = "text"
)

// AdminOff is the value of admin.listen that turns the admin listener off.
const AdminOff = "off"

// Forever is stale_while_refresh = "forever". It leaves room to add a clock reading and a TTL without overflow.
const Forever time.Duration = math.MaxInt64 / 4

// Config is a checked set of settings. Sizes are in bytes. Treat it as immutable once it is in use.
type Config struct {
	Upstream      string
	Listen        string
	UnixSocketDir string
	Mode          Mode
	Cache         Cache
	Rules         []Rule
	Filters       []Filter
	Feed          Feed
	Pool          Pool
	Fleet         Fleet
	TLS           TLS
	Auth          Auth
	Limits        Limits
	Protect       Protect
	Admin         Admin
	Log           Log
}

// Cache is [cache]. TTL and EmptyTTL are 0 when unset.
type Cache struct {
	Size, MaxResult int64
	TTL, EmptyTTL   time.Duration
	Jitter          float64
	AllowFunctions  []string
}

// Rule is one [[rule]].
type Rule struct {
	// Name is empty if the file gives none.
	Name string

	Tables         []string
	Query          string
	Fingerprint    uint64
	HasFingerprint bool
	// Pattern is matched against a statement's value-free text.
	Pattern        *regexp.Regexp
	User, Database string

	// TTL and EmptyTTL are 0 when unset.
	TTL, EmptyTTL time.Duration
	NoCache       bool
	// RefreshAhead is nil when unset.
	RefreshAhead                    *bool
	StaleWhileRefresh, StaleIfError time.Duration
	// KeepOnWrite is invalidate = false.
	KeepOnWrite bool
	AllowClock  bool

	// Line is where the rule starts in its file.
	Line int
}

// Filter is one [[filter]]. An empty Database means every database.
type Filter struct {
	Table, Column, Database string
}

// Feed is [feed].
type Feed struct {
	Mode           FeedMode
	Databases      []string
	MaxRetainedWAL int64
}

// Pool is [pool].
type Pool struct {
	Mode                     PoolMode
	Size                     int
	WaitTimeout, IdleTimeout time.Duration
}

// Fleet is [fleet]. Without Redis, the node stands alone.
type Fleet struct {
	Redis        string
	Name         string
	ShareResults bool
	Lease        time.Duration
}

// TLS is [tls], for connections from clients.
type TLS struct {
	Cert, Key string
	Require   bool
}

// Auth is [auth].
type Auth struct {
	AllowTrust bool
}

// Limits is [limits].
type Limits struct {
	Clients        int
	LoginTimeout   time.Duration
	MessageSize    int64
	Waiters        int
	FillBytes      int64
	StatementBytes int64
	MemoBytes      int64
	DrainTimeout   time.Duration
}

// Protect is [protect].
type Protect struct {
	MaxMisses, Queue int
	// QueueTimeout is how long a queued miss waits before it fails. If 0, it goes upstream after a second.
	QueueTimeout    time.Duration
	BreakerFailures int
	BreakerCooldown time.Duration
}

// Admin is [admin].
type Admin struct {
	Listen, Token string
	Pprof         bool
}

// Log is [log].
type Log struct {
	Level  slog.Level
	Format string
	// SummaryInterval is 0 if no summaries are wanted.
	SummaryInterval time.Duration
}

// Default returns the settings of an empty file.
func Default() *Config {
	return &Config{
		Listen: "127.0.0.1:7432",
		Mode:   ModeOn,
		Cache:  Cache{Size: 256 * megabyte, MaxResult: megabyte, Jitter: 0.1},
		Feed:   Feed{Mode: FeedAuto, MaxRetainedWAL: gigabyte},
		Pool:   Pool{Mode: PoolSession, Size: 20, WaitTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute},
		Fleet:  Fleet{ShareResults: true, Lease: 2 * time.Second},
		Limits: Limits{
			Clients:        20000,
			LoginTimeout:   time.Minute,
			MessageSize:    gigabyte,
			Waiters:        10000,
			FillBytes:      64 * megabyte,
			StatementBytes: 64 * megabyte,
			MemoBytes:      32 * megabyte,
			DrainTimeout:   30 * time.Second,
		},
		Protect: Protect{MaxMisses: 64, Queue: 10000, BreakerFailures: 5, BreakerCooldown: time.Second},
		Admin:   Admin{Listen: "127.0.0.1:7433"},
		Log:     Log{Level: slog.LevelInfo, SummaryInterval: time.Minute},
	}
}
