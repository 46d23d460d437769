package query

import (
	"hash/maphash"
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Shapes remembers the Shape of texts, within a budget of bytes. It is safe for concurrent use.
type Shapes struct {
	seed maphash.Seed
	// buckets are chains that readers walk without a lock. A removed entry keeps its link.
	buckets []atomic.Pointer[memoEntry]
	budget  int64

	mu    sync.Mutex
	bytes int64
	// queue has every entry, oldest first. One that was used since its last turn goes round again.
	queue []*memoEntry
}

type memoEntry struct {
	key   string
	hash  uint64
	shape *Shape
	size  int64
	next  atomic.Pointer[memoEntry]
	used  atomic.Bool
}

// NewShapes returns a memo that holds about maxBytes.
func NewShapes(maxBytes int64) *Shapes {
	buckets := 1 << bits.Len64(uint64(min(max(maxBytes, 0)>>10, 1<<20)))
	return &Shapes{
		seed:    maphash.MakeSeed(),
		buckets: make([]atomic.Pointer[memoEntry], buckets),
		budget:  maxBytes - int64(buckets)*8,
	}
}

// Lookup returns the shape of t, never nil. For a shape that it remembers it neither allocates nor locks.
func (m *Shapes) Lookup(t *Text) *Shape {
	hash := maphash.Bytes(m.seed, t.Shape)
	if s := m.find(hash, t.Shape); s != nil {
		return s
	}
	s := newShape(t.Shape)
	size := int64(len(t.Shape)) + int64(unsafe.Sizeof(memoEntry{})) + s.size()
	if size > m.budget/4 {
		return s
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if first := m.find(hash, t.Shape); first != nil {
		return first
	}
	m.makeRoom(size)
	e := &memoEntry{key: string(t.Shape), hash: hash, shape: s, size: size}
	e.next.Store(m.bucket(hash).Load())
	m.bucket(hash).Store(e)
	m.queue, m.bytes = append(m.queue, e), m.bytes+size
	return s
}

func (m *Shapes) bucket(hash uint64) *atomic.Pointer[memoEntry] {
	return &m.buckets[hash&uint64(len(m.buckets)-1)]
}

func (m *Shapes) find(hash uint64, key []byte) *Shape {
	for e := m.bucket(hash).Load(); e != nil; e = e.next.Load() {
		if e.hash == hash && e.key == string(key) {
			// Writing every time would bounce the cache line between cores.
			if !e.used.Load() {
				e.used.Store(true)
			}
			return e.shape
		}
	}
	return nil
}

func (m *Shapes) makeRoom(size int64) {
	for reprieves := len(m.queue); m.bytes+size > m.budget; reprieves-- {
		e := m.queue[0]
		m.queue[0], m.queue = nil, m.queue[1:]
		if reprieves > 0 && e.used.Swap(false) {
			m.queue = append(m.queue, e)
			continue
		}
		link := m.bucket(e.hash)
		for link.Load() != e {
			link = &link.Load().next
		}
		link.Store(e.next.Load())
		m.bytes -= e.size
	}
}

// size estimates the memory that s holds.
func (s *Shape) size() int64 {
	const perElement = 128 // a header and a name of at most 63 bytes
	elements := 1 + len(s.Prepared) + len(s.Forgets) + len(s.databases)
	for _, form := range s.switches {
		elements += 1 + len(form.args)
	}
	return int64(int(unsafe.Sizeof(*s)) + len(s.Display) + cap(s.Statements)*int(unsafe.Sizeof(Statement{})) + elements*perElement)
}
