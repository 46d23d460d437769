//go:build redis

package fleet

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/slot"
)

var key = []byte("select 1")

func anyAge(*Shared) bool { return true }

// patient keeps a busy test machine from turning an answer into a timeout.
func patient(o *Options) { o.Lease = 3 * testLease }

func (m *member) vouch(sent cache.Time, ids ...slot.ID) Vouch {
	stamp := m.clock.Now()
	return func(context.Context) (Proof, bool) { return Proof{Sent: sent}, m.clock.Fresh(ids, stamp) }
}

func (m *member) lead() *Lease {
	m.t.Helper()
	shared, lease := m.Fetch(m.t.Context(), key, "origin", anyAge)
	if shared != nil || lease == nil {
		m.t.Fatalf("got %+v and lease %v, want only a lease", shared, lease)
	}
	m.t.Cleanup(lease.Abandon)
	return lease
}

func (m *member) publish(lease *Lease, payload string) {
	lease.Publish(Shared{Payload: []byte(payload), Slots: []slot.ID{1}}, time.Minute, m.vouch(cache.Now(), 1))
}

func (m *member) expect(payload string) *Shared {
	m.t.Helper()
	shared, lease := m.Fetch(m.t.Context(), key, "origin", anyAge)
	if shared == nil || lease != nil || string(shared.Payload) != payload || !slices.Equal(shared.Slots, []slot.ID{1}) {
		m.t.Fatalf("got %+v and lease %v, want %q", shared, lease, payload)
	}
	return shared
}

func (l *Lease) waiting() int {
	l.node.tier.mu.Lock()
	defer l.node.tier.mu.Unlock()
	return len(l.waiters)
}

func TestOneNodeFetchesAndTheOthersAreWoken(t *testing.T) {
	nodes := newSite(t).fleet(3, patient)
	lease, sent := nodes[0].lead(), cache.Now()
	results := make(chan *Shared, 2)
	for _, m := range nodes[1:] {
		go func() {
			shared, lease := m.Fetch(t.Context(), key, "origin", anyAge)
			lease.Abandon()
			results <- shared
		}()
	}
	// A third call shows that a waiter outstayed the lease's first expiry, and found it renewed.
	eventually(t, "the lease is renewed", func() bool { return lease.waiting() > 2 })
	lease.Publish(Shared{Payload: []byte("rows")}, time.Minute, nodes[0].vouch(sent))
	for range 2 {
		if shared := <-results; shared == nil || string(shared.Payload) != "rows" || shared.Sent > sent {
			t.Errorf("got %+v, want the rows and a time no later than %d", shared, sent)
		}
	}
}

func TestOvertakenResultIsRefetched(t *testing.T) {
	nodes := newSite(t).fleet(3, patient)
	nodes[0].publish(nodes[0].lead(), "old")
	nodes[1].expect("old")
	nodes[2].announce(1, 0)()
	eventually(t, "the write is finished", func() bool { return !nodes[1].busy(1) })
	nodes[1].publish(nodes[1].lead(), "new")
	nodes[2].expect("new")
}

func TestNewNodeWarmsFromAnAdopterAfterThePublisherLeft(t *testing.T) {
	s := newSite(t)
	nodes := s.fleet(2, patient)
	nodes[0].publish(nodes[0].lead(), "rows")
	shared := nodes[1].expect("rows")
	nodes[1].Offer(shared, nodes[1].vouch(shared.Sent, 1))
	nodes[0].stop()
	late := s.fleet(1, patient)[0]
	late.expect("rows")

	nodes[1].stop()
	late.lead()
}

func TestLeaseOfASilentHolderIsTakenOverAndItsLateFillRefused(t *testing.T) {
	s := newSite(t)
	nodes := s.fleet(3, patient)
	lost := nodes[0].lead()
	nodes[0].isolate()
	taken := nodes[1].lead()
	nodes[0].heal()
	awaitServing(t, nodes...)

	nodes[0].publish(lost, "late")
	eventually(t, "the late fill has been tried", func() bool {
		nodes[0].tier.mu.Lock()
		defer nodes[0].tier.mu.Unlock()
		return len(nodes[0].tier.leases) == 0
	})
	held, err := command(t, redisClient(t, s.redis), "GET", taken.name).AsBytes()
	if err != nil || !slices.Equal(held, taken.record.encode()) {
		t.Fatalf("Redis holds %q (%v), want the new lease", held, err)
	}
	nodes[1].publish(taken, "rows")
	nodes[2].expect("rows")
}

