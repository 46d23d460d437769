//go:build redis

package fleettest

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/fleet"
	"github.com/pgmemo/pgmemo/internal/fleettest/relay"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

var handovers = flag.Int("handovers", 2000, "writes that are each read at once on another node")

func TestWriteOnOneNodeThenReadOnAnother(t *testing.T) {
	t.Parallel()
	nodes := newSite(t).start(3, fleetAlone)
	for i := range *handovers {
		writer, reader, id := nodes[i%3], nodes[(i+1+i/3%2)%3], i%7+1
		reader.warm(readItem, id)
		writer.exec("update items set n = $1 where id = $2", i, id)
		reader.expect(i, readItem, id)
	}
}

func TestEveryKindOfWriteReachesTheOtherNodes(t *testing.T) {
	for name, toml := range map[string]string{"without the feed": fleetAlone, "with the feed": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := newSite(t).start(2, toml)
			writer, reader := nodes[0], nodes[1]
			const total = "select coalesce(sum(n), 0) from items"
			for i, statements := range [][]string{
				{"insert into items values (1000, 1)"},
				{"begin", "update items set n = 1 where id = 1", "commit"},
				{"do $$ begin update items set n = 1 where id = 2; end $$"},
				{"update items set n = 1 where id = 3; update items set n = 0 where id = 4"},
				{"alter table items rename to old", "create table items as select 1 id, 5 n"},
				{"create function bump() returns trigger language plpgsql as 'begin update items set n = 6; return null; end'",
					"create trigger bump after delete on old execute function bump()", "delete from old where id = 9"},
			} {
				reader.warm(total)
				for _, sql := range statements {
					writer.exec(sql)
				}
				reader.expect(i+1, total)
			}
		})
	}
}

func TestWriteToOneRowLeavesTheOthersCached(t *testing.T) {
	t.Parallel()
	nodes := newSite(t).start(2, fleetAlone)
	nodes[1].warm(readItem, 1)
	nodes[0].exec("update items set n = 1 where id = $1", 2)
	before := nodes[1].served()
	if nodes[1].expect(0, readItem, 1); nodes[1].served() == before {
		t.Error("the write evicted another row")
	}
}

func TestRevokedRightIsRefusedOnEveryNode(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	role := s.database + "_reader"
	pgtest.Exec(t, s.direct, fmt.Sprintf("create role %s; grant select on items to %[1]s", role))
	nodes := s.start(2, fleetAlone)
	nodes[1].exec("set role " + role)
	nodes[1].warm(readItem, 1)
	nodes[0].exec("revoke select on items from " + role)
	if _, err := nodes[1].conn.Exec(t.Context(), readItem, 1); sqlState(err) != "42501" {
		t.Fatalf("got %v, want a refusal", err)
	}
}

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func TestPurgeReachesEveryNode(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	nodes := s.start(2, fleetAlone)
	for i, purge := range []stats.Purge{{}, {Database: s.database}, {Table: "items"}} {
		nodes[0].warm(readItem, 1)
		nodes[1].warm(readItem, 1)
		pgtest.Exec(t, s.direct, "update items set n = n + 1")
		must(t, nodes[0].Server.Purge(t.Context(), purge))
		nodes[1].expect(i+1, readItem, 1)
	}
}

func TestTablePurgeThroughANodeThatHasNotReadTheDatabase(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	nodes := s.start(2, fleetAlone)
	nodes[1].warm(readItem, 1)
	pgtest.Exec(t, s.direct, "update items set n = 1")
	must(t, nodes[0].Server.Purge(t.Context(), stats.Purge{Table: "items"}))
	nodes[1].expect(1, readItem, 1)
}

func TestFilterKnowsOfKeysInsertedThroughAnotherNode(t *testing.T) {
	t.Parallel()
	nodes := newSite(t).start(2, "[[filter]]\ntable = 'items'\ncolumn = 'id'\n")
	writer, reader := nodes[0], nodes[1]
	found := func(id int) bool {
		tag, err := reader.conn.Exec(t.Context(), readItem, id)
		must(t, err)
		return tag.RowsAffected() > 0
	}
	id := 1000
	eventually(t, "the filter answers", func() bool {
		id++
		return !found(id) && reader.Stats.Totals().Outcomes.Of(stats.Filtered) > 0
	})
	for range 200 {
		id++
		if writer.exec("insert into items values ($1, 0)", id); !found(id) {
			t.Fatalf("row %d was called absent", id)
		}
	}
}

