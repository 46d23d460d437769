package cache

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// recentCount small entries are also kept aside, since ristretto applies a Set later or never.
	recentCount   = 1024
	recentMaxSize = 4096
	// bytesPerCounter gives ristretto several frequency counters for each entry that fits.
	bytesPerCounter = 64
	// Once empty results hold 1/emptyShare of the store, another is kept only when it comes again.
	emptyShare = 32
	// bytesPerSighting remembers about as many keys as the store could hold empty results.
	bytesPerSighting = 512
)

var seed = maphash.MakeSeed()

func hash(key []byte) uint64 { return maphash.Bytes(seed, key) }

// Store keeps entries in bounded memory. It never judges their freshness.
type Store struct {
	entries      *ristretto.Cache[uint64, *Entry]
	recent       [recentCount]atomic.Pointer[Entry]
	count, bytes atomic.Int64

	emptyBytes  atomic.Int64
	emptyBudget int64
	// sightings holds parts of the hashes of empty results that were turned away.
	sightings []atomic.Uint32
}

// NewStore returns a store that holds about capacity bytes.
func NewStore(capacity int64) (*Store, error) {
	s := &Store{emptyBudget: capacity / emptyShare, sightings: make([]atomic.Uint32, capacity/bytesPerSighting+1)}
	entries, err := ristretto.NewCache(&ristretto.Config[uint64, *Entry]{
		NumCounters:        max(capacity/bytesPerCounter, 1024),
		MaxCost:            capacity,
		BufferItems:        256,
		IgnoreInternalCost: true,
		KeyToHash:          func(key uint64) (uint64, uint64) { return key, 0 },
		OnExit:             s.forget,
	})
	if err != nil {
		return nil, fmt.Errorf("making the cache: %w", err)
	}
	s.entries = entries
	return s, nil
}

// Get returns the entry with that key, or nil.
func (s *Store) Get(key []byte) *Entry {
	h := hash(key)
	e, ok := s.entries.Get(h)
	if !ok {
		e = s.recent[h%recentCount].Load()
	}
	if e == nil || !bytes.Equal(e.Key, key) {
		return nil
	}
	return e
}

// Put stores an entry. Unless it loses its place to others, the next Get finds it.
func (s *Store) Put(e *Entry) {
	h, size := hash(e.Key), e.size()
	if s.admits(h, e) && s.entries.Set(h, e, size) {
		s.account(e, 1)
	}
	if size <= recentMaxSize {
		s.recent[h%recentCount].Store(e)
		return
	}
	// Waiting also keeps large entries from piling up in ristretto's queue.
	s.entries.Wait()
}

// admits keeps a crawl over absent keys from filling memory with answers that nobody reads again.
func (s *Store) admits(h uint64, e *Entry) bool {
	if !e.Empty || s.emptyBytes.Load() < s.emptyBudget {
		return true
	}
	tag := uint32(h >> 32)
	return s.sightings[h%uint64(len(s.sightings))].Swap(tag) == tag
}

// Usage returns how many entries and bytes are held.
func (s *Store) Usage() (entries, bytes int64) { return s.count.Load(), s.bytes.Load() }

// Close frees the store. No call may be in progress or follow.
func (s *Store) Close() { s.entries.Close() }

func (s *Store) forget(e *Entry) {
	if e != nil {
		s.account(e, -1)
	}
}

func (s *Store) account(e *Entry, sign int64) {
	size := sign * e.size()
	s.count.Add(sign)
	s.bytes.Add(size)
	if e.Empty {
		s.emptyBytes.Add(size)
	}
}
