package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	readProduct = "SELECT name FROM products WHERE id = 1"
	readOrder   = "SELECT id FROM orders"
	// steady leaves nothing to time: entries outlive the test, and no feed evicts late.
	steady = "cache.ttl = '1h'\nfeed.mode = 'off'\n"
)

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	file := newFile(t, fmt.Sprintf("upstream = %q\ncache.ttl = '11s'", d.url))
	for want, words := range map[string][]string{
		"within 11s": {"PGMEMO_CONFIG=" + file, "serve"},
		"within 22s": {"PGMEMO_TTL=22s", "serve", "-c", file},
		"within 33s": {"PGMEMO_TTL=22s", "serve", "-c", file, "--ttl", "33s"},
	} {
		s := serve(t, words...)
		s.signal(syscall.SIGTERM)
		s.expect(0, want)
	}
}

func TestWrongStartsAreRefused(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	upstream := "PGMEMO_UPSTREAM=" + pgtest.Shared(t).URL(localpg.Superuser, localpg.Superuser)
	launch(t, "serve").expect(2, "no upstream", "--upstream")
	launch(t, "serve", "--upstrem", "x").expect(2, `did you mean "--upstream"`)
	launch(t, upstream, "serve", "--ttl", "30").expect(2, "--ttl", "with a unit")
	launch(t, upstream, "serve", "-c", newFile(t, "\n[cache]\nsise = '1GB'")).expect(2, "pgmemo.toml:3", "did you mean size")
	launch(t, upstream, "serve", "-c", newFile(t, "\n[[rule]]\nquery = 'SELEC'")).expect(2, "pgmemo.toml", "line 2", "does not parse")
	launch(t, upstream, "serve", "--admin", "0.0.0.0:0").expect(2, "PGMEMO_ADMIN_TOKEN")
	launch(t, upstream, "serve", "--admin", taken.Addr().String(), "--listen", "127.0.0.1:0").expect(1, "address already in use", "--admin")
	launch(t, upstream, "serve", "--admin", "off", "--listen", taken.Addr().String()).expect(1, "address already in use")
	if out := launch(t, "serve", "--upstream", "postgres://u:sesame@127.0.0.1:port/d").expect(2, "upstream"); strings.Contains(out, "sesame") {
		t.Error("the password is printed")
	}
}

func TestSIGHUPReloadsAndABadFileChangesNothing(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	file := newFile(t, steady)
	s := serve(t, "serve", "-c", file, "--upstream", d.url)
	reload := func(toml, logged string, nth int) string {
		must(t, os.WriteFile(file, []byte(toml), 0o600))
		s.signal(syscall.SIGHUP)
		return s.await(logged, nth)
	}
	conn := s.connect(d)
	s.expectOutcomes(conn, readProduct, "miss", "hit")

	reload(steady+"[[rule]]\r\ntables = ['Public.Products']\r\ncache = false\r\n", `"reloaded"`, 1)
	s.expectOutcomes(conn, readProduct, "bypass")

	for i, bad := range []string{"mode = 'of'", "[[rule]]\nquery = 'SELEC'"} {
		if line := reload(steady+bad, "reload refused", i+1); !strings.Contains(line, ":3:") && !strings.Contains(line, "line 3") {
			t.Errorf("no line number in %s", line)
		}
		s.expectOutcomes(conn, readProduct, "bypass")
		s.expectOutcomes(conn, readOrder, []string{"miss", "hit"}[i])
	}

	if line := reload(steady+"mode = 'off'\nlog.level = 'debug'\npool.size = 3", "after a restart", 1); !strings.Contains(line, "pool.size") {
		t.Errorf("no key in %s", line)
	}
	s.expectOutcomes(conn, readOrder, "bypass")
	s.await(`"msg":"statement"`, 1)
}

func TestSIGTERMFailsReadinessThenDrains(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	s := serve(t, "serve", "--upstream", d.url)
	idle, busy := s.connect(d), s.connect(d)
	pgtest.Exec(t, busy, "BEGIN; INSERT INTO orders VALUES (2)")
	if status, _ := s.get("/readyz"); status != http.StatusOK {
		t.Fatalf("readyz before: %d", status)
	}

	s.signal(syscall.SIGTERM)
	err := idle.PgConn().WaitForNotification(t.Context())
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "57P01" {
		t.Errorf("the idle client got %v", err)
	}
	ready, _ := s.get("/readyz")
	if alive, _ := s.get("/healthz"); ready != http.StatusServiceUnavailable || alive != http.StatusOK {
		t.Errorf("while draining: readyz %d, healthz %d", ready, alive)
	}
	pgtest.Exec(t, busy, "COMMIT")
	s.expect(0, `"stopped"`)
	var orders int
	if must(t, d.conn.QueryRow(t.Context(), "SELECT count(*) FROM orders").Scan(&orders)); orders != 2 {
		t.Errorf("%d orders", orders)
	}
}

