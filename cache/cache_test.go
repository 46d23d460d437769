package cache

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// The clock is compared with a model that keeps every event.
func TestClockAgreesWithHistory(t *testing.T) {
	clock := NewClock()
	rapid.Check(t, func(t *rapid.T) {
		type read struct {
			slot      uint64
			stamp     Stamp
			overtaken bool
		}
		var reads []*read
		var marked []uint64
		slot := rapid.Uint64Range(0, 3)
		written := func(id uint64) {
			for _, r := range reads {
				r.overtaken = r.overtaken || r.slot == id
			}
		}
		defer func() { clock.Release(marked) }()
		t.Repeat(map[string]func(*rapid.T){
			"read": func(t *rapid.T) { reads = append(reads, &read{slot: slot.Draw(t, "slot"), stamp: clock.Now()}) },
			"mark": func(t *rapid.T) {
				marked = append(marked, slot.Draw(t, "slot"))
				clock.Mark(marked[len(marked)-1:])
			},
			"release": func(*rapid.T) {
				if len(marked) > 0 {
					clock.Release(marked[:1])
					written(marked[0])
					marked = marked[1:]
				}
			},
			"stamp": func(t *rapid.T) {
				id := slot.Draw(t, "slot")
				clock.Stamp(id)
				written(id)
			},
			"": func(t *rapid.T) {
				for _, r := range reads {
					want := !r.overtaken
					for _, id := range marked {
						want = want && id != r.slot
					}
					if got := clock.Fresh([]uint64{r.slot}, r.stamp); got != want {
						t.Fatalf("slot %d is fresh: %v, want %v", r.slot, got, want)
					}
				}
			},
		})
	})
}

func newStore(t *testing.T, capacity int64) *Store {
	store, err := NewStore(capacity)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

func TestAnEntryIsFoundAtOnce(t *testing.T) {
	store := newStore(t, 256<<20)
	for i := range 2000 {
		e := &Entry{Key: fmt.Append(nil, i), Data: make([]byte, i*5)}
		if store.Put(e); store.Get(e.Key) != e {
			t.Fatalf("entry %d is missing", i)
		}
	}
	if store.Get([]byte("never stored")) != nil {
		t.Error("found a key that was never stored")
	}
}

func TestStoreIsBounded(t *testing.T) {
	const capacity = 1 << 20
	store := newStore(t, capacity)
	for i := range 2000 {
		store.Put(&Entry{Key: fmt.Append(nil, i), Data: make([]byte, 8<<10)})
	}
	if entries, size := store.Usage(); entries == 0 || size > capacity {
		t.Errorf("%d entries take %d bytes of %d", entries, size, capacity)
	}
}

func TestJitterSpreadsExpiryAndOnlyShortens(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	perSecond := map[time.Duration]int{}
	for range 10_000 {
		life := (&Entry{Luck: random.Float32()}).Life(100*time.Second, 0.1)
		if life > 100*time.Second || life < 90*time.Second {
			t.Fatalf("a life of %v", life)
		}
		perSecond[life.Truncate(time.Second)]++
	}
	for second, count := range perSecond {
		if count > 1200 {
			t.Errorf("%d entries expire in second %v", count, second)
		}
	}
}

func TestOneReaderClaimsARefresh(t *testing.T) {
	var e Entry
	if !e.ClaimRefresh(100, 50) || e.ClaimRefresh(150, 50) || !e.ClaimRefresh(151, 50) {
		t.Error("a claim must hold for its patience, and no longer")
	}
}

func TestFlights(t *testing.T) {
	var flights Flights
	join := func(key string, joinable bool) (own, got *Flight) {
		own = &Flight{Key: []byte(key)}
		return own, flights.Join(own, func(*Flight) bool { return joinable })
	}
	first, _ := join("a", true)
	if own, got := join("b", true); got != own {
		t.Error("another key had to wait")
	}
	if _, got := join("a", true); got != first {
		t.Error("the same key did not wait")
	}
	second, got := join("a", false)
	if got != second {
		t.Error("an overtaken flight took a waiter")
	}
	first.Land(&Entry{Data: []byte("old")}, false)
	<-first.Done()
	if e, _ := first.Result(); !bytes.Equal(e.Data, []byte("old")) {
		t.Errorf("the waiter got %q", e.Data)
	}
	if _, got := join("a", true); got != second {
		t.Error("the old flight's landing removed the new one")
	}
	second.Land(nil, true)
	if own, got := join("a", true); got != own {
		t.Error("a flight that has landed took a waiter")
	}
}

func TestEmptyResultsPastTheirShareAreKeptOnlyIfTheyComeAgain(t *testing.T) {
	const capacity = 1 << 20
	store := newStore(t, capacity)
	put := func(key string) {
		store.Put(&Entry{Key: []byte(key), Empty: true})
		store.entries.Wait()
	}
	crawl := func(prefix string) {
		for i := range 20 * recentCount {
			put(fmt.Sprint(prefix, i))
		}
	}
	crawl("first")
	put("twice")
	if store.Get([]byte("twice")) == nil {
		t.Error("the latest empty result is not found")
	}
	put("twice")
	crawl("second")
	if store.Get([]byte("twice")) == nil {
		t.Error("an empty result that came twice was not kept")
	}
	if _, held := store.Usage(); held > capacity/16 {
		t.Errorf("the crawl holds %d bytes", held)
	}
}
