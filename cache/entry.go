package cache

import (
	"sync/atomic"
	"time"
)

// entryOverhead is what an entry costs beside its key, data and slots: the
// struct, ristretto's two map items and the allocator's rounding.
const entryOverhead = 384

// Basis says what an answer, or the fetch of one, rests on.
type Basis struct {
	// Guards are the slots that no rule relaxes, and Slots those of the rows read.
	Guards, Slots []uint64
	// Stamp and Sent were both taken before the query was sent.
	Stamp Stamp
	Sent  Time
}

// Entry is one stored answer. Its exported fields do not change once it is shared.
type Entry struct {
	Key []byte
	// Data is the answer as wire messages.
	Data []byte
	Basis
	// Cost is how long the fetch took.
	Cost time.Duration
	// Luck, in [0, 1), is the share of the jitter by which this entry expires early.
	Luck  float32
	Empty bool
	// Unshared marks a key whose answer could not be kept, so that its readers do not queue.
	Unshared bool

	refreshedAt atomic.Int64
}

// Life returns ttl shortened by the entry's share of jitter.
func (e *Entry) Life(ttl time.Duration, jitter float64) time.Duration {
	return ttl - time.Duration(float64(ttl)*jitter*float64(e.Luck))
}

// ClaimRefresh elects one reader to renew the entry. The claim lapses after
// patience, so that a refresh which fails is tried again.
func (e *Entry) ClaimRefresh(now Time, patience time.Duration) bool {
	last := e.refreshedAt.Load()
	return (last == 0 || now-last > Time(patience)) && e.refreshedAt.CompareAndSwap(last, now)
}

func (e *Entry) size() int64 {
	return int64(cap(e.Key) + cap(e.Data) + 8*(cap(e.Guards)+cap(e.Slots)) + entryOverhead)
}
