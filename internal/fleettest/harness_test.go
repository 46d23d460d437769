//go:build redis

package fleettest

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/fleet"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/localredis"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

const (
	user = localpg.Superuser
	// fleetAlone leaves the fleet as the only way for a node to hear of a write.
	fleetAlone = "[feed]\nmode = 'off'\n[cache]\nttl = '1h'\n"

	readItem = "select n from items where id = $1"
	// slowRead costs enough to be shared.
	slowRead = "select max(a.n) + max(b.n) from items a, items b where a.id <> b.id"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for leases. The command line is parsed later, and wins.
	_ = flag.Set("test.parallel", "6")
	pgtest.Main(m)
}

// site is a database with a table of items, and a Redis.
type site struct {
	t        *testing.T
	postgres *localpg.Server
	redis    *localredis.Server
	database string
	direct   *pgx.Conn
}

func newSite(t *testing.T) *site { return newSiteOn(t, pgtest.Shared(t)) }

func newSiteOn(t *testing.T, postgres *localpg.Server) *site {
	redis, err := localredis.Start(t.Context(), localredis.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, redis.Stop()) })
	s := &site{t: t, postgres: postgres, redis: redis, database: pgtest.NewDatabase(t, postgres)}
	s.direct = pgtest.Connect(t, postgres.URL(user, s.database))
	pgtest.Exec(t, s.direct, `create table items (id int primary key, n int not null);
		insert into items select id, 0 from generate_series(1, 600) id`)
	return s
}

// node is a proxy in this process, with one client.
type node struct {
	*proxytest.Proxy
	t    *testing.T
	conn *pgx.Conn
}

// start returns nodes that serve. The config begins inside [fleet].
func (s *site) start(count int, toml string) []*node {
	nodes := make([]*node, count)
	for i := range nodes {
		toml := fmt.Sprintf("[fleet]\nredis = %q\nname = %q\n%s", s.redis.URL(), s.database, toml)
		p := proxytest.Start(s.t, s.postgres.URL(user, "postgres"), toml)
		nodes[i] = &node{Proxy: p, t: s.t, conn: pgtest.Connect(s.t, p.URL(user, s.database))}
	}
	for _, n := range nodes {
		eventually(s.t, "the node serves", func() bool { return n.Server.Health().Fleet.State == fleet.StateServing })
	}
	return nodes
}

func (n *node) read(sql string, args ...any) (value int) {
	n.t.Helper()
	must(n.t, n.conn.QueryRow(n.t.Context(), sql, args...).Scan(&value))
	return value
}

func (n *node) exec(sql string, args ...any) {
	n.t.Helper()
	pgtest.Exec(n.t, n.conn, sql, args...)
}

// served counts the reads that the node has answered without Postgres.
func (n *node) served() uint64 { return n.Stats.Totals().Outcomes.Served() }

// warm returns the read's value once it is answered without Postgres.
func (n *node) warm(sql string, args ...any) (value int) {
	n.t.Helper()
	eventually(n.t, "the read is cached", func() bool {
		before := n.served()
		value = n.read(sql, args...)
		return n.served() > before
	})
	return value
}

func (n *node) expect(want int, sql string, args ...any) {
	n.t.Helper()
	if got := n.read(sql, args...); got != want {
		n.t.Fatalf("%s: got %d, want %d", sql, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for started := time.Now(); !holds(); {
		if time.Since(started) > 20*time.Second {
			t.Fatalf("never came true: %s", what)
		} else if time.Since(started) > 5*time.Millisecond {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
