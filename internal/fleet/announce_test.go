//go:build redis

package fleet

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/localredis"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// checkWrites has each node write, and requires the others to be safe until it is done.
func checkWrites(t *testing.T, nodes ...*member) {
	t.Helper()
	for _, writer := range nodes {
		id := random()
		done := writer.announce(id, 0)
		for _, other := range nodes {
			if other != writer && !other.safe(id) {
				t.Fatal("a node serves in ignorance of an announced write")
			}
		}
		done()
		for _, other := range nodes {
			eventually(t, "the write is finished", func() bool { return !other.busy(id) })
		}
	}
}

func TestWriteIsBusyEverywhereUntilDone(t *testing.T) {
	nodes := newSite(t).fleet(3)
	for range 30 {
		checkWrites(t, nodes...)
	}
	sent := Write{Database: "shop", Slots: []slot.ID{1, 2}, Effects: query.Rows | query.Schema, Backend: 7}
	_, err := nodes[0].Announce(t.Context(), sent)
	must(t, err)
	eventually(t, "the write arrives whole", func() bool { return reflect.DeepEqual(*nodes[1].last.Load(), sent) })
	if nodes[0].busy(1) {
		t.Error("the writer heard its own write")
	}
	eventually(t, "three nodes are counted", func() bool { return nodes[0].Status() == Status{State: StateServing, Nodes: 3} })
}

func TestHugeWriteWidensToTheCluster(t *testing.T) {
	nodes := newSite(t).fleet(2)
	_, err := nodes[0].Announce(t.Context(), Write{Slots: make([]slot.ID, maxSlots+1)})
	must(t, err)
	if !nodes[1].safe(slot.Cluster) {
		t.Fatal("the cluster's slot is not busy")
	}
}

func TestNewNodeLearnsOfOpenWrites(t *testing.T) {
	s := newSite(t)
	done := s.fleet(1)[0].announce(1, 0)
	late := s.fleet(1)[0]
	if !late.busy(1) {
		t.Fatal("the new node serves without the write that was open when it came")
	}
	done()
	eventually(t, "the write is finished", func() bool { return !late.busy(1) })
}

func TestSilentNodeIsOutlasted(t *testing.T) {
	nodes := newSite(t).fleet(3)
	writer, silent := nodes[0], nodes[1]
	resets := silent.resets.Load()
	silent.isolate()
	done := writer.announce(1, 0)
	if silent.serving() || !nodes[2].safe(1) {
		t.Fatal("the write was cleared while a node could still serve old rows")
	}
	silent.heal()
	awaitServing(t, silent)
	if !silent.busy(1) || silent.resets.Load() == resets {
		t.Fatal("the node came back without a reset, or without the open write")
	}
	done()
	checkWrites(t, nodes...)
}

// Two masters after a failover: each node finds its own Redis healthy, and neither hears the other.
func TestNodesOnDifferentRedisServersNeverServeStale(t *testing.T) {
	s := newSite(t)
	first := s.fleet(1)[0]
	s.redis = startRedis(t, localredis.Options{})
	second := s.start()
	second.announce(1, 0)
	if first.serving() {
		t.Fatal("a node that cannot hear the writer still serves")
	}
	for _, m := range []*member{first, second} {
		eventually(t, "the status says why", func() bool { return strings.Contains(m.Status().Reason, "the same Redis") })
	}
	second.stop()
	awaitServing(t, first)
}

func TestWriterCutOffFromRedisStopsTheOthersThroughPostgres(t *testing.T) {
	nodes := newSite(t).fleet(3)
	nodes[0].toRedis.Cut()
	done := nodes[0].announce(1, 0)
	if nodes[1].serving() || nodes[2].serving() {
		t.Fatal("nodes serve beside a writer that they cannot hear")
	}
	nodes[0].toRedis.Reset()
	nodes[0].toRedis.Heal()
	awaitServing(t, nodes...)
	if !nodes[1].busy(1) || !nodes[2].busy(1) {
		t.Fatal("nodes came back without the open write")
	}
	done()
	checkWrites(t, nodes...)
}

