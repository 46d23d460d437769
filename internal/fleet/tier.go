package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/pgmemo/pgmemo/cache"
)

const (
	// offerBudget bounds each of the two generations of offers, in bytes.
	offerBudget = 16 << 20
	offerSize   = 384
	// maxVouching bounds the goroutines that answer peers.
	maxVouching = 1024
)

// Vouch says whether a result has survived every write through the fleet, and every
// change of the schema, from before it was called. It may block until ctx ends.
type Vouch func(ctx context.Context) (p Proof, ok bool)

// Proof is what a node that vouches knows of a result.
type Proof struct {
	// Sent is a time, by this node's clock, from before the query was sent.
	Sent cache.Time
	// Current says that the result has survived outside changes to rows as well.
	Current bool
}

// tier is a node's part in the shared results.
type tier struct {
	mu sync.Mutex
	// offers and older hold what this node can vouch for. When offers is full it replaces older.
	offers, older map[digest]Vouch
	offered       int
	vouching      int
	leases        map[uint64]*Lease
	calls         map[uint64]chan message
	// stored counts the bytes published, by the minute in which they expire.
	stored map[int64]int64
}

// book reports whether Redis may keep that many more bytes for so long.
func (t *tier) book(size int, life time.Duration, limit int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, total := cache.Now(), int64(size)
	for minute, bytes := range t.stored {
		if minute < now/int64(time.Minute) {
			delete(t.stored, minute)
		} else {
			total += bytes
		}
	}
	if limit > 0 && total > limit {
		return false
	}
	t.stored[(now+int64(life))/int64(time.Minute)] += int64(size)
	return true
}

func (t *tier) offer(d digest, slots int, vouch Vouch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.offers == nil || t.offered > offerBudget {
		t.offers, t.older, t.offered = map[digest]Vouch{}, t.offers, 0
	}
	t.offers[d] = vouch
	t.offered += offerSize + 8*slots
}

func (t *tier) forgetOffers() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.offers, t.older = nil, nil
}

// find returns the offer with that digest, or nil. The caller holds the lock.
func (t *tier) find(d digest) Vouch {
	if vouch := t.offers[d]; vouch != nil {
		return vouch
	}
	return t.older[d]
}

func (t *tier) deliver(m message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case t.calls[m.id] <- m:
	default:
	}
}

// call sends m, which count nodes will hear, and returns the numbers of the first
// reply that has any. It gives up when all have replied or the time is over.
func (n *Node) call(ctx context.Context, to nodeID, m message, count int, timeout time.Duration) []uint64 {
	t, replies := &n.tier, make(chan message, count)
	m.id = random()
	t.mu.Lock()
	t.calls[m.id] = replies
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.calls, m.id)
	}()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	n.send(to, m)
	for range count {
		select {
		case reply := <-replies:
			if len(reply.numbers) > 0 {
				return reply.numbers
			}
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func (n *Node) reply(to message, numbers ...uint64) {
	n.send(to.from, message{kind: kindReply, id: to.id, numbers: numbers})
}

func (n *Node) onVouch(m message) {
	t := &n.tier
	t.mu.Lock()
	defer t.mu.Unlock()
	var vouch Vouch
	// A node that is serving now has marked every write that the asker could know of.
	if len(m.numbers) == len(digest{}) && n.ServingAt(cache.Now()) && t.vouching < maxVouching {
		vouch = t.find(digest(m.numbers))
	}
	if vouch == nil {
		n.reply(m)
		return
	}
	t.vouching++
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), n.timing.patience())
		defer cancel()
		switch p, ok := vouch(ctx); {
		case !ok:
			n.reply(m)
		case p.Current:
			n.reply(m, uint64(cache.Now()-p.Sent), 1)
		default:
			n.reply(m, uint64(cache.Now()-p.Sent), 0)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.vouching--
	}()
}

func (n *Node) onWait(m message) {
	n.tier.mu.Lock()
	defer n.tier.mu.Unlock()
	if len(m.numbers) == 1 && n.tier.leases[m.numbers[0]] != nil {
		lease := n.tier.leases[m.numbers[0]]
		lease.waiters[m.id] = m
		return
	}
	n.reply(m, 1)
}
