package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pgmemo/pgmemo/internal/stats"
)

type fakeProxy struct {
	mu     sync.Mutex
	health stats.Health
	purges []stats.Purge
}

func (p *fakeProxy) Health() stats.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.health
}

func (p *fakeProxy) set(h stats.Health) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.health = h
}

func (p *fakeProxy) Purge(_ context.Context, purge stats.Purge) error {
	if purge.Table == "missing" {
		return errors.New("no such table")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.purges = append(p.purges, purge)
	return nil
}

func (p *fakeProxy) purged() []stats.Purge {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.purges)
}

type fixture struct {
	*Server
	proxy *fakeProxy
	stats *stats.Registry
}

func start(t *testing.T, o Options) fixture {
	t.Helper()
	f := fixture{proxy: &fakeProxy{health: stats.Health{Mode: "on", UpstreamUp: true}}, stats: stats.New()}
	o.Addr, o.Version, o.Proxy, o.Stats, o.Log = "127.0.0.1:0", "test", f.proxy, f.stats, slog.New(slog.DiscardHandler)
	o.TTL = func(string) time.Duration { return 0 }
	var err error
	if f.Server, err = Listen(o); err != nil {
		t.Fatal(err)
	}
	f.Start()
	t.Cleanup(f.Close)
	return f
}

