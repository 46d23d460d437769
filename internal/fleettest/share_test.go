//go:build redis

package fleettest

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

// patient keeps a busy test machine from turning a peer's answer into a timeout.
const patient = "lease = '5s'\n"

// newCountingSite is a site whose Postgres counts executions.
func newCountingSite(t *testing.T) *site {
	t.Parallel()
	s := newSiteOn(t, pgtest.Start(t, localpg.Options{Settings: map[string]string{"shared_preload_libraries": "pg_stat_statements"}}))
	pgtest.Exec(t, s.direct, "create extension pg_stat_statements")
	return s
}

func (s *site) expectExecutions(want int) {
	s.t.Helper()
	var got int
	must(s.t, s.direct.QueryRow(s.t.Context(), "select sum(calls) from pg_stat_statements where query = $1", slowRead).Scan(&got))
	if got != want {
		s.t.Fatalf("Postgres ran the read %d times, want %d", got, want)
	}
}

func TestNinetyClientsOnThreeNodesCauseOneExecution(t *testing.T) {
	for name, toml := range map[string]string{"without the feed": fleetAlone, "with the feed": ""} {
		t.Run(name, func(t *testing.T) {
			s := newCountingSite(t)
			nodes := s.start(3, patient+toml)
			var clients sync.WaitGroup
			start := make(chan struct{})
			for i := range 90 {
				if i < 3 && toml == "" {
					awaitFeed(nodes[i])
				}
				conn := pgtest.Connect(t, nodes[i%3].URL(user, s.database))
				clients.Go(func() {
					<-start
					got := -1
					if err := conn.QueryRow(t.Context(), slowRead).Scan(&got); err != nil || got != 0 {
						t.Errorf("got %d, %v", got, err)
					}
				})
			}
			close(start)
			clients.Wait()
			s.expectExecutions(1)
		})
	}
}

func TestNewNodeWarmsFromItsPeers(t *testing.T) {
	s := newCountingSite(t)
	first := s.start(1, patient)[0]
	awaitFeed(first)
	first.expect(0, slowRead)
	// By the time that it serves, the result is older than both its feed and the one second that needs none.
	second := s.start(1, patient)[0]
	awaitFeed(second)
	second.expect(0, slowRead)
	second.warm(slowRead)
	s.expectExecutions(1)

	pgtest.Exec(t, s.direct, "update items set n = 1 where id = 1")
	eventually(t, "the outside write shows", func() bool { return second.read(slowRead) == 2 })
}

func TestSharedResultIsNotAdoptedAfterAChange(t *testing.T) {
	for name, c := range map[string]struct {
		toml, sql string
		outside   bool
	}{
		"write through a node":         {fleetAlone, "update items set n = 1 where id = 1", false},
		"outside write, with the feed": {"", "update items set n = 1 where id = 1", true},
		"outside DDL under a long TTL": {fleetAlone, "alter table items alter n type int using 1", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			nodes := s.start(2, c.toml)
			if c.toml == "" {
				awaitFeed(nodes[0])
				awaitFeed(nodes[1])
			}
			nodes[0].warm(slowRead)
			if c.outside {
				pgtest.Exec(t, s.direct, c.sql)
			} else {
				nodes[1].exec(c.sql)
			}
			nodes[1].expect(2, slowRead)
		})
	}
}

func TestHitsAndCheapMissesDoNotAskRedis(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.start(2, fleetAlone)[0]
	redis, err := rueidis.NewClient(rueidis.MustParseURL(s.redis.URL()))
	must(t, err)
	defer redis.Close()
	// Each claim on a missing key looks it up in vain.
	claims := func() string {
		info, err := redis.Do(t.Context(), redis.B().Info().Section("stats").Build()).ToString()
		must(t, err)
		return regexp.MustCompile(`keyspace_misses:\d+`).FindString(info)
	}
	before := claims()
	if n.warm(slowRead); claims() == before {
		t.Fatal("a slow miss did not ask Redis")
	}
	id := 0
	eventually(t, "a run of hits and cheap misses leaves Redis alone", func() bool {
		before := claims()
		for range 10 {
			id++
			n.read(slowRead)
			n.exec(readItem, id)
		}
		return claims() == before
	})
}

func TestSharedResultKeepsItsAge(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	nodes := s.start(2, "[feed]\nmode = 'off'\n")
	nodes[0].expect(0, slowRead)
	pgtest.Exec(t, s.direct, "update items set n = 1 where id = 1")
	bound := time.After(time.Second)
	time.Sleep(500 * time.Millisecond)
	nodes[1].read(slowRead)
	<-bound
	nodes[1].expect(2, slowRead)
}

func TestSharedResultDoesNotCrossRoles(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	role := s.database + "_nobody"
	pgtest.Exec(t, s.direct, "create role "+role)
	nodes := s.start(2, fleetAlone)
	nodes[0].warm(slowRead)
	nodes[1].exec("set role " + role)
	if _, err := nodes[1].conn.Exec(t.Context(), slowRead); sqlState(err) != "42501" {
		t.Fatalf("got %v, want a refusal", err)
	}
}

func TestStatementTimeoutEndsTheWaitForAPeer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	nodes := s.start(2, fleetAlone)
	nodes[1].exec("set statement_timeout = '300ms'")
	for _, n := range nodes {
		n.warm(readItem, 1)
		_, err := n.conn.Prepare(t.Context(), slowRead, slowRead)
		must(t, err)
		n.read(slowRead)
	}
	nodes[0].exec("update items set n = 1 where id = 1")
	pgtest.Exec(t, s.direct, "begin; lock table items")
	leader := make(chan error)
	go func() { leader <- nodes[0].conn.QueryRow(context.Background(), slowRead).Scan(new(int)) }()
	eventually(t, "the leader is blocked", func() bool {
		var blocked bool
		must(t, s.direct.QueryRow(t.Context(), "select exists (select from pg_locks where relation = 'items'::regclass and not granted "+
			"and database = (select oid from pg_database where datname = current_database()))").Scan(&blocked))
		return blocked
	})
	err := nodes[1].conn.QueryRow(t.Context(), slowRead).Scan(new(int))
	_, rollback := s.direct.Exec(t.Context(), "rollback")
	must(t, errors.Join(rollback, <-leader))
	if sqlState(err) != "57014" {
		t.Fatalf("got %v, want a timeout", err)
	}
	nodes[1].exec("reset statement_timeout")
	nodes[1].expect(2, slowRead)
}
