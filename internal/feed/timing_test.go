package feed

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// missingStandby stalls the commits of whoever sets synchronous_commit = on.
var missingStandby = localpg.Options{Settings: map[string]string{"synchronous_standby_names": "missing", "synchronous_commit": "local"}}

func TestCatchUpNeverSucceedsEarly(t *testing.T) {
	r := newRig(t, pgtest.Shared(t)).start()
	var writers sync.WaitGroup
	var successes atomic.Int64
	for writer, mode := range []string{"on", "on", "on", "off"} {
		conn := r.session("set synchronous_commit = " + mode)
		rounds := map[string]int{"on": 200, "off": 20}[mode]
		writers.Go(func() {
			for i := range rounds {
				id := int64(writer*1000 + i)
				if _, err := conn.Exec(t.Context(), "insert into items values ($1)", id); err != nil {
					t.Error(err)
					return
				}
				if !r.CatchUp(t.Context()) {
					continue
				}
				if successes.Add(1); !r.applied(item(id)) {
					t.Errorf("caught up without row %d (synchronous_commit = %s)", id, mode)
				}
			}
		})
	}
	writers.Wait()
	if successes.Load() < 100 {
		t.Errorf("only %d of 620 calls succeeded", successes.Load())
	}
}

func TestUnflushedWAL(t *testing.T) {
	r := newRig(t, pgtest.Start(t, localpg.Options{Settings: map[string]string{"wal_writer_delay": "10s", "autovacuum": "off"}})).start()
	const unflushed = "select (pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn())::int"

	t.Run("of an open transaction does not stop the heartbeat", func(t *testing.T) {
		open := r.session("begin; insert into items values (1)")
		if r.current(); r.number(unflushed) != 1 {
			t.Error("the heartbeat waited for a flush")
		}
		pgtest.Exec(t, open, "commit")
	})
	t.Run("of an asynchronous commit does", func(t *testing.T) {
		r.session("set synchronous_commit = off; insert into items values (2)")
		if r.CatchUp(t.Context()) && !r.applied(item(2)) {
			t.Error("caught up without the commit")
		}
		r.exec("insert into items values (3)")
		if r.current(); !r.applied(item(2)) {
			t.Error("the commit was lost")
		}
	})
}

func TestCommitHeldByAStandby(t *testing.T) {
	server := pgtest.Start(t, missingStandby)

	t.Run("is applied only once it is visible", func(t *testing.T) {
		r := newRig(t, server).start()
		release := r.stall("insert into items values (1)")
		r.exec("insert into items values (2)")
		r.current()
		if r.applied(item(1)) || !r.applied(item(2)) || len(r.arrivals) != 2 {
			t.Errorf("held applied: %t, later applied: %t, arrivals: %v", r.applied(item(1)), r.applied(item(2)), r.arrivals)
		}
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if r.Settle(brief) == nil {
			t.Error("settled while a key that has arrived is invisible")
		}
		release()
		if err := r.Settle(r.patiently()); err != nil || !r.applied(item(1)) {
			t.Errorf("settled with %v, applied: %t", err, r.applied(item(1)))
		}
	})

	t.Run("widens a table that was loaded meanwhile", func(t *testing.T) {
		r := newRig(t, server)
		delete(r.tables, "public.items")
		decoded := make(chan struct{})
		r.onResolve = sync.OnceFunc(func() { close(decoded) })
		release := r.start().stall("insert into items values (1)")
		<-decoded
		r.locked(func() { r.tables["public.items"] = items })
		release()
		if r.current(); !r.applied(items.Whole()) || !slices.ContainsFunc(r.arrivals, func(k slot.Known) bool { return !k.OK }) {
			t.Errorf("slots %x, arrivals %v", r.ids, r.arrivals)
		}
	})

	t.Run("from before the slot's start delays the stream", func(t *testing.T) {
		r := newRig(t, server)
		// The slot waits for two generations of writers in turn, and not for a third.
		waitFor := func(xid int) {
			r.eventually("the slot waiting", func() bool {
				return r.number(fmt.Sprintf("select count(*) from pg_locks where not granted and transactionid::text = '%d'", xid)) == 1
			})
		}
		const newest = "select max(backend_xid::text::int) from pg_stat_activity"
		first := r.session("begin; insert into items values (1)")
		r.launch()
		waitFor(r.number(newest))
		second := r.session("begin; insert into items values (2)")
		pgtest.Exec(t, first, "commit")
		waitFor(r.number(newest))
		release := r.stall("insert into items values (3)")
		pgtest.Exec(t, second, "commit")
		r.eventually("the slot", func() bool { return r.number("select count(confirmed_flush_lsn)"+ownSlots) == 1 })
		r.eventually("the wait for writers", func() bool {
			return r.number("select count(*) from pg_stat_activity where application_name = 'pgmemo' and query like '%backend_xid%'") == 1
		})
		released := time.Now()
		release()
		if since := r.current(); since.Before(released) {
			t.Error("the feed vouched for a time before the commit was visible")
		}
	})
}

func TestHeartbeats(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	h := heartbeats{met: probe{at(0), snapshot{next: 10}, 100}}
	expect := func(position uint64, second int) {
		t.Helper()
		if got := h.advance(position); !got.Equal(at(second)) {
			t.Errorf("current as of %d, want %d", got.Unix(), second)
		}
	}
	h.add(probe{at(1), snapshot{13, []uint64{11}}, 200})
	h.count(9)
	h.count(10)
	expect(150, 0)
	h.count(12)
	expect(150, 1)
	for i := range 1000 {
		h.add(probe{at(2 + i), snapshot{next: uint64(20 + i)}, uint64(300 + i)})
	}
	if len(h.waiting) > maxBeats {
		t.Errorf("%d probes kept", len(h.waiting))
	}
	expect(301, 3)
	expect(1298, maxBeats)
	expect(1299, 1001)
}

func TestSnapshotAcrossWraparound(t *testing.T) {
	s, err := parseSnapshot("4294967290:4294967301:4294967290,4294967299")
	if err != nil {
		t.Fatal(err)
	}
	for xid, want := range map[uint32]bool{4294967289: true, 4294967290: false, 4294967295: true, 3: false, 4: true, 5: false, 6: false} {
		if s.finished(xid) != want {
			t.Errorf("finished(%d) is not %t", xid, want)
		}
	}
}

func TestRecordEnd(t *testing.T) {
	const page, segment = 8192, 16 << 20
	for insert, want := range map[uint64]uint64{page + 24: page, page + 40: page + 40, segment + 40: segment, segment + 48: segment + 48} {
		if got := recordEnd(insert, page, segment); got != want {
			t.Errorf("recordEnd(%d) = %d, want %d", insert, got, want)
		}
	}
}

// BenchmarkCommitToApply reports the delay from sending a one-row commit to its Apply.
func BenchmarkCommitToApply(b *testing.B) {
	r := newRig(b, pgtest.Shared(b))
	applied := make(chan time.Time, 1)
	r.onApply = func() { applied <- time.Now() }
	r.start()
	var delays []time.Duration
	for b.Loop() {
		sent := time.Now()
		pgtest.Exec(b, r.conn, "insert into items values ($1)", len(delays))
		delays = append(delays, (<-applied).Sub(sent))
	}
	slices.Sort(delays)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "p99-ms")
}
