package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/pgmemo/pgmemo/cache"
)

const connectTimeout = 5 * time.Second

var errLapsed = errors.New("the lease ran out before it was renewed")

// seatID names one unbroken spell of a node's serving, or asking to. A seat that has ended never returns.
type seatID struct {
	node nodeID
	// pid is that of the node's connection to the roster.
	pid    uint32
	number uint32
}

func seatOf(pid uint32, b badge) seatID { return seatID{b.Node, pid, b.Seat} }

// bit is the seat's place in badge.Expels. A seat that shares it is expelled needlessly, and rejoins.
func (s seatID) bit() uint64 { return 1 << (s.number % 64) }

// view is what the node knows from the roster.
type view struct {
	// err says why there is no view.
	err   error
	pid   uint32
	peers map[uint32]badge
	// until is when the view, and with it the seat, runs out.
	until cache.Time
	// writable is when every seat that left the roster before this node came has run out.
	writable cache.Time
	// joinable is when every node that has left the roster has stopped announcing writes.
	joinable cache.Time
	// pinned says that Postgres keeps this node on the roster even if it is paused.
	pinned bool
	// sequence is the node's last write before the last roll.
	sequence uint64
}

func (v *view) has(node nodeID) bool {
	for _, b := range v.peers {
		if b.Node == node {
			return true
		}
	}
	return false
}

// attend is one unbroken spell on the roster. It returns why that ended.
func (n *Node) attend(ctx context.Context) error {
	connectCtx, cancel := context.WithTimeout(ctx, max(connectTimeout, n.opts.Lease))
	r, realm, err := openRoster(connectCtx, n.opts.Postgres, n.identity)
	cancel()
	if err != nil {
		return err
	}
	defer r.close()
	// The seat must end before the connection does.
	defer n.servingUntil.Store(0)
	n.realm.Store(realm)
	ticker := time.NewTicker(n.timing.tick())
	defer ticker.Stop()
	for {
		if err := n.renew(ctx, r); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		case <-n.nudge:
		}
	}
}

func (n *Node) renew(ctx context.Context, r *roster) error {
	ctx, cancel := context.WithTimeout(ctx, n.timing.term())
	defer cancel()
	own, idle, backends := n.prepareCall(r.conn.PID())
	roll, err := r.call(ctx, own, idle, backends)
	if err != nil {
		return err
	}
	return n.observe(roll)
}

func (n *Node) prepareCall(pid uint32) (own badge, idle time.Duration, backends []uint32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.view.pid = pid
	switch {
	case n.link.health() != nil:
		n.leaveSeat()
	case n.seat.number == 0:
		n.seat = seat{number: uint32(random()>>33) + 1}
	}
	own = badge{Node: n.identity.node, Seat: n.seat.number, LeaseMillis: uint16(n.opts.Lease.Milliseconds())}
	for id, r := range n.readers {
		if r.overdue {
			own.Expels |= id.bit()
		}
	}
	// Postgres takes a paused node off the roster, so that others can join. But one
	// with writes that a member has not heard of must stay: nobody may be able to pass them on.
	if writing := len(n.open) > 0 || n.sequence != n.view.sequence; !writing || n.heard() {
		idle, n.view.pinned = n.opts.Lease, false
	}
	n.view.sequence = n.sequence
	return own, idle, n.orphanBackends()
}

// heard reports whether announcements reach every member.
func (n *Node) heard() bool {
	for pid, b := range n.view.peers {
		if n.readers[seatOf(pid, b)] == nil {
			return false
		}
	}
	return n.link.health() == nil
}

// observe renews the view and the seat from a roll.
func (n *Node) observe(roll roll) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	now, first := cache.Now(), n.view.err != nil
	if !first && now >= n.view.until {
		// An expulsion may have come and gone unseen.
		return errLapsed
	}
	n.updateView(roll, now, first)
	n.updateReaders(roll, now, first)
	n.sweepHolds(roll, now)
	for _, b := range roll.peers {
		if n.seat.number != 0 && b.Expels&n.seatID().bit() != 0 {
			n.leaveSeat()
			n.renewSoon()
		}
	}
	n.advanceSeat(now)
	n.viewChanged()
	return nil
}

func (n *Node) updateView(roll roll, now cache.Time, first bool) {
	v := &n.view
	if first {
		longest := n.timing
		for _, b := range roll.peers {
			longest = max(longest, b.timing())
		}
		v.writable = now + cache.Time(longest.outlast())
		v.joinable = v.writable
	}
	for pid, was := range v.peers {
		if roll.peers[pid].Node != was.Node {
			v.joinable = max(v.joinable, now+cache.Time(was.timing().outlast()))
			n.seat.restartRound()
		}
	}
	v.err, v.peers, v.pinned = nil, roll.peers, roll.pinned
	v.until = roll.sent + cache.Time(n.timing.term())
}

func (n *Node) loseRoster(ctx context.Context, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.leaveSeat()
	n.view, n.readers = view{err: err}, nil
	if ctx.Err() != nil {
		n.logged = n.status() // Stopping is no news.
	}
	n.viewChanged()
}

func (n *Node) viewChanged() {
	for _, w := range n.open {
		n.review(w)
	}
	n.logStatus()
}

func (n *Node) seatID() seatID { return seatID{n.identity.node, n.view.pid, n.seat.number} }

func (n *Node) leaveSeat() {
	n.servingUntil.Store(0)
	n.seat = seat{}
}
