package filter

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/slot"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const table = `"My ""items"""`

type rig struct {
	*Filter
	t    testing.TB
	url  string
	conn *pgx.Conn
}

// newRig returns a filter, not yet running, over a table with the keys from 1 to rows and a NULL.
func newRig(t testing.TB, rows int) *rig {
	server := pgtest.Shared(t)
	url := server.URL(localpg.Superuser, pgtest.NewDatabase(t, server))
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, url: url, conn: pgtest.Connect(t, url), Filter: New(Options{
		Conn: config, Log: slog.New(slog.DiscardHandler),
		Schema: "public", Table: `My "items"`, Column: "Id", Class: slot.Integer,
		Settle: func(context.Context) error { return nil },
	})}
	r.exec(`create table %s as select generate_series(1, %d) as "Id" union all select null`, table, rows)
	return r
}

func (r *rig) exec(format string, args ...any) {
	r.t.Helper()
	pgtest.Exec(r.t, r.conn, fmt.Sprintf(format, args...))
}

func (r *rig) start() {
	var running sync.WaitGroup
	running.Go(func() { r.Run(r.t.Context()) })
	r.t.Cleanup(running.Wait)
	r.Vouch(time.Unix(1, 0))
}

func (r *rig) await(what string, holds func(Status) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(r.Status()); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("never %s: %+v", what, r.Status())
		}
	}
}

func (r *rig) awaitState(state string) {
	r.t.Helper()
	r.await(state, func(s Status) bool { return s.State == state })
}

// expect checks that the keys from 1 to rows are found, and that others mostly are not.
func (r *rig) expect(rows int) {
	r.t.Helper()
	for key := 1; key <= rows; key++ {
		if r.Absent(slot.Value(key)) {
			r.t.Fatalf("key %d is hidden", key)
		}
	}
	if rate := passRate(r.Absent); rate > 0.005 {
		r.t.Errorf("%.2f%% of absent keys pass", 100*rate)
	}
}

func passRate(absent func(slot.Value) bool) float64 {
	const tries = 500_000
	passed := 0
	for i := range tries {
		if !absent(slot.Value(1e9 + i)) {
			passed++
		}
	}
	return float64(passed) / tries
}

func key(n int) slot.Known { return slot.Known{OK: true, Values: []slot.Value{slot.Value(n)}} }

func TestStandsAsideUntilBuiltAndAfterAnyDoubt(t *testing.T) {
	r := newRig(t, 10_000)
	if r.Absent(0) || r.Status().State != Waiting {
		t.Errorf("before the build: %+v", r.Status())
	}
	r.start()
	r.awaitState(Ready)
	r.Vouch(time.Unix(1, 0))
	r.expect(10_000)
	for i, doubt := range []func(){r.Doubt, func() { r.Add(slot.Known{}) }, func() { r.Vouch(time.Unix(2, 0)) }} {
		r.exec("insert into %s values (%d)", table, 10_001+i)
		if doubt(); r.Absent(slot.Value(10_001 + i)) {
			t.Errorf("doubt %d: the new key is hidden", i)
		}
		r.awaitState(Ready)
		r.expect(10_001 + i)
	}
}

func TestKeysOfEveryClass(t *testing.T) {
	for class, value := range map[slot.Class]string{slot.Text: "it's é", slot.UUID: "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"} {
		r := newRig(t, 0)
		r.Class = class
		r.exec(`alter table %s alter "Id" type %s using $$%s$$`, table, map[slot.Class]string{slot.Text: "text", slot.UUID: "uuid"}[class], value)
		r.start()
		r.awaitState(Ready)
		if v, _ := class.FromText([]byte(value)); r.Absent(v) || !r.Absent(v+1) {
			t.Errorf("%q is not told from its neighbour", value)
		}
	}
}

func TestNoKeyFallsBetweenScanAndAdd(t *testing.T) {
	r := newRig(t, 10)
	settling, settled := make(chan struct{}), make(chan struct{})
	r.Settle = func(ctx context.Context) error {
		for _, step := range []chan struct{}{settling, settled} {
			select {
			case <-step:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}
	// Key 11 is announced before there is a filter to take it, and commits during Settle.
	r.Add(key(11))
	r.start()
	settling <- struct{}{}
	r.exec("insert into %s values (11)", table)
	// Key 12 is announced during the build, and is still invisible after it.
	r.Add(key(12))
	settled <- struct{}{}
	r.awaitState(Ready)
	r.expect(12)
}

func TestDoubtAbandonsTheBuild(t *testing.T) {
	r := newRig(t, 10)
	builds := 0
	r.Settle = func(context.Context) error {
		if builds++; builds == 1 {
			r.Doubt()
		}
		return nil
	}
	r.start()
	if r.awaitState(Ready); builds != 2 {
		t.Errorf("ready after %d builds", builds)
	}
}

func TestRebuildsAsItFills(t *testing.T) {
	r := newRig(t, 0)
	// A writer holds this from Add to its commit.
	var writing sync.Mutex
	r.Settle = func(context.Context) error {
		writing.Lock()
		defer writing.Unlock()
		return nil
	}
	r.start()
	r.awaitState(Ready)
	small := r.Status().Bytes
	const batch, rows = 200, 30_000
	for done := 0; done < rows; done += batch {
		writing.Lock()
		for i := range batch {
			r.Add(key(done + 1 + i))
		}
		r.exec("insert into %s select generate_series(%d, %d)", table, done+1, done+batch)
		writing.Unlock()
		r.awaitState(Ready)
		for k := 1; k <= done+batch; k++ {
			if r.Absent(slot.Value(k)) {
				t.Fatalf("key %d is hidden at %d rows", k, done+batch)
			}
		}
	}
	r.await("larger", func(s Status) bool { return s.State == Ready && s.Bytes > 4*small })
	r.expect(rows)
}

func TestFullestFilterPassesUnderHalfAPercent(t *testing.T) {
	b := newBloom(100_000)
	for v := slot.Value(0); b.fill() < maxFill; v++ {
		b.add(v)
	}
	if rate := passRate(b.lacks); rate > 0.005 {
		t.Errorf("%.2f%% pass", 100*rate)
	}
}

func TestRefusedScan(t *testing.T) {
	r := newRig(t, 10)
	role := "reader_" + r.Conn.Database
	r.Conn.User = role
	r.exec("create role %s login; alter table %s enable row level security", role, table)
	r.exec(`create policy few on %s using ("Id" < 3); grant select on %[1]s to %s`, table, role)
	r.start()
	if r.awaitState(Refused); r.Absent(5) || r.Absent(99) || !strings.Contains(r.Status().Reason, "row-level security") {
		t.Errorf("under a policy: %+v", r.Status())
	}
	r.exec("alter role %s bypassrls", role)
	r.awaitState(Ready)
	r.expect(10)
}

func TestScanGivesWayToDDL(t *testing.T) {
	r := newRig(t, 10)
	r.Table = "slow"
	r.exec(`create view slow as select "Id" from %s, pg_sleep(3600)`, table)
	r.start()
	r.await("scanning", func(Status) (sleeping bool) {
		const sql = "select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep')"
		return r.conn.QueryRow(t.Context(), sql).Scan(&sleeping) == nil && sleeping
	})
	r.exec(`set lock_timeout = '15s'; create or replace view slow as select "Id" from %s`, table)
	r.awaitState(Ready)
	r.expect(10)
}

// BenchmarkBuild builds a filter from a real table. Choose one size: -bench Build/10000000 -benchtime 1x.
func BenchmarkBuild(b *testing.B) {
	for _, rows := range []int{100_000, 10_000_000} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			r := newRig(b, rows)
			r.exec("vacuum")
			for b.Loop() {
				if err := r.build(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
			status := r.Status()
			b.ReportMetric(status.BuildTime.Seconds(), "s/build")
			b.ReportMetric(float64(status.Bytes)/1e6, "MB")
			b.ReportMetric(100*passRate(r.Absent), "%passed")
		})
	}
}