func TestDrainDelayAcceptsClientsUntilASecondSignal(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	s := serve(t, "serve", "--upstream", d.url, "--drain-delay", "1h", "-c", newFile(t, "limits.drain_timeout = '1h'"))
	s.signal(syscall.SIGTERM)
	s.await(`"draining"`, 1)
	if status, _ := s.get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("readyz: %d", status)
	}
	pgtest.Exec(t, s.connect(d), "BEGIN; INSERT INTO orders VALUES (2)")
	s.signal(syscall.SIGTERM)
	s.expect(0, `"stopped"`)
}

func TestCountersAgreeWithPgStatStatements(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	pgtest.Exec(t, d.conn, "CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
	s := serve(t, "serve", "-c", newFile(t, steady), "--upstream", d.url)
	conn := s.connect(d)
	for round := range 10 {
		// Ten products exist.
		for id := 1; id <= 12; id++ {
			pgtest.Exec(t, conn, fmt.Sprint("SELECT name AS point FROM products WHERE id = ", id))
		}
		pgtest.Exec(t, conn, "SELECT count(*) AS counted FROM orders")
		pgtest.Exec(t, conn, "SELECT random() AS drawn")
		if round%3 == 0 {
			pgtest.Exec(t, conn, fmt.Sprint("INSERT INTO orders AS inserted VALUES (", round+10, ")"))
		}
	}

	upstream := uint64(0)
	for alias, want := range map[string]stats.Outcomes{
		"point": {"hit": 90, "empty_hit": 18, "miss": 12}, "counted": {"hit": 6, "miss": 4}, "drawn": {"bypass": 10}, "inserted": {"other": 4},
	} {
		queries := api[[]admin.Query](s, "queries?search="+alias)
		if len(queries) != 1 {
			t.Fatalf("%s: %+v", alias, queries)
		}
		got := queries[0].Outcomes
		for outcome, n := range got {
			if n != want[outcome] {
				t.Errorf("%s: %d × %s, want %d", alias, n, outcome, want[outcome])
			}
		}
		var calls uint64
		must(t, d.conn.QueryRow(t.Context(), `SELECT sum(calls) FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
			WHERE datname = current_database() AND query LIKE '% AS ' || $1 || '%'`, alias).Scan(&calls))
		if upstream += calls; calls != got.Calls()-got.Served() {
			t.Errorf("%s: Postgres ran it %d times, and pgmemo says %v", alias, calls, got)
		}
	}
	if total := api[admin.Stats](s, "stats"); total.Calls-total.Outcomes.Served() != upstream || total.Causes[stats.CauseWrite] != 3 || total.Saved <= 0 {
		t.Errorf("Postgres ran %d statements; totals %+v", upstream, total)
	}
	if _, metrics := s.get("/metrics"); !strings.Contains(metrics, `pgmemo_statements_total{outcome="hit"} 96`+"\n") {
		t.Errorf("metrics:\n%s", metrics)
	}
}

func TestPurgeAndTop(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	s := serve(t, "serve", "-c", newFile(t, steady), "--upstream", d.url)
	at := "PGMEMO_ADMIN=" + s.admin
	conn := s.connect(d)
	s.expectOutcomes(conn, readProduct, "miss", "hit", "hit", "hit")
	s.expectOutcomes(conn, readOrder, "miss")

	launch(t, at, "top").expect(0, "5 reads, 60.0% hits", " 4 75.0% ", "cold SELECT name FROM products WHERE id = ?")
	top := decode[struct{ Queries []admin.Query }](t, launch(t, at, "top", "--json", "-n", "1").expect(0))
	if len(top.Queries) != 1 || !slices.Equal(top.Queries[0].Tables, []string{"public.products"}) {
		t.Fatalf("%+v", top)
	}
	for _, c := range []struct{ flags, product, order string }{
		{"--table Public.Products", "miss", "hit"},
		{"--table orders", "hit", "miss"},
		{"--fingerprint " + top.Queries[0].Fingerprint, "miss", "hit"},
		{"--all --database other", "hit", "hit"},
		{"--all --database " + d.name, "miss", "miss"},
		{"--all", "miss", "miss"},
	} {
		launch(t, append([]string{at, "purge"}, strings.Fields(c.flags)...)...).expect(0, "Purged")
		s.expectOutcomes(conn, readProduct, c.product)
		s.expectOutcomes(conn, readOrder, c.order)
	}
	launch(t, at, "purge", "--table", "").expect(2, "give --all, --table or --fingerprint")
	launch(t, at, "purge", "--table", "missing").expect(1, `"missing"`)
	s.expectOutcomes(conn, readProduct, "hit")

	s.signal(syscall.SIGTERM)
	s.expect(0)
	launch(t, at, "top").expect(1, "no answer from pgmemo's admin listener")
}

func TestPurgeReachesThroughViewsAndPartitions(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	pgtest.Exec(t, d.conn, `CREATE TABLE events (id int) PARTITION BY LIST (id);
		CREATE TABLE first_events PARTITION OF events DEFAULT; INSERT INTO events VALUES (1)`)
	s := serve(t, "serve", "-c", newFile(t, steady), "--upstream", d.url)
	conn := s.connect(d)
	for _, c := range [][2]string{{"products", "listing"}, {"listing", "listing"}, {"first_events", "events"}, {"events", "first_events"}} {
		purged, read := c[0], "TABLE "+c[1]
		pgtest.Exec(t, conn, read)
		s.expectOutcomes(conn, read, "hit")
		launch(t, "purge", "--admin", s.admin, "--table", purged).expect(0)
		if got := s.outcome(conn, read); got != "miss" {
			t.Errorf("%s after a purge of %s: %s", read, purged, got)
		}
	}
}

func TestTokenReachesBothEnds(t *testing.T) {
	s := serve(t, "PGMEMO_ADMIN_TOKEN=sesame", "serve", "--upstream", pgtest.Shared(t).URL(localpg.Superuser, localpg.Superuser))
	launch(t, "top", "--admin", s.admin).expect(1, "token is missing or wrong")
	launch(t, "top", "--admin", "http://"+s.admin+"/", "-c", newFile(t, "admin.token = 'sesame'")).expect(0, "0 reads")
}

func TestShadowModeReportsWhatItWouldHaveServed(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	s := serve(t, "serve", "-c", newFile(t, steady+"mode = 'shadow'"), "--upstream", d.url)
	conn := s.connect(d)
	for range 3 {
		pgtest.Exec(t, conn, readProduct)
	}
	pgtest.Exec(t, d.conn, "UPDATE products SET name = 'changed'")
	pgtest.Exec(t, conn, readProduct)
	launch(t, "top", "--admin", s.admin).expect(0, "4 reads, 0.0% hits", "75.0% would have hit", "with 1 mismatches")
}

func TestASuggestedRuleWorksWhenPasted(t *testing.T) {
	const sql = "SELECT count(*) FROM products WHERE now() > '2020-01-01'"
	d := newDatabase(t, pgtest.Shared(t))
	file := newFile(t, steady)
	s := serve(t, "serve", "-c", file, "--upstream", d.url)
	conn := s.connect(d)
	s.expectOutcomes(conn, sql, slices.Repeat([]string{"bypass"}, 10)...)
	suggestions := api[[]admin.Suggestion](s, "suggestions")
	if len(suggestions) != 1 || suggestions[0].Cost <= 0 {
		t.Fatalf("%+v", suggestions)
	}
	must(t, os.WriteFile(file, []byte(steady+suggestions[0].Rule), 0o600))
	s.signal(syscall.SIGHUP)
	s.await(`"reloaded"`, 1)
	eventually(t, "a hit", func() bool { return s.outcome(conn, sql) == "hit" })
}

func TestReadinessFollowsTheUpstreamWithNoClientConnected(t *testing.T) {
	postgres := pgtest.Start(t, localpg.Options{})
	must(t, postgres.Shutdown())
	s := serve(t, "serve", "--upstream", postgres.URL(localpg.Superuser, localpg.Superuser))
	awaitStatus := func(want int) {
		t.Helper()
		eventually(t, fmt.Sprint("readyz to give ", want), func() bool {
			status, _ := s.get("/readyz")
			return status == want
		})
	}
	awaitStatus(http.StatusServiceUnavailable)
	must(t, postgres.Restart(t.Context()))
	awaitStatus(http.StatusOK)
}
