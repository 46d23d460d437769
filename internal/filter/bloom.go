package filter

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	bloomfilter "github.com/bits-and-blooms/bloom/v3"

	"github.com/pgmemo/pgmemo/internal/slot"
)

const (
	hashes     = 8
	bitsPerKey = 18
	minKeys    = 4096

	// A filter's fill is its keys over those that it was sized for.
	crowdedFill = 1.4 // 0.21% of absent keys pass
	maxFill     = 1.6 // 0.45% pass
)

// bloom is a Bloom filter that is safe for concurrent use.
type bloom struct {
	sizedFor uint64
	// keys counts the additions that set any bit.
	keys atomic.Uint64

	mu   sync.RWMutex
	bits *bloomfilter.BloomFilter
}

func newBloom(keys uint64) *bloom {
	keys = max(keys, minKeys)
	return &bloom{sizedFor: keys, bits: bloomfilter.New(uint(keys*bitsPerKey), hashes)}
}

func (b *bloom) add(v slot.Value) {
	key := encode(v)
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.bits.TestOrAdd(key[:]) {
		b.keys.Add(1)
	}
}

func (b *bloom) lacks(v slot.Value) bool {
	key := encode(v)
	b.mu.RLock()
	defer b.mu.RUnlock()
	return !b.bits.Test(key[:])
}

func encode(v slot.Value) (key [8]byte) {
	binary.LittleEndian.PutUint64(key[:], uint64(v))
	return key
}

func (b *bloom) fill() float64 { return float64(b.keys.Load()) / float64(b.sizedFor) }

func (b *bloom) bytes() uint64 { return b.sizedFor * bitsPerKey / 8 }