func TestDropDatabaseClearsOtherNodesOutOfTheWay(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	nodes := s.start(2, "")
	nodes[1].warm(readItem, 1)
	awaitFeed(nodes[1])
	must(t, errors.Join(nodes[0].conn.Close(t.Context()), nodes[1].conn.Close(t.Context()), s.direct.Close(t.Context())))
	pgtest.Exec(t, pgtest.Connect(t, nodes[0].URL(user, "postgres")), "drop database "+s.database)
}

func awaitFeed(n *node) {
	n.t.Helper()
	eventually(n.t, "the feed streams", func() bool {
		n.read(readItem, 1)
		return n.Server.Health().Databases[0].Feed.State == feed.Streaming
	})
}

func TestNodeThatCannotReachItsFleetRefusesWritesRetryably(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	own := s.database + "_own"
	pgtest.Exec(t, s.direct, "create role "+own+" login")
	toRedis := relay.Start(t, s.redis.Addr())
	p := proxytest.Start(t, s.postgres.URL(own, s.database),
		fmt.Sprintf("[fleet]\nredis = 'redis://%s'\nname = %q\nlease = '500ms'\n%s", toRedis.Addr(), s.database, fleetAlone))
	n := &node{Proxy: p, t: t, conn: pgtest.Connect(t, p.URL(user, s.database))}
	n.warm(readItem, 1)

	toRedis.Cut()
	pgtest.Exec(t, s.direct, "alter role "+own+" nologin")
	pgtest.Exec(t, s.direct, "select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = $1", own)
	eventually(t, "the node notices", func() bool { return strings.HasPrefix(p.Server.Health().Fleet.Reason, "Postgres") })
	const write = "update items set n = n + 1 where id = 1"
	for _, statements := range [][]string{{write}, {"begin", write, "commit"}} {
		last := len(statements) - 1
		for _, sql := range statements[:last] {
			n.exec(sql)
		}
		if _, err := n.conn.Exec(t.Context(), statements[last]); sqlState(err) != "40001" || n.conn.PgConn().TxStatus() != 'I' {
			t.Fatalf("%s: got %v in status %c", statements, err, n.conn.PgConn().TxStatus())
		}
	}
	if _, err := n.conn.Exec(t.Context(), "update items set n = 5 where id = $1", 1); sqlState(err) != "40001" {
		t.Fatalf("got %v", err)
	}
	n.expect(0, readItem, 1)

	pgtest.Exec(t, s.direct, "alter role "+own+" login")
	eventually(t, "the node is on the roster", func() bool { return strings.HasPrefix(p.Server.Health().Fleet.Reason, "Redis") })
	n.exec(write)
	toRedis.Heal()
	if got := n.warm(readItem, 1); got != 1 {
		t.Errorf("got %d, want only the write that was accepted", got)
	}
}

func TestStaleIfErrorOutlivesTheLease(t *testing.T) {
	t.Parallel()
	s := newSiteOn(t, pgtest.Start(t, localpg.Options{}))
	n := s.start(1, "[[rule]]\ntables = ['items']\nstale_if_error = '10m'\n")[0]
	n.warm(readItem, 1)
	must(t, s.postgres.Kill())
	eventually(t, "the lease is lost", func() bool { return n.Server.Health().Fleet.State != fleet.StateServing })
	n.expect(0, readItem, 1)
}

func TestNodesWithNoSharedFleetAreNoticed(t *testing.T) {
	t.Parallel()
	const warning = "shares no fleet"
	s := newSite(t)
	members := s.start(2, fleetAlone)
	members[0].warm(readItem, 1)
	members[1].warm(readItem, 1)
	solo := proxytest.Start(t, s.postgres.URL(user, "postgres"), fleetAlone)
	pgtest.Exec(t, pgtest.Connect(t, solo.URL(user, s.database)), readItem, 1)
	eventually(t, "both members are logged", func() bool { return strings.Count(solo.Logs(), warning) == 2 })
	if strings.Count(members[1].Logs(), warning) > 1 {
		t.Error("a member of the fleet was taken for a stranger")
	}
}
