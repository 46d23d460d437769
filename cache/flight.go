package cache

import (
	"bytes"
	"sync"
)

const flightShards = 64

// Flights is the per-key mutex: of those who miss on one key, one leads and the rest wait.
// The zero value is ready for use.
type Flights struct {
	shards [flightShards]flightShard
}

type flightShard struct {
	sync.Mutex
	flights map[uint64]*Flight
}

// Flight is one fetch that others may wait for.
type Flight struct {
	Key []byte
	// Basis holds for whatever the answer turns out to be.
	Basis

	shard *flightShard
	hash  uint64
	done  chan struct{} // made by the first waiter
	entry *Entry
	retry bool
}

// Join returns the flight in progress for own.Key if joinable accepts it.
// Otherwise own takes its place and is returned: the caller leads, and must call Land.
func (fs *Flights) Join(own *Flight, joinable func(*Flight) bool) *Flight {
	own.hash = hash(own.Key)
	own.shard = &fs.shards[own.hash%flightShards]
	own.shard.Lock()
	defer own.shard.Unlock()
	if f := own.shard.flights[own.hash]; f != nil && bytes.Equal(f.Key, own.Key) && joinable(f) {
		if f.done == nil {
			f.done = make(chan struct{})
		}
		return f
	}
	if own.shard.flights == nil {
		own.shard.flights = map[uint64]*Flight{}
	}
	own.shard.flights[own.hash] = own
	return own
}

// Land ends the flight and wakes its waiters. With no entry, retry says whether
// the fault was the leader's own, so that another leader may do better.
func (f *Flight) Land(e *Entry, retry bool) {
	f.shard.Lock()
	defer f.shard.Unlock()
	if f.shard.flights[f.hash] == f {
		delete(f.shard.flights, f.hash)
	}
	f.entry, f.retry = e, retry
	if f.done != nil {
		close(f.done)
	}
}

// Done is closed when the flight lands. Only waiters may call it.
func (f *Flight) Done() <-chan struct{} { return f.done }

// Result returns what was passed to Land.
func (f *Flight) Result() (e *Entry, retry bool) { return f.entry, f.retry }
