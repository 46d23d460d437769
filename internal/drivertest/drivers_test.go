//go:build drivers

package drivertest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

const (
	reads          = 200
	mostExecutions = 5

	readCaption  = "SELECT caption FROM items WHERE id = $1"
	writeCaption = "UPDATE items SET caption = $1 WHERE id = $2"
)

// A driver reads a caption 200 times, changes it on another connection, reads it again, and returns what it read.
type driver func(t *testing.T, e endpoint) []string

func program(argv ...string) driver {
	return func(t *testing.T, e endpoint) []string { return strings.Fields(e.run(t, argv...)) }
}

func exercise(read func() string, write func()) (captions []string) {
	for range reads {
		captions = append(captions, read())
	}
	write()
	return append(captions, read())
}

// withPgx sends trace, if there is one, as a comment that differs each time.
func withPgx(trace string) driver {
	return func(t *testing.T, e endpoint) []string {
		reader, writer := pgtest.Connect(t, e.url()), pgtest.Connect(t, e.url())
		calls := 0
		return exercise(func() string {
			if err := reader.Ping(t.Context()); err != nil {
				t.Fatal(err)
			}
			sql := readCaption
			if calls++; trace != "" {
				sql += fmt.Sprintf(trace, calls)
			}
			return scan[string](t, reader, sql, 1)
		}, func() { pgtest.Exec(t, writer, writeCaption, "after", 1) })
	}
}

func withDatabaseSQL(name string) driver {
	return func(t *testing.T, e endpoint) []string {
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		open := func() *sql.DB {
			db, err := sql.Open(name, e.url())
			check(err)
			t.Cleanup(func() { db.Close() })
			return db
		}
		reader, writer := open(), open()
		return exercise(func() (caption string) {
			check(reader.Ping())
			check(reader.QueryRow(readCaption, 1).Scan(&caption))
			return caption
		}, func() {
			_, err := writer.Exec(writeCaption, "after", 1)
			check(err)
		})
	}
}

// check runs a driver at e, which leads to a database that has the schema.
func (r *rig) check(t *testing.T, run driver, e endpoint) (executions int) {
	t.Helper()
	captions := run(t, e)
	if want := append(slices.Repeat([]string{"before"}, reads), "after"); !slices.Equal(captions, want) {
		t.Errorf("%d reads gave %v, want %d times before and then after", len(captions), slices.Compact(captions), reads)
	}
	return r.executions(t, e.database)
}

func (r *rig) checkHits(t *testing.T, run driver, e endpoint) {
	t.Helper()
	executions := r.check(t, run, e)
	t.Logf("%d executions", executions)
	// Postgres must have been asked once before the write and once after it.
	if executions < 2 || executions > mostExecutions {
		t.Errorf("%d reads cost %d executions, want 2 to %d", reads+1, executions, mostExecutions)
	}
}

func TestDrivers(t *testing.T) {
	classes := t.TempDir()
	endpoint{}.run(t, "javac", "-d", classes, "Jdbc.java")
	jdbc := func(manner string) driver {
		return program("java", "-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/postgresql.jar:"+classes, "Jdbc", manner)
	}
	drivers := []struct {
		name string
		run  driver
	}{
		{"pgx", withPgx("")},
		{"pgx-traced", withPgx(" /*traceparent='00-%032x-01'*/")},
		{"pgx-stdlib", withDatabaseSQL("pgx")},
		{"pq", withDatabaseSQL("postgres")},
		{"psycopg2", program(python, "drivers.py", "psycopg2")},
		{"psycopg2-one-transaction", program(python, "drivers.py", "psycopg2-one-transaction")},
		{"psycopg3", program(python, "drivers.py", "psycopg3")},
		{"psycopg3-one-transaction", program(python, "drivers.py", "psycopg3-one-transaction")},
		{"asyncpg", program(python, "drivers.py", "asyncpg")},
		{"asyncpg-pool", program(python, "drivers.py", "asyncpg-pool")},
		{"sqlalchemy", program(python, "drivers.py", "sqlalchemy")},
		{"django", program(python, "django/drive.py", "orm")},
		{"django-atomic-requests", program(python, "django/drive.py", "atomic-requests")},
		{"jdbc", jdbc("autocommit")},
		{"jdbc-transactions", jdbc("transactions")},
		{"node-postgres", program("node", "node/drivers.js", "pg")},
		{"postgres.js", program("node", "node/drivers.js", "postgres")},
		{"postgres.js-at-once", program("node", "node/drivers.js", "postgres", "at-once")},
		{"prisma", program("node", "node/drivers.js", "prisma")},
		{"activerecord", program("ruby", "active_record.rb")},
	}
	r := newRig(t)
	for _, setup := range []struct {
		name, own, config string
		tls               bool
	}{
		{"session", "bare", session, false},
		{"transaction", "granted", transaction, false},
		{"feed-tls-verifier", "granted", "", true},
		{"transaction-tls-password", "bare", transaction, true},
	} {
		for _, d := range drivers {
			t.Run(setup.name+"/"+d.name, func(t *testing.T) {
				p := r.proxy(t, setup.own, setup.config, setup.tls)
				e := r.newDatabase(t, schema).at(p.Addr)
				if setup.tls {
					e.rootCert = r.authority.CertFile
				}
				r.checkHits(t, d.run, e)
				if t.Failed() {
					t.Logf("%+v", p.Stats.Totals())
				}
				if _, why, pinned := strings.Cut(p.Logs(), "client pinned"); pinned {
					t.Errorf("a connection was pinned: %.300s", why)
				}
			})
		}
	}
}

// pgx's suite has this test too, but takes a pooled connection's last statement for a running one.
func TestAnAbandonedQueryIsCancelled(t *testing.T) {
	r := newRig(t)
	pgtest.Exec(t, r.admin, "SELECT pg_advisory_lock(1)")
	awaitWaiters := func(t *testing.T, want int) {
		t.Helper()
		for deadline := time.Now().Add(patience); scan[int](t, r.admin, "SELECT count(*) FROM pg_locks WHERE NOT granted") != want; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("there are never %d waiters", want)
			}
		}
	}
	r.inBothPoolModes(t, func(t *testing.T, p *proxytest.Proxy) {
		conn := pgtest.Connect(t, endpoint{address: p.Addr, user: "app", database: localpg.Superuser}.url())
		ctx, abandon := context.WithCancel(t.Context())
		defer abandon()
		query := conn.PgConn().Exec(ctx, "SELECT pg_advisory_xact_lock(1)")
		awaitWaiters(t, 1)
		abandon()
		if err := query.Close(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		awaitWaiters(t, 0)
	})
}
