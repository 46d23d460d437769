package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// maxSlots bounds an announcement at 1 MB. A larger write is announced as one to the whole cluster.
const maxSlots = 1 << 17

// ErrUnreachable means that a write must be refused, and may be tried again.
var ErrUnreachable = errors.New("this pgmemo node cannot tell the rest of its fleet about the write")

// writeID names a write throughout the fleet.
type writeID struct {
	node     nodeID
	sequence uint64
}

type notice struct {
	id    writeID
	write Write
}

// openWrite is a write of this node's, from its announcement until its outcome is known.
type openWrite struct {
	notice
	acked map[nodeID]bool
	// told says that some node may have heard of it.
	told bool
	// cleared is closed, and waiting unset, when the commit may go upstream.
	cleared chan struct{}
	waiting bool
}

func (w *openWrite) awaits(id seatID, r *reader) bool {
	return w.id.sequence > r.welcomedAt && !w.acked[id.node]
}

// Announce returns once every other node has marked the write busy or stopped
// serving. The caller then commits, and calls done when the outcome is known.
// After an error it must not commit. The write's slots are not kept.
func (n *Node) Announce(ctx context.Context, write Write) (done func(), err error) {
	w := n.begin(write)
	done = sync.OnceFunc(func() { n.end(w) })
	if err := n.await(ctx, w); err != nil {
		done()
		return nil, err
	}
	return done, nil
}

func (n *Node) begin(write Write) *openWrite {
	if len(write.Slots) > maxSlots {
		write.Slots = []slot.ID{slot.Cluster}
	}
	write.Slots = slices.Clone(write.Slots)
	slices.Sort(write.Slots)
	write.Slots = slices.Compact(write.Slots)

	n.mu.Lock()
	defer n.mu.Unlock()
	n.sequence++
	w := &openWrite{
		notice:  notice{writeID{n.identity.node, n.sequence}, write},
		acked:   map[nodeID]bool{},
		cleared: make(chan struct{}),
		waiting: true,
	}
	n.open[n.sequence] = w
	if len(n.readers) > 0 {
		n.tell(w, everyone)
	}
	n.review(w)
	return w
}

func (n *Node) tell(w *openWrite, to nodeID) {
	w.told = true
	n.send(to, message{kind: kindAnnounce, id: w.id.sequence, notices: []notice{w.notice}})
}

func (n *Node) await(ctx context.Context, w *openWrite) error {
	ticker := time.NewTicker(n.timing.patience() / 2)
	defer ticker.Stop()
	// Counting ticks rather than time keeps a pause of this process from being blamed on others.
	var silent, blind int
	for {
		select {
		case <-w.cleared:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrUnreachable, context.Cause(ctx))
		case <-ticker.C:
		}
		if err := n.chase(w, &silent, &blind); err != nil {
			return err
		}
	}
}

// blindTicks is how many half-patiences, about a lease, a write waits for the roster to come back.
const blindTicks = 14

// chase repeats the announcement to the seats that have not answered, and after that expels them.
func (n *Node) chase(w *openWrite, silent, blind *int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !w.waiting {
		return nil
	}
	if n.view.err != nil {
		if *silent, *blind = 0, *blind+1; *blind > blindTicks {
			return fmt.Errorf("%w: %w", ErrUnreachable, n.view.err)
		}
		return nil
	}
	if cache.Now() >= n.view.writable {
		*silent++
	}
	for id, r := range n.readers {
		if !w.awaits(id, r) || r.overdue {
			continue
		}
		n.tell(w, id.node)
		if *silent >= 2 {
			r.overdue = true
			n.opts.Log.Warn("fleet: a node did not acknowledge a write; ending its lease", "node", id.node.String())
			n.renewSoon()
		}
	}
	return nil
}

// review clears the write if nobody can be serving in ignorance of it.
func (n *Node) review(w *openWrite) {
	if now := cache.Now(); !w.waiting || now < n.view.writable || now >= n.view.until {
		return
	}
	for id, r := range n.readers {
		if w.awaits(id, r) {
			return
		}
	}
	if !n.view.pinned && !n.heard() {
		n.renewSoon()
		return
	}
	w.waiting = false
	close(w.cleared)
}

func (n *Node) onAck(m message) {
	if w := n.open[m.id]; w != nil {
		w.acked[m.from] = true
		n.review(w)
	}
}

func (n *Node) end(w *openWrite) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.open, w.id.sequence)
	if w.told {
		n.send(everyone, message{kind: kindDone, numbers: []uint64{w.id.sequence}})
	}
}

// onAsk repeats the news of writes that have ended.
func (n *Node) onAsk(m message) {
	ended := slices.DeleteFunc(m.numbers, func(sequence uint64) bool { return n.open[sequence] != nil })
	if len(ended) > 0 {
		n.send(m.from, message{kind: kindDone, numbers: ended})
	}
}
