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
)

var seed = maphash.MakeSeed()

func hash(key []byte) uint64 { return maphash.Bytes(seed, key) }

// Store keeps entries in bounded memory. It never judges their freshness.
type Store struct {
	entries      *ristretto.Cache[uint64, *Entry]
	recent       [recentCount]atomic.Pointer[Entry]
	count, bytes atomic.Int64
}

// NewStore returns a store that holds about capacity bytes.
func NewStore(capacity int64) (*Store, error) {
	s := &Store{}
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

// Put stores an entry. Unless it loses its place to more popular ones, the next Get finds it.
func (s *Store) Put(e *Entry) {
	h, size := hash(e.Key), e.size()
	if s.entries.Set(h, e, size) {
		s.count.Add(1)
		s.bytes.Add(size)
	}
	if size <= recentMaxSize {
		s.recent[h%recentCount].Store(e)
		return
	}
	// Waiting also keeps large entries from piling up in ristretto's queue.
	s.entries.Wait()
}

// Usage returns how many entries and bytes are held.
func (s *Store) Usage() (entries, bytes int64) { return s.count.Load(), s.bytes.Load() }

// Close frees the store. No call may be in progress or follow.
func (s *Store) Close() { s.entries.Close() }

func (s *Store) forget(e *Entry) {
	if e != nil {
		s.count.Add(-1)
		s.bytes.Add(-e.size())
	}
}
