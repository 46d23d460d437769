package filter

import (
	"math/bits"
	"sync/atomic"

	"github.com/pgmemo/pgmemo/internal/slot"
)

// An absent key passes with probability fill^hashes, where fill is the share of bits that are set.
const (
	hashes = 8
	// bitsPerKey fills a new filter to 0.36, and lets the table grow by 40% before it is crowded.
	bitsPerKey = 18
	minKeys    = 4096

	crowdedFill = 0.47 // 0.24% pass
	maxFill     = 0.51 // 0.46% pass
)

// bloom is a Bloom filter that can be read and added to at once, without a lock.
type bloom struct {
	words []atomic.Uint64
	// ones counts the bits that are set, and keys the additions that set any.
	ones, keys atomic.Uint64
}

func newBloom(keys uint64) *bloom {
	return &bloom{words: make([]atomic.Uint64, max(keys, minKeys)*bitsPerKey/64)}
}

func (b *bloom) add(v slot.Value) {
	state, set := uint64(v), uint64(0)
	for range hashes {
		if word, bit := b.next(&state); word.Load()&bit == 0 && word.Or(bit)&bit == 0 {
			set++
		}
	}
	if set > 0 {
		b.ones.Add(set)
		b.keys.Add(1)
	}
}

func (b *bloom) lacks(v slot.Value) bool {
	state := uint64(v)
	for range hashes {
		if word, bit := b.next(&state); word.Load()&bit == 0 {
			return true
		}
	}
	return false
}

// next picks a bit with a step of splitmix64, since an integer's Value is the integer itself.
func (b *bloom) next(state *uint64) (word *atomic.Uint64, bit uint64) {
	*state += 0x9e3779b97f4a7c15
	x := *state
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	x ^= x >> 31
	index, _ := bits.Mul64(x, uint64(len(b.words)))
	return &b.words[index], 1 << (x % 64)
}

func (b *bloom) fill() float64 { return float64(b.ones.Load()) / float64(64*len(b.words)) }

func (b *bloom) bytes() uint64 { return 8 * uint64(len(b.words)) }
