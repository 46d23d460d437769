package fleet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgmemo/pgmemo/cache"
)

// seat is this node's own. It starts to serve after one round of greetings in
// which every member welcomed it and none left the roster:
//
//  1. A member that was on the roster before the seat does not wait for the seat's
//     acknowledgements until it sends its welcome, which lists its open writes.
//  2. A member that comes later finds the seat on the roster, and waits from the start.
//  3. A member that has left announces nothing after view.joinable. What it
//     announced earlier, the others pass on in their welcomes.
type seat struct {
	// number is zero when there is no seat.
	number  uint32
	serving bool
	// round is zero until the first greeting.
	round      uint64
	welcomed   map[nodeID]bool
	unanswered int
}

func (s *seat) restartRound() { s.round, s.welcomed, s.unanswered = 0, nil, 0 }

func (s *seat) stuck() bool { return s.unanswered > 3 }

// advanceSeat follows each roll, which was read after the seat was shown.
func (n *Node) advanceSeat(now cache.Time) {
	s := &n.seat
	if s.number == 0 || !s.serving && now < n.view.joinable {
		return
	}
	if !s.serving {
		if s.round == 0 {
			s.round, s.welcomed = random(), map[nodeID]bool{}
			// This also reaches a node that has writes open but has lost its place on the roster.
			n.greet(everyone)
			return
		}
		if silent := n.silent(); len(silent) > 0 {
			for _, node := range silent {
				n.greet(node)
			}
			s.unanswered++
			return
		}
		n.tier.forgetOffers()
		n.opts.OnReset()
		s.serving = true
	}
	n.servingUntil.Store(n.view.until)
}

func (n *Node) greet(to nodeID) {
	seat := []uint64{uint64(n.view.pid), uint64(n.seat.number), uint64(n.timing)}
	n.send(to, message{kind: kindHello, id: n.seat.round, numbers: seat})
}

// silent lists the members that have not welcomed the seat.
func (n *Node) silent() (nodes []nodeID) {
	for _, b := range n.view.peers {
		if !n.seat.welcomed[b.Node] {
			nodes = append(nodes, b.Node)
		}
	}
	return nodes
}

func (n *Node) awaited() string {
	var pids []string
	for pid, b := range n.view.peers {
		if n.seat.stuck() && !n.seat.welcomed[b.Node] {
			pids = append(pids, fmt.Sprint(pid))
		}
	}
	if len(pids) == 0 {
		return "waiting for earlier leases to run out"
	}
	slices.Sort(pids)
	return "no answer over Redis from the nodes with Postgres process IDs " + strings.Join(pids, ", ") +
		"; every node of a fleet must reach the same Redis"
}

func (n *Node) onHello(m message) {
	if len(m.numbers) != 3 {
		return
	}
	id := seatID{m.from, uint32(m.numbers[0]), uint32(m.numbers[1])}
	if n.view.err == nil && n.readers[id] == nil {
		lease := min(timing(m.numbers[2]), timing(MaxLease))
		n.readers[id] = &reader{timing: lease, known: cache.Now(), welcomedAt: n.sequence}
	}
	welcome := message{kind: kindWelcome, id: m.id}
	for _, w := range n.open {
		w.told = true
		welcome.notices = append(welcome.notices, w.notice)
	}
	// A view that has run out may still show a writer that the seat has never seen.
	outdated := cache.Now() >= n.view.until
	for id, h := range n.holds {
		if id.node != m.from && (outdated || !n.view.has(id.node)) {
			welcome.notices = append(welcome.notices, notice{id, h.write})
		}
	}
	n.send(m.from, welcome)
}

func (n *Node) onWelcome(m message) {
	n.hold(m.notices)
	if n.seat.serving || n.seat.round == 0 || m.id != n.seat.round {
		return
	}
	if n.seat.welcomed[m.from] = true; len(n.silent()) == 0 {
		n.renewSoon()
	}
}
