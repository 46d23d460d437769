package feed

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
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

const patience = time.Minute

// rig is a feed on a database of its own, and a record of what it has said.
type rig struct {
	*Feed
	t    testing.TB
	url  string
	conn *pgx.Conn
	stop func()

	// onApply and onResolve must be set before start.
	onApply   func()
	onResolve func()

	mu          sync.Mutex
	tables      map[string]*slot.Table
	ids         []slot.ID
	arrivals    []slot.Known
	all         int
	since, asOf time.Time
	log         bytes.Buffer
}

// items is the table that newRig creates.
var items = keyed(1, slot.Key{Name: "id", Class: slot.Integer, Identity: true}, slot.Key{Name: "name", Class: slot.Text})

func keyed(oid uint32, keys ...slot.Key) *slot.Table { return slot.NewTable(1, oid, keys, 0) }

func item(id int64) slot.ID { return items.Value(0, slot.IntegerValue(id)) }

func newRig(t testing.TB, server *localpg.Server) *rig {
	r := bareRig(t, server.URL(localpg.Superuser, pgtest.NewDatabase(t, server)))
	r.exec("create table items (id int primary key, name text)")
	return r
}

func bareRig(t testing.TB, url string) *rig {
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, url: url, conn: pgtest.Connect(t, url), tables: map[string]*slot.Table{"public.items": items}}
	r.onApply, r.onResolve = func() {}, func() {}
	r.Feed = New(Options{
		Conn: config,
		Log:  slog.New(slog.NewTextHandler(r, nil)),
		Resolve: func(schema, name string) (tables []*slot.Table) {
			r.locked(func() {
				if table := r.tables[schema+"."+name]; table != nil {
					tables = append(tables, table)
				}
			})
			r.onResolve()
			return tables
		},
		Apply: func(set *slot.Set) {
			r.onApply()
			r.locked(func() { r.ids = set.AppendTo(r.ids) })
		},
		ApplyAll: func() { r.locked(func() { r.all++ }) },
		OnArrival: func(a slot.Arrival) {
			if a.Key == 0 {
				r.locked(func() { r.arrivals = append(r.arrivals, slot.Known{OK: a.OK, Values: slices.Clone(a.Values)}) })
			}
		},
		OnCurrent: func(since, asOf time.Time) { r.locked(func() { r.since, r.asOf = since, asOf }) },
	})
	return r
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) Write(p []byte) (int, error) {
	r.locked(func() { r.log.Write(p) })
	return len(p), nil
}

func (r *rig) logged(text string) (n int) {
	r.locked(func() { n = strings.Count(r.log.String(), text) })
	return n
}

func (r *rig) launch() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(func() {
		r.stop()
		if r.t.Failed() {
			r.t.Log(r.log.String())
		}
	})
	return r
}

func (r *rig) start() *rig {
	r.t.Helper()
	if err := r.launch().Ready(r.patiently()); err != nil {
		r.t.Fatal(err)
	}
	return r
}

func (r *rig) patiently() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) exec(sql string) {
	r.t.Helper()
	pgtest.Exec(r.t, r.conn, sql)
}

// session opens another connection, and runs sql on it.
func (r *rig) session(sql string) *pgx.Conn {
	r.t.Helper()
	conn := pgtest.Connect(r.t, r.url)
	pgtest.Exec(r.t, conn, sql)
	return conn
}

func (r *rig) number(sql string) (n int) {
	r.t.Helper()
	if err := r.conn.QueryRow(r.patiently(), sql).Scan(&n); err != nil {
		r.t.Fatalf("%s: %v", sql, err)
	}
	return n
}

const ownSlots = " from pg_replication_slots where database = current_database()"

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("never saw %s; status %+v", what, r.Status())
		}
	}
}

func (r *rig) awaitObstacle(o *obstacle) {
	r.t.Helper()
	r.eventually(o.reason, func() bool { return r.Status().Reason == o.reason })
}

func (r *rig) vouched() (since, asOf time.Time) {
	r.locked(func() { since, asOf = r.since, r.asOf })
	return since, asOf
}

// current waits for a heartbeat from after the call, and returns its since.
func (r *rig) current() time.Time {
	r.t.Helper()
	called := time.Now()
	r.eventually("a heartbeat", func() bool {
		r.CatchUp(context.Background())
		_, asOf := r.vouched()
		return asOf.After(called) && r.Status().State == Streaming
	})
	since, _ := r.vouched()
	return since
}

func (r *rig) applied(id slot.ID) (found bool) {
	r.locked(func() { found = slices.Contains(r.ids, id) })
	return found
}

// effects returns the slots that sql disturbs, in order.
func (r *rig) effects(sql string) (ids []slot.ID) {
	r.t.Helper()
	r.current()
	r.locked(func() { r.ids = nil })
	r.exec(sql)
	r.current()
	r.locked(func() { ids = distinct(r.ids) })
	return ids
}

func distinct(ids []slot.ID) []slot.ID { return slices.Compact(slices.Sorted(slices.Values(ids))) }

// reload changes a setting, and waits until new statements see it.
func (r *rig) reload(name, value string) {
	r.t.Helper()
	r.exec("alter system set " + name + " = '" + value + "'")
	r.exec("select pg_reload_conf()")
	r.eventually("the reload", func() bool { return r.number("select (current_setting('"+name+"') = '"+value+"')::int") == 1 })
}

// stall runs a write whose commit waits for a synchronous standby, and returns what lets it go.
func (r *rig) stall(sql string) (release func()) {
	r.t.Helper()
	writer := r.session("set synchronous_commit = on")
	ctx, done := r.patiently(), make(chan error, 1)
	go func() {
		_, err := writer.Exec(ctx, sql)
		done <- err
	}()
	const waiting = " from pg_stat_activity where wait_event = 'SyncRep' and datname = current_database()"
	r.eventually("the commit wait", func() bool { return r.number("select count(*)"+waiting) == 1 })
	return func() {
		r.t.Helper()
		if r.number("select count(pg_cancel_backend(pid))"+waiting) != 1 {
			r.t.Fatal("the commit had stopped waiting for its standby")
		}
		if err := <-done; err != nil {
			r.t.Fatal(err)
		}
	}
}
