package stats

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryStatementIsCountedOnce(t *testing.T) {
	r := New()
	q := r.Query(0xab, "SELECT $1")
	q.Describe([]string{"public.t"}, "catalogue")
	q.Served(Hit, 100, time.Millisecond)
	q.Served(Collapsed, 50, time.Millisecond)
	q.Missed(CauseCold)
	q.Fetched(100, 3*time.Millisecond)
	q.Bypassed("volatile")
	q.Forwarded()
	q.Shadowed(true, time.Second)
	q.Shadowed(false, time.Second)
	q.ShadowedWithFeed(time.Minute)
	r.Query(1, "never run")

	want := Counters{
		Outcomes:    Outcomes{"hit": 1, "empty_hit": 0, "stale_hit": 0, "filtered": 0, "collapsed": 1, "miss": 4, "bypass": 1, "other": 1},
		Causes:      map[string]uint64{"cold": 1, "shadow": 2, "expired": 1},
		Reasons:     map[string]uint64{"volatile": 1},
		ServedBytes: 150, Saved: 2 * time.Millisecond, Fetches: 1, FetchedBytes: 100, Cost: 3 * time.Millisecond,
		Shadow: Shadow{Matches: 1, Mismatches: 1, Saved: 2 * time.Second, FeedHits: 1, FeedSaved: time.Minute},
	}
	if got := r.Totals(); !reflect.DeepEqual(got, want) {
		t.Errorf("totals\n got %+v\nwant %+v", got, want)
	}
	if got := r.Queries(); !reflect.DeepEqual(got, []QuerySnapshot{{"00000000000000ab", "SELECT $1", []string{"public.t"}, "catalogue", want}}) {
		t.Errorf("queries: %+v", got)
	}
	if o := want.Outcomes; o.Calls() != 8 || o.HitRatio() != 2.0/7 || r.Count(Miss) != 4 {
		t.Errorf("calls %d, ratio %v, misses %d", o.Calls(), o.HitRatio(), r.Count(Miss))
	}
}

func TestFingerprintsAndLabelsAreBoundedAndNothingIsLost(t *testing.T) {
	const workers, fingerprints, reasons = 4, MaxQueries + 500, 100
	r := New()
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for i := range uint64(fingerprints) {
				r.Query(i, "q").Served(Hit, 1, 0)
				r.Query(0, "q").Bypassed(fmt.Sprint(i % reasons))
			}
		})
	}
	wg.Go(func() { r.Totals() })
	wg.Wait()

	queries := r.Queries()
	if len(queries) != MaxQueries+1 {
		t.Fatalf("%d fingerprints", len(queries))
	}
	if last := queries[MaxQueries]; last.Fingerprint != "" || last.Outcomes.Of(Hit) != workers*500 {
		t.Errorf("overflow: %+v", last)
	}
	var bypasses uint64
	for _, n := range r.Reasons() {
		bypasses += n
	}
	if r.Count(Hit) != workers*fingerprints || bypasses != workers*fingerprints || len(r.Reasons()) != maxLabels+1 {
		t.Errorf("%d hits, %d bypasses for %d reasons", r.Count(Hit), bypasses, len(r.Reasons()))
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	r := New()
	count := func() {
		q := r.Query(1<<40, "q")
		q.Served(Hit, 10, time.Millisecond)
		q.Bypassed("volatile")
	}
	if n := testing.AllocsPerRun(100, count); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestSummaryCoversOneIntervalAndSkipsIdleOnes(t *testing.T) {
	var out bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		r := New()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go r.Summarize(ctx, slog.New(slog.NewJSONHandler(&out, nil)), time.Minute)
		r.Query(1, "first").Missed(CauseCold)
		time.Sleep(150 * time.Second)
		r.Query(1, "first").Served(Hit, 1, 0)
		for range 3 {
			r.Query(2, "second").Bypassed("volatile")
		}
		time.Sleep(time.Minute)
	})
	type line struct {
		Hit, Miss, Bypass int
		Top               []busyQuery
	}
	var got []line
	for d := json.NewDecoder(&out); d.More(); {
		got = append(got, line{})
		if err := d.Decode(&got[len(got)-1]); err != nil {
			t.Fatal(err)
		}
	}
	want := []line{
		{Miss: 1, Top: []busyQuery{{"0000000000000001", 1, 0, "first"}}},
		{Hit: 1, Bypass: 3, Top: []busyQuery{{"0000000000000002", 3, 0, "second"}, {"0000000000000001", 1, 1, "first"}}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func BenchmarkServed(b *testing.B) {
	q := New().Query(1, "q")
	for b.Loop() {
		q.Served(Hit, 100, time.Millisecond)
	}
}
