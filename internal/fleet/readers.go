package fleet

import "github.com/pgmemo/pgmemo/cache"

// reader is another node's seat that may be serving, so that writes must wait for it.
type reader struct {
	timing timing
	// known is when this node learned of the seat. An older roll says nothing about it.
	known cache.Time
	// welcomedAt is the last write that the seat heard of in its welcome.
	welcomedAt uint64
	// overdue is set when a write has run out of patience with the seat.
	overdue bool
	// ends is when the seat will have run out, once it has been expelled or has left the roster.
	ends cache.Time
}

// updateReaders drops the seats that have provably ended.
func (n *Node) updateReaders(roll roll, now cache.Time, first bool) {
	if first {
		n.readers = map[seatID]*reader{}
		for pid, b := range roll.peers {
			if b.Seat != 0 {
				n.readers[seatOf(pid, b)] = &reader{timing: b.timing(), known: now}
			}
		}
	}
	for id, r := range n.readers {
		b := roll.peers[id.pid]
		listed := b.Node == id.node
		switch {
		case roll.sent <= r.known:
		case listed && b.Seat != id.number:
			// A node stops serving before it changes its badge.
			delete(n.readers, id)
		case r.ends != 0:
			// This roll proves that the expulsion was on show for the whole of the seat's last term.
			if roll.sent >= r.ends {
				delete(n.readers, id)
			}
		case !listed || r.overdue && roll.own.Expels&id.bit() != 0:
			r.ends = now + cache.Time(r.timing.outlast())
		}
	}
}

// onBye spares writes the wait for a node that has stopped for good.
func (n *Node) onBye(m message) {
	for id := range n.readers {
		if id.node == m.from {
			delete(n.readers, id)
		}
	}
	for _, w := range n.open {
		n.review(w)
	}
}
