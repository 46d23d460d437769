package fleet

import "github.com/pgmemo/pgmemo/cache"

// hold is another node's write that is marked busy here. It outlives this node's seats.
type hold struct {
	write  Write
	finish func()
	since  cache.Time
}

func (n *Node) hold(notices []notice) {
	for _, notice := range notices {
		if n.holds[notice.id] == nil && notice.id.node != n.identity.node {
			n.holds[notice.id] = &hold{notice.write, n.opts.OnWrite(notice.write), cache.Now()}
		}
	}
}

func (n *Node) finish(id writeID) {
	if h := n.holds[id]; h != nil {
		delete(n.holds, id)
		h.finish()
	}
}

// orphanBackends lists the backends of the writes whose nodes have left the roster.
func (n *Node) orphanBackends() (pids []uint32) {
	for id, h := range n.holds {
		if !n.view.has(id.node) {
			pids = append(pids, h.write.Backend)
		}
	}
	return pids
}

// sweepHolds ends the holds whose last message was lost or will never be sent. That
// its node has gone does not end a write: a paused node may wake and commit, and
// a dead one's statement runs on. Only a backend that has exited commits nothing more.
func (n *Node) sweepHolds(roll roll, now cache.Time) {
	old := map[nodeID][]uint64{}
	for id, h := range n.holds {
		if alive, asked := roll.alive[h.write.Backend]; asked && !alive && h.since < roll.sent && !n.view.has(id.node) {
			n.finish(id)
		} else if now-h.since > cache.Time(n.timing.patience()) {
			old[id.node] = append(old[id.node], id.sequence)
		}
	}
	for node, sequences := range old {
		n.send(node, message{kind: kindAsk, numbers: sequences})
	}
}
