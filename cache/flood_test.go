//go:build !race

// The race detector makes sync.Pool drop items, and ristretto counts reads in one.

package cache

import (
	"fmt"
	"testing"
)

func TestAFloodOfNewKeysLeavesTheHotSet(t *testing.T) {
	const hot = 500
	store := newStore(t, 1<<20)
	hits, reads := 0, 0
	for i := range 100_000 {
		key := fmt.Append(nil, "hot", i/2%hot)
		if i%2 == 1 {
			key = fmt.Append(nil, "flood", i)
		}
		found := store.Get(key) != nil
		if !found {
			store.Put(&Entry{Key: key, Data: make([]byte, 100)})
		}
		if i%64 == 0 {
			store.entries.Wait()
		}
		if i%2 == 0 && i > 20_000 {
			if reads++; found {
				hits++
			}
		}
	}
	if ratio := float64(hits) / float64(reads); ratio < 0.95 {
		t.Errorf("the hot set's hit ratio fell to %.3f", ratio)
	}
}
