package feed

import "time"

// maxBeats bounds the probes that a lagging feed remembers.
const maxBeats = 64

// heartbeats works out the latest probe whose visible commits have all been applied.
//
// There are two proofs. The usual one is that the stream has passed the probe's
// WAL position. But the stream stops at what is flushed, and an open transaction
// can keep the position ahead of that for many seconds. So a probe is also met
// when each transaction that finished since the last met probe has been applied.
type heartbeats struct {
	met     probe
	waiting []beat
}

type beat struct {
	probe
	// applied counts the applied transactions that this probe was the first to show finished.
	applied uint64
}

// latest returns the newest snapshot.
func (h *heartbeats) latest() snapshot {
	if n := len(h.waiting); n > 0 {
		return h.waiting[n-1].snapshot
	}
	return h.met.snapshot
}

func (h *heartbeats) add(p probe) {
	if len(h.waiting) == maxBeats {
		h.waiting[maxBeats-1].probe = p
		return
	}
	h.waiting = append(h.waiting, beat{probe: p})
}

// count notes that a transaction has been applied.
func (h *heartbeats) count(xid uint32) {
	if h.met.snapshot.finished(xid) {
		return
	}
	for i := range h.waiting {
		if h.waiting[i].snapshot.finished(xid) {
			h.waiting[i].applied++
			return
		}
	}
}

// advance returns the time as of which the feed is current. The caller has
// applied each transaction up to position that the latest snapshot shows finished.
func (h *heartbeats) advance(position uint64) time.Time {
	done := 0
	for _, b := range h.waiting {
		if position < b.position && h.met.snapshot.total()+b.applied != b.snapshot.total() {
			break
		}
		h.met = b.probe
		done++
	}
	h.waiting = append(h.waiting[:0], h.waiting[done:]...)
	return h.met.sent
}
