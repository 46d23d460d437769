// Package cache holds answers, tells whether a write has overtaken them, and
// lets concurrent identical misses share one fetch. It knows neither SQL nor sockets.
package cache

import (
	"sync/atomic"
	"time"
)

// A slot keeps its stamp in the low bits and a count of busy marks above them,
// so one comparison rejects both a newer stamp and a write in progress.
const (
	slotCount = 1 << 21
	stampBits = 44
	oneMark   = 1 << stampBits
	stampMask = oneMark - 1
)

// MaxMarks is how many marks one slot can hold at a time.
const MaxMarks = 1<<(64-stampBits) - 1

// Stamp is a position in a Clock's sequence.
type Stamp = uint64

// Clock orders writes against the reads that they overlap. Slots are named by
// hashes; two names that fold onto one slot cost a miss and nothing else.
type Clock struct {
	slots    *[slotCount]atomic.Uint64
	sequence atomic.Uint64
}

// NewClock returns a clock on which nothing has been written.
func NewClock() *Clock { return &Clock{slots: new([slotCount]atomic.Uint64)} }

// Now returns the stamp that a read must take before its query is sent.
func (c *Clock) Now() Stamp { return c.sequence.Load() }

// Fresh reports whether none of the slots is busy or was stamped after since.
func (c *Clock) Fresh(ids []uint64, since Stamp) bool {
	for _, id := range ids {
		if c.slots[id%slotCount].Load() > since {
			return false
		}
	}
	return true
}

// Mark makes the slots busy. A write calls it before its commit can happen,
// because others may learn of the commit before the writer does.
func (c *Clock) Mark(ids []uint64) {
	for _, id := range ids {
		c.slots[id%slotCount].Add(oneMark)
	}
}

// Release stamps the slots and takes away the marks of one call to Mark.
func (c *Clock) Release(ids []uint64) { c.advance(ids, oneMark) }

// Unmark takes away the marks of a write that has certainly changed nothing.
func (c *Clock) Unmark(ids []uint64) {
	for _, id := range ids {
		c.slots[id%slotCount].Add(^uint64(oneMark - 1))
	}
}

// Stamp records a change that is already visible.
func (c *Clock) Stamp(ids ...uint64) { c.advance(ids, 0) }

func (c *Clock) advance(ids []uint64, marks uint64) {
	stamp := c.sequence.Add(1)
	for _, id := range ids {
		slot := &c.slots[id%slotCount]
		for {
			old := slot.Load()
			if slot.CompareAndSwap(old, (old&^stampMask-marks)|max(old&stampMask, stamp)) {
				break
			}
		}
	}
}

// Time is a reading of the process's monotonic clock, in nanoseconds. It is never zero.
type Time = int64

// origin lies far enough back that the time of anything adopted from a peer is still positive.
var origin = time.Now().Add(-24 * 365 * time.Hour)

// Now reads the monotonic clock.
func Now() Time { return Time(time.Since(origin)) }

// At converts a time that was read in this process.
func At(t time.Time) Time { return Time(t.Sub(origin)) }