// do sends a request such as "GET /metrics". headers alternates names and values.
func (f fixture) do(t *testing.T, request, body string, headers ...string) (int, string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequest(method, "http://"+f.Addr().String()+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	r.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host = r.Header.Get("Host")
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func repeat(n int, f func()) {
	for range n {
		f()
	}
}

var privateRequests = []string{
	"GET /metrics", "GET /api/stats", "GET /api/health", "GET /api/history", "GET /api/queries",
	"GET /api/suggestions", "POST /api/purge", "GET /debug/pprof/",
}

func TestOtherSitesCanNeitherReadNorPurge(t *testing.T) {
	f := start(t, Options{Pprof: true})
	for _, headers := range [][]string{
		{"Sec-Fetch-Site", "cross-site"},
		{"Sec-Fetch-Site", "same-site"},
		{"Origin", "http://other.example"},
		{"Origin", "null"},
		{"Host", "rebound.example:7433", "Sec-Fetch-Site", "same-origin"},
		{"Host", "127.0.0.1.rebound.example"},
	} {
		for _, request := range privateRequests {
			if status, _ := f.do(t, request, "{}", headers...); status != http.StatusForbidden {
				t.Errorf("%s with %v: %d", request, headers, status)
			}
		}
	}
	if status, _ := f.do(t, "POST /api/purge", "{}", "Content-Type", "text/plain"); status != http.StatusUnsupportedMediaType {
		t.Errorf("a form's purge: %d", status)
	}
	if purges := f.proxy.purged(); len(purges) > 0 {
		t.Errorf("purged %v", purges)
	}
	for _, headers := range [][]string{
		nil, {"Host", "localhost:1"}, {"Host", "[::1]:7433"}, {"Sec-Fetch-Site", "same-origin"}, {"Origin", "http://" + f.Addr().String()},
	} {
		for _, request := range privateRequests {
			if status, body := f.do(t, request, "{}", headers...); status != http.StatusOK {
				t.Errorf("%s with %v: %d %s", request, headers, status, body)
			}
		}
	}
}

func TestTokenGuardsEverythingButProbesAndTheEmptyPage(t *testing.T) {
	f := start(t, Options{Token: "sesame", Pprof: true})
	for _, request := range privateRequests {
		for authorization, want := range map[string]int{"": 401, "Bearer ": 401, "Bearer sesam": 401, "Basic sesame": 401, "Bearer sesame": 200} {
			if status, _ := f.do(t, request, "{}", "Authorization", authorization, "Host", "pgmemo.internal"); status != want {
				t.Errorf("%s with %q: %d", request, authorization, status)
			}
		}
	}
	for _, request := range []string{"GET /", "GET /page/status.js", "GET /healthz", "GET /readyz"} {
		if status, _ := f.do(t, request, ""); status != http.StatusOK {
			t.Errorf("%s: %d", request, status)
		}
	}
}

func TestOffLoopbackNeedsAToken(t *testing.T) {
	for addr, needs := range map[string]bool{":7433": true, "0.0.0.0:7433": true, "[::]:7433": true, "192.0.2.1:7433": true, "localhost:7433": false, "[::1]:7433": false} {
		if _, err := CheckAddr(addr, ""); errors.Is(err, ErrNeedsToken) != needs {
			t.Errorf("%s without a token: %v", addr, err)
		}
		if _, err := CheckAddr(addr, "sesame"); err != nil {
			t.Errorf("%s with a token: %v", addr, err)
		}
	}
}

func TestPprofIsOffByDefault(t *testing.T) {
	if status, _ := start(t, Options{}).do(t, "GET /debug/pprof/", ""); status != http.StatusNotFound {
		t.Errorf("status %d", status)
	}
}

func TestReadiness(t *testing.T) {
	f := start(t, Options{})
	for _, c := range []struct {
		health stats.Health
		want   int
	}{
		{stats.Health{UpstreamUp: true}, 200},
		{stats.Health{}, 503},
		{stats.Health{ServesStale: true}, 200},
		{stats.Health{UpstreamUp: true, ServesStale: true, Draining: true}, 503},
	} {
		f.proxy.set(c.health)
		ready, _ := f.do(t, "GET /readyz", "")
		alive, _ := f.do(t, "GET /healthz", "")
		if ready != c.want || alive != 200 {
			t.Errorf("%+v: readyz %d, healthz %d", c.health, ready, alive)
		}
	}
}

func TestPurge(t *testing.T) {
	f := start(t, Options{})
	for _, body := range []string{``, `{"tabel":"t"}`, `{"fingerprint":"xyz"}`, `{"fingerprint":"ab"}`, `{"table":"t","fingerprint":"00000000000000ab"}`} {
		if status, _ := f.do(t, "POST /api/purge", body); status != http.StatusBadRequest {
			t.Errorf("%q: %d", body, status)
		}
	}
	client := Client{Addr: f.Addr().String()}
	if err := client.Purge(t.Context(), PurgeRequest{Table: "missing"}); err == nil || err.Error() != "no such table" {
		t.Errorf("missing table: %v", err)
	}
	for _, request := range []PurgeRequest{{}, {Database: "d", Table: "t"}, {Fingerprint: "00000000000000AB"}} {
		if err := client.Purge(t.Context(), request); err != nil {
			t.Fatal(err)
		}
	}
	want := []stats.Purge{{}, {Database: "d", Table: "t"}, {Fingerprint: 0xab, HasFingerprint: true}}
	if got := f.proxy.purged(); !slices.Equal(got, want) {
		t.Errorf("purged %+v", got)
	}
}

func TestQueriesAreSortedSearchedAndExplained(t *testing.T) {
	f := start(t, Options{})
	hot, cold := f.stats.Query(1, "SELECT hot"), f.stats.Query(2, "SELECT cold")
	repeat(9, func() { hot.Served(stats.Hit, 1, time.Millisecond) })
	cold.Missed(stats.CauseCold)
	repeat(2, func() { cold.Bypassed("hint") })
	client := Client{Addr: f.Addr().String()}
	for params, want := range map[string]string{
		"":                        "SELECT hot: |SELECT cold: bypass: hint ×2, cold ×1|",
		"order=asc&limit=1":       "SELECT cold: bypass: hint ×2, cold ×1|",
		"sort=misses&limit=1":     "SELECT cold: bypass: hint ×2, cold ×1|",
		"search=HOT":              "SELECT hot: |",
		"search=0000000000000001": "SELECT hot: |",
	} {
		var queries []Query
		if err := client.Get(t.Context(), "/api/queries?"+params, &queries); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, q := range queries {
			got += q.Statement + ": " + q.Why + "|"
		}
		if got != want {
			t.Errorf("%q: %s", params, got)
		}
	}
	for _, params := range []string{"sort=size", "order=up", "limit=0", "limit=x"} {
		if status, _ := f.do(t, "GET /api/queries?"+params, ""); status != http.StatusBadRequest {
			t.Errorf("%s: %d", params, status)
		}
	}
	var totals Stats
	if err := client.Get(t.Context(), "/api/stats", &totals); err != nil || totals.Outcomes["hit"] != 9 || totals.HitRatio != 0.75 {
		t.Errorf("%+v, %v", totals, err)
	}
}

func TestMetricsDoNotGrowWithQueriesRolesOrDatabases(t *testing.T) {
	f := start(t, Options{})
	scrape := func(n int) string {
		h := stats.Health{Mode: "on", Fleet: &stats.FleetHealth{State: "serving", Nodes: 3}}
		for i := range n {
			f.stats.Query(uint64(i), "SELECT").Bypassed("volatile")
			h.Pools = append(h.Pools, stats.PoolHealth{User: fmt.Sprint(i), Open: 2})
			h.Databases = append(h.Databases, stats.DatabaseHealth{
				Name: fmt.Sprint("d\xff", i), Feed: stats.FeedHealth{State: "streaming", Lag: time.Second / 4, RetainedWAL: 512},
				Filters: []stats.FilterHealth{{Table: "t", Column: "id", State: "ready"}},
			})
		}
		f.proxy.set(h)
		status, body := f.do(t, "GET /metrics", "")
		if status != http.StatusOK {
			t.Fatal(body)
		}
		return body
	}
	few, many := scrape(200), scrape(1000)
	if a, b := strings.Count(few, "\npgmemo_"), strings.Count(many, "\npgmemo_"); a != b {
		t.Errorf("%d series grew to %d", a, b)
	}
	for _, line := range []string{
		`pgmemo_statements_total{outcome="bypass"} 1200`, `pgmemo_bypasses_total{reason="volatile"} 1200`,
		"pgmemo_feed_lag_seconds{database=\"d\uFFFD0\"} 0.25", "pgmemo_feed_retained_wal_bytes{database=\"d\uFFFD0\"} 512",
		`pgmemo_pool_open_connections 2000`, `pgmemo_fleet_nodes 3`,
	} {
		if !strings.Contains(many, line+"\n") {
			t.Errorf("no %s", line)
		}
	}
}

func TestHistoryKeepsTheLastMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h history
		registry := stats.New()
		go h.record(t.Context(), registry)
		time.Sleep(time.Hour - time.Second)
		registry.Query(1, "q").Served(stats.Hit, 1, 0)
		time.Sleep(2 * time.Second)
		synctest.Wait()
		samples := h.recent()
		first, last := samples[0], samples[len(samples)-1]
		if last.Time.Sub(first.Time) != historySpan || first.Served != 0 || last.Served != 1 {
			t.Errorf("from %+v to %+v", first, last)
		}
	})
}
