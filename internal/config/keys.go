package config

import (
	"log/slog"
	"math"
	"reflect"
	"time"
)

// key ties a name in the file to a field.
type key struct {
	name string
	setting
	reloads bool
}

const (
	onReload  = true
	onRestart = false

	// maxClients leaves a source port for each client's upstream connection.
	maxClients = 60000
	maxCount   = math.MaxInt32
)

// keys lists every key outside [[rule]] and [[filter]], bound to the fields of c.
func (c *Config) keys() []key {
	levels := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
	return []key{
		{"upstream", text(&c.Upstream), onRestart},
		{"listen", address(&c.Listen), onRestart},
		{"unix_socket_dir", text(&c.UnixSocketDir), onRestart},
		{"mode", oneOf(&c.Mode, ModeOn, ModeShadow, ModeOff), onReload},

		{"cache.size", size(&c.Cache.Size, megabyte, maxSize), onRestart},
		{"cache.max_result", size(&c.Cache.MaxResult, 1, gigabyte), onReload},
		{"cache.ttl", lifetime(&c.Cache.TTL), onReload},
		{"cache.empty_ttl", lifetime(&c.Cache.EmptyTTL), onReload},
		{"cache.jitter", fraction(&c.Cache.Jitter), onReload},
		{"cache.allow_functions", names(&c.Cache.AllowFunctions), onReload},

		{"feed.mode", oneOf(&c.Feed.Mode, FeedAuto, FeedOn, FeedOff), onRestart},
		{"feed.databases", names(&c.Feed.Databases), onRestart},
		{"feed.max_retained_wal", size(&c.Feed.MaxRetainedWAL, megabyte, maxSize), onRestart},

		{"pool.mode", oneOf(&c.Pool.Mode, PoolSession, PoolTransaction), onRestart},
		{"pool.size", count(&c.Pool.Size, 1, maxClients), onRestart},
		{"pool.wait_timeout", duration(&c.Pool.WaitTimeout, time.Millisecond, maxDuration), onRestart},
		{"pool.idle_timeout", duration(&c.Pool.IdleTimeout, time.Millisecond, maxDuration), onRestart},

		{"fleet.redis", text(&c.Fleet.Redis), onRestart},
		{"fleet.name", text(&c.Fleet.Name), onRestart},
		{"fleet.share_results", boolean(&c.Fleet.ShareResults), onRestart},
		{"fleet.lease", duration(&c.Fleet.Lease, 100*time.Millisecond, time.Minute), onRestart},

		{"tls.cert", text(&c.TLS.Cert), onReload},
		{"tls.key", text(&c.TLS.Key), onReload},
		{"tls.require", boolean(&c.TLS.Require), onReload},
		{"auth.allow_trust", boolean(&c.Auth.AllowTrust), onReload},

		{"limits.clients", count(&c.Limits.Clients, 1, maxClients), onReload},
		{"limits.login_timeout", duration(&c.Limits.LoginTimeout, time.Millisecond, maxDuration), onReload},
		{"limits.message_size", size(&c.Limits.MessageSize, kilobyte, gigabyte), onRestart},
		{"limits.waiters", count(&c.Limits.Waiters, 1, maxCount), onRestart},
		{"limits.fill_bytes", size(&c.Limits.FillBytes, kilobyte, maxSize), onRestart},
		{"limits.statement_bytes", size(&c.Limits.StatementBytes, kilobyte, maxSize), onRestart},
		{"limits.memo_bytes", size(&c.Limits.MemoBytes, megabyte, maxSize), onRestart},
		{"limits.drain_timeout", duration(&c.Limits.DrainTimeout, 0, maxDuration), onReload},

		{"protect.max_misses", count(&c.Protect.MaxMisses, 1, maxCount), onRestart},
		{"protect.queue", count(&c.Protect.Queue, 0, maxCount), onRestart},
		{"protect.queue_timeout", duration(&c.Protect.QueueTimeout, 0, maxDuration), onRestart},
		{"protect.breaker_failures", count(&c.Protect.BreakerFailures, 1, maxCount), onRestart},
		{"protect.breaker_cooldown", duration(&c.Protect.BreakerCooldown, time.Millisecond, maxDuration), onRestart},

		{"admin.listen", address(&c.Admin.Listen, AdminOff), onRestart},
		{"admin.token", text(&c.Admin.Token), onRestart},
		{"admin.pprof", boolean(&c.Admin.Pprof), onRestart},

		{"log.level", named(&c.Log.Level, levels), onReload},
		{"log.format", oneOf(&c.Log.Format, LogJSON, LogText), onRestart},
		{"log.summary_interval", duration(&c.Log.SummaryInterval, 0, maxDuration), onRestart},
	}
}

func (r *Rule) keys() []key {
	return []key{
		{name: "name", setting: text(&r.Name)},
		{name: "tables", setting: filled(names(&r.Tables))},
		{name: "query", setting: filled(text(&r.Query))},
		{name: "fingerprint", setting: fingerprint(&r.Fingerprint, &r.HasFingerprint)},
		{name: "pattern", setting: filled(pattern(&r.Pattern))},
		{name: "user", setting: filled(text(&r.User))},
		{name: "database", setting: filled(text(&r.Database))},
		{name: "ttl", setting: lifetime(&r.TTL)},
		{name: "empty_ttl", setting: lifetime(&r.EmptyTTL)},
		{name: "cache", setting: negated(&r.NoCache)},
		{name: "refresh_ahead", setting: optional(&r.RefreshAhead)},
		{name: "stale_while_refresh", setting: durationOrForever(&r.StaleWhileRefresh)},
		{name: "stale_if_error", setting: duration(&r.StaleIfError, 0, maxDuration)},
		{name: "invalidate", setting: negated(&r.KeepOnWrite)},
		{name: "allow_clock", setting: boolean(&r.AllowClock)},
	}
}

func (f *Filter) keys() []key {
	return []key{
		{name: "table", setting: text(&f.Table)},
		{name: "column", setting: text(&f.Column)},
		{name: "database", setting: filled(text(&f.Database))},
	}
}

// Reloaded returns c with the reloadable settings of next, and names the other keys in which the two differ.
func (c *Config) Reloaded(next *Config) (merged *Config, needRestart []string) {
	merged = new(*c)
	merged.Rules = next.Rules
	wanted := next.keys()
	for i, k := range merged.keys() {
		have, want := reflect.ValueOf(k.field).Elem(), reflect.ValueOf(wanted[i].field).Elem()
		if k.reloads {
			have.Set(want)
		} else if !reflect.DeepEqual(have.Interface(), want.Interface()) {
			needRestart = append(needRestart, k.name)
		}
	}
	if !reflect.DeepEqual(c.Filters, next.Filters) {
		needRestart = append(needRestart, "filter")
	}
	return merged, needRestart
}
