package admin

import (
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pgmemo/pgmemo/internal/stats"
)

// maxLabelled bounds the databases that get series of their own. The API lists them all.
const maxLabelled = 100

func (s *Server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector{s})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// collector reads the counters when scraped. It describes nothing in advance, since which
// series exist depends on the configuration. No label holds a fingerprint or a role.
type collector struct{ *Server }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	m := series(ch)
	m.add("build_info", "Always 1.", 1, "version", c.o.Version)
	m.counters(c.o.Stats.Totals())
	m.health(c.o.Proxy.Health())
}

type series chan<- prometheus.Metric

// add sends a counter if the name ends in _total, and otherwise a gauge. labels alternates names and values.
func (m series) add(name, help string, value float64, labels ...string) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, strings.ToValidUTF8(pair[1], "\uFFFD"))
	}
	m <- prometheus.MustNewConstMetric(prometheus.NewDesc("pgmemo_"+name, help, names, nil), kind, value, values...)
}

func (m series) counters(t stats.Counters) {
	for outcome, n := range t.Outcomes {
		m.add("statements_total", "Statements by outcome.", float64(n), "outcome", outcome)
	}
	for cause, n := range t.Causes {
		m.add("misses_total", "Cacheable reads sent to Postgres, by cause.", float64(n), "cause", cause)
	}
	for reason, n := range t.Reasons {
		m.add("bypasses_total", "Reads that could not be cached, by reason.", float64(n), "reason", reason)
	}
	m.add("served_bytes_total", "Bytes of results served without Postgres.", float64(t.ServedBytes))
	m.add("saved_seconds_total", "Time that the served reads took when Postgres last ran them.", t.Saved.Seconds())
	m.add("fetches_total", "Timed reads from Postgres.", float64(t.Fetches))
	m.add("fetched_bytes_total", "Bytes of timed reads from Postgres.", float64(t.FetchedBytes))
	m.add("fetch_seconds_total", "Duration of timed reads from Postgres.", t.Cost.Seconds())

	const shadowHelp = "Reads that would have hit outside shadow mode: match, mismatch, or needs_feed if only with the change feed."
	m.add("shadow_hits_total", shadowHelp, float64(t.Shadow.Matches), "result", "match")
	m.add("shadow_hits_total", shadowHelp, float64(t.Shadow.Mismatches), "result", "mismatch")
	m.add("shadow_hits_total", shadowHelp, float64(t.Shadow.FeedHits), "result", "needs_feed")
	m.add("shadow_saved_seconds_total", "Time that would have been saved outside shadow mode.", t.Shadow.Saved.Seconds())
}

func (m series) health(h stats.Health) {
	m.add("mode", "1 for the mode in force.", 1, "mode", h.Mode)
	m.add("draining", "1 while shutting down.", truth(h.Draining))
	m.add("upstream_up", "1 while Postgres is reachable.", truth(h.UpstreamUp))
	m.add("breaker_open", "1 while the circuit breaker refuses to dial Postgres.", truth(h.Breaker == "open"))
	m.add("clients", "Connected clients.", float64(h.Clients))
	m.add("cache_entries", "Stored results.", float64(h.Cache.Entries))
	m.add("cache_bytes", "Size of the stored results.", float64(h.Cache.Bytes))
	m.add("cache_capacity_bytes", "The configured cache.size.", float64(h.Cache.Capacity))
	for _, d := range h.Databases[:min(len(h.Databases), maxLabelled)] {
		m.database(d)
	}

	var pools stats.PoolHealth
	for _, p := range h.Pools {
		pools.Open += p.Open
		pools.Idle += p.Idle
		pools.Pinned += p.Pinned
		pools.Waiting += p.Waiting
	}
	m.add("pool_open_connections", "Pooled server connections.", float64(pools.Open))
	m.add("pool_idle_connections", "Pooled server connections that no client holds.", float64(pools.Idle))
	m.add("pool_pinned_connections", "Pooled server connections tied to one client.", float64(pools.Pinned))
	m.add("pool_waiting_clients", "Clients waiting for a server connection.", float64(pools.Waiting))

	if h.Fleet != nil {
		m.add("fleet_state", "1 for this node's state in the fleet.", 1, "state", h.Fleet.State)
		m.add("fleet_nodes", "Nodes in the fleet.", float64(h.Fleet.Nodes))
	}
}

func (m series) database(d stats.DatabaseHealth) {
	m.add("database_bypassed", "1 while nothing of the database can be cached.", truth(d.Bypass != ""), "database", d.Name)
	m.add("feed_state", "1 for the change feed's state.", 1, "database", d.Name, "state", d.Feed.State)
	m.add("feed_lag_seconds", "How far the change feed is behind.", d.Feed.Lag.Seconds(), "database", d.Name)
	m.add("feed_retained_wal_bytes", "WAL that the feed's slot keeps on the server.", float64(d.Feed.RetainedWAL), "database", d.Name)
	for _, f := range d.Filters {
		m.add("filter_state", "1 for the key filter's state.", 1, "database", d.Name, "table", f.Table, "column", f.Column, "state", f.State)
		m.add("filter_keys", "Keys in the filter.", float64(f.Keys), "database", d.Name, "table", f.Table, "column", f.Column)
		m.add("filter_bytes", "Size of the filter.", float64(f.Bytes), "database", d.Name, "table", f.Table, "column", f.Column)
	}
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