func TestIsolatedWriterRefuses(t *testing.T) {
	nodes := newSite(t).fleet(2)
	nodes[0].isolate()
	if _, err := nodes[0].Announce(t.Context(), Write{Slots: []slot.ID{1}}); !errors.Is(err, ErrUnreachable) {
		t.Fatalf("got %v, want ErrUnreachable", err)
	}
	if status := nodes[0].Status(); status.State != StateCutOff {
		t.Errorf("status is %+v", status)
	}
	nodes[0].heal()
	awaitServing(t, nodes...)
	checkWrites(t, nodes...)
	eventually(t, "the refused write is finished", func() bool { return !nodes[1].busy(1) })
}

func TestVanishedWritersMarksLastAsLongAsItsBackend(t *testing.T) {
	s := newSite(t)
	nodes := s.fleet(2)
	backend := pgtest.Connect(t, s.postgres.URL(localpg.Superuser, "postgres"))
	nodes[0].announce(1, backend.PgConn().PID())
	nodes[0].announce(2, 0)
	nodes[0].isolate()
	eventually(t, "the write with no backend is finished", func() bool { return !nodes[1].busy(2) })
	late := s.fleet(1)[0]
	if !nodes[1].busy(1) || !late.busy(1) {
		t.Fatal("the marks are gone while the commit can still happen")
	}
	must(t, backend.Close(t.Context()))
	eventually(t, "the write is finished", func() bool { return !nodes[1].busy(1) && !late.busy(1) })
}

func TestLostDoneIsAskedFor(t *testing.T) {
	nodes := newSite(t).fleet(2)
	done := nodes[0].announce(1, 0)
	nodes[1].toRedis.Cut()
	done()
	eventually(t, "the node notices the cut", func() bool { return nodes[1].link.health() != nil })
	nodes[1].toRedis.Reset()
	nodes[1].toRedis.Heal()
	eventually(t, "the write is finished", func() bool { return !nodes[1].busy(1) })
}

func TestWritesOutliveRedis(t *testing.T) {
	s := newSite(t)
	nodes := s.fleet(2)
	must(t, command(t, redisClient(t, s.redis), "FLUSHALL").Error())
	checkWrites(t, nodes...)

	for _, fault := range []struct{ begin, end func() error }{
		{s.redis.Freeze, s.redis.Thaw},
		{s.redis.Kill, func() error { return s.redis.Restart(t.Context()) }},
	} {
		must(t, fault.begin())
		checkWrites(t, nodes...)
		eventually(t, "reads go to Postgres", func() bool { return !nodes[0].serving() && !nodes[1].serving() })
		must(t, fault.end())
		awaitServing(t, nodes...)
		checkWrites(t, nodes...)
	}
}

func TestFleetOutlivesPostgres(t *testing.T) {
	s := newSite(t)
	s.postgres = pgtest.Start(t, localpg.Options{})
	nodes := s.fleet(2)
	must(t, s.postgres.Shutdown())
	eventually(t, "nobody serves", func() bool { return !nodes[0].serving() && !nodes[1].serving() })
	must(t, s.postgres.Restart(t.Context()))
	awaitServing(t, nodes...)
	checkWrites(t, nodes...)
}

// A node whose connection Postgres has ended may not know it, and serves out its term.
func TestNodeThatLeftTheRosterUnawareIsOutlasted(t *testing.T) {
	s := newSite(t)
	unaware := s.fleet(1, func(o *Options) { o.Lease = 3 * testLease })[0]
	writer := s.fleet(1)[0]
	admin := pgtest.Connect(t, s.postgres.URL(localpg.Superuser, "postgres"))
	unaware.mu.Lock()
	pid := unaware.view.pid
	unaware.mu.Unlock()
	unaware.isolate()
	pgtest.Exec(t, admin, "select pg_terminate_backend($1)", pid)
	writer.announce(1, 0)
	if unaware.serving() {
		t.Fatal("the write was cleared within the other node's longer lease")
	}
}