func TestAbandonedLeasePassesOn(t *testing.T) {
	nodes := newSite(t).fleet(2, patient)
	lease := nodes[0].lead()
	var next atomic.Pointer[Lease]
	var waiter sync.WaitGroup
	waiter.Go(func() {
		_, lease := nodes[1].Fetch(t.Context(), key, "origin", anyAge)
		next.Store(lease)
	})
	eventually(t, "the other node waits", func() bool { return lease.waiting() > 0 })
	lease.Abandon()
	waiter.Wait()
	if next.Load() == nil {
		t.Fatal("the waiter did not get the lease")
	}
	next.Load().Abandon()
}

func TestWaiterCanLeave(t *testing.T) {
	nodes := newSite(t).fleet(2, patient)
	held := nodes[0].lead()
	ctx, cancel := context.WithCancel(t.Context())
	var waiter sync.WaitGroup
	waiter.Go(func() {
		if shared, lease := nodes[1].Fetch(ctx, key, "origin", anyAge); shared != nil || lease != nil {
			t.Errorf("got %v and %v", shared, lease)
		}
	})
	eventually(t, "the other node waits", func() bool { return held.waiting() > 0 })
	cancel()
	waiter.Wait()
}

func TestDamagedOrForeignRecordIsAMiss(t *testing.T) {
	s := newSite(t)
	nodes, redis := s.fleet(2, patient), redisClient(t, s.redis)
	name := nodes[0].resultName(key, "origin")
	for _, damage := range [][]string{
		{"APPEND", name, "x"},
		{"SETRANGE", name, "0", "\x02"},
		{"SETRANGE", name, "18", "\xff\xff\xff\xff"},
		{"SET", name, "short"},
		{"SET", name, ""},
		{"SET", name, string(record{tag: tagLease, node: 5, token: 5}.encode())},
		{"EVAL", "redis.call('DEL', KEYS[1]) return redis.call('LPUSH', KEYS[1], 'x')", "1", name},
		{"FLUSHALL"},
	} {
		nodes[0].publish(nodes[0].lead(), "rows")
		nodes[1].expect("rows")
		must(t, command(t, redis, damage...).Error())
		nodes[1].lead().Abandon()
	}
	nodes[0].publish(nodes[0].lead(), "rows")
	nodes[1].expect("rows")
	shared, lease := nodes[1].Fetch(t.Context(), key, "another timeline", anyAge)
	if lease.Abandon(); shared != nil {
		t.Error("a result crossed origins")
	}
}

func TestNothingIsKeptInRedisWithoutShareResults(t *testing.T) {
	s := newSite(t)
	nodes := s.fleet(2, func(o *Options) { o.ShareResults = false })
	_, lease := nodes[0].Fetch(t.Context(), key, "origin", anyAge)
	nodes[0].publish(lease, "rows")
	checkWrites(t, nodes...)
	if keys, err := command(t, redisClient(t, s.redis), "DBSIZE").AsInt64(); keys != 0 || err != nil || lease != nil {
		t.Fatalf("Redis has %d keys (%v), and the lease is %v", keys, err, lease)
	}
}

func TestResultThatIsTooOldIsRefetched(t *testing.T) {
	nodes := newSite(t).fleet(2, patient)
	nodes[0].publish(nodes[0].lead(), "rows")
	nodes[1].expect("rows")
	shared, lease := nodes[1].Fetch(t.Context(), key, "origin", func(*Shared) bool { return false })
	if lease.Abandon(); shared != nil || lease == nil {
		t.Fatalf("got %+v and lease %v, want only a lease", shared, lease)
	}
}

func TestResultsPastTheBudgetAreKeptOnlyForTheirWaiters(t *testing.T) {
	s := newSite(t)
	nodes := s.fleet(2, patient, func(o *Options) { o.ShareBytes = 1 })
	lease := nodes[0].lead()
	nodes[0].publish(lease, "rows")
	nodes[1].expect("rows")
	left, err := command(t, redisClient(t, s.redis), "PTTL", lease.name).AsInt64()
	if err != nil || left > nodes[0].opts.Lease.Milliseconds() {
		t.Fatalf("the result has %d ms left (%v)", left, err)
	}
}
