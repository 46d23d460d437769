package soundtest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	patience = time.Minute
	// outsideBound is how long a change made around pgmemo may go unseen.
	outsideBound = time.Second
)

// setup is a way to run pgmemo.
type setup struct {
	feed bool
	pool string
}

var setups = []setup{{true, "session"}, {false, "session"}, {true, "transaction"}, {false, "transaction"}}

func (s setup) String() string { return fmt.Sprintf("feed=%t,pool=%s", s.feed, s.pool) }

// toml gives entries a long life either way, so that expiry cannot hide a missed write.
func (s setup) toml() string {
	if s.feed {
		return fmt.Sprintf("[pool]\nmode = %q", s.pool)
	}
	return fmt.Sprintf("[pool]\nmode = %q\n[feed]\nmode = \"off\"\n[cache]\nttl = \"10m\"", s.pool)
}

// world is a database with pgmemo in front of it.
type world struct {
	t        *testing.T
	server   *localpg.Server
	database string
	proxy    *proxytest.Proxy
	// direct goes around pgmemo.
	direct *pgx.Conn
}

func newDatabase(t *testing.T, server *localpg.Server, schema string) *world {
	w := &world{t: t, server: server, database: pgtest.NewDatabase(t, server)}
	w.direct = w.around()
	pgtest.Exec(t, w.direct, schema)
	return w
}

func newWorld(t *testing.T, server *localpg.Server, s setup, schema string) *world {
	w := newDatabase(t, server, schema)
	w.serve(localpg.Superuser, s.toml())
	if s.feed {
		w.awaitFeed(feed.Streaming)
	}
	return w
}

// serve starts pgmemo with a login of its own.
func (w *world) serve(login, toml string) {
	w.proxy = proxytest.Start(w.t, w.server.URL(login, w.database), toml)
}

func (w *world) url() string       { return w.proxy.URL(localpg.Superuser, w.database) }
func (w *world) directURL() string { return w.server.URL(localpg.Superuser, w.database) }

func (w *world) through() *pgx.Conn { return pgtest.Connect(w.t, w.url()) }
func (w *world) around() *pgx.Conn  { return pgtest.Connect(w.t, w.directURL()) }

func (w *world) exec(sql string) {
	w.t.Helper()
	pgtest.Exec(w.t, w.direct, sql)
}

func (w *world) served() uint64 { return w.proxy.Stats.Totals().Outcomes.Served() }

func (w *world) eventually(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("never saw %s", what)
		}
	}
}

// awaitFeed also reads, since pgmemo watches only the databases in use.
func (w *world) awaitFeed(state string) {
	w.t.Helper()
	conn := w.through()
	w.eventually("the feed "+state, func() bool {
		w.read(conn, "select 1")
		for _, d := range w.proxy.Server.Health().Databases {
			if d.Name == w.database {
				return d.Feed.State == state
			}
		}
		return false
	})
}

// read returns the first value of a result, "no rows", or a SQLSTATE.
func (w *world) read(conn *pgx.Conn, sql string) string {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	} else if err != nil {
		w.t.Fatalf("%s: %v", sql, err)
	}
	if len(results[0].Rows) == 0 {
		return "no rows"
	}
	return string(results[0].Rows[0][0])
}

func (w *world) expect(conn *pgx.Conn, sql, want string) {
	w.t.Helper()
	if got := w.read(conn, sql); got != want {
		w.t.Fatalf("%s gave %s, want %s", sql, got, want)
	}
}

// warm reads until the answer comes from the cache.
func (w *world) warm(conn *pgx.Conn, sql, want string) {
	w.t.Helper()
	w.eventually("a hit for "+sql, func() bool {
		before := w.served()
		w.expect(conn, sql, want)
		return w.served() > before
	})
}

func (w *world) awaitDirect(sql, want string) {
	w.t.Helper()
	w.eventually(sql+" giving "+want, func() bool { return w.read(w.direct, sql) == want })
}

// background runs sql, and returns what waits for its end.
func (w *world) background(conn *pgx.Conn, sql string) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- conn.PgConn().Exec(w.t.Context(), sql).Close() }()
	return func() error { return <-done }
}

// missingStandby stalls the commits of whoever sets synchronous_commit = on.
var missingStandby = localpg.Options{Settings: map[string]string{"synchronous_standby_names": "missing", "synchronous_commit": "local"}}

const stalledCommits = " from pg_stat_activity where wait_event = 'SyncRep'"
