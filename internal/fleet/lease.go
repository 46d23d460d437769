package fleet

import (
	"context"
	"sync/atomic"
	"time"
)

// Lease is the right to fetch one key for the fleet. It is renewed until it is
// ended by Publish or Abandon, which do not block. A nil Lease does nothing.
type Lease struct {
	node   *Node
	name   string
	record record
	ended  atomic.Bool
	// outcome receives the record to publish, or none.
	outcome chan publication
	// waiters is guarded by the tier's lock.
	waiters map[uint64]message
}

type publication struct {
	shared *Shared
	life   time.Duration
	vouch  Vouch
}

// newLease comes before the claim, since a waiter's message may overtake Redis's answer.
func (n *Node) newLease(name string) *Lease {
	r := record{tag: tagLease, node: n.identity.node, token: random()}
	l := &Lease{node: n, name: name, record: r, outcome: make(chan publication, 1), waiters: map[uint64]message{}}
	n.tier.mu.Lock()
	defer n.tier.mu.Unlock()
	n.tier.leases[r.token] = l
	return l
}

// Publish shares the result for that long, unless the lease has been lost.
func (l *Lease) Publish(s Shared, life time.Duration, vouch Vouch) {
	l.end(publication{&s, min(life, maxLife), vouch})
}

// Abandon lets another node fetch the key. After Publish it does nothing.
func (l *Lease) Abandon() { l.end(publication{}) }

func (l *Lease) end(p publication) {
	if l != nil && !l.ended.Swap(true) {
		l.outcome <- p
	}
}

func (l *Lease) keep() {
	defer l.wake()
	n, mine := l.node, l.record.encode()
	// A replacement that fails needs no answer: the lease runs out, and waiters fetch for themselves.
	replace := func(value []byte, life time.Duration) {
		_, _ = n.script(context.Background(), replaceScript, l.name, mine, life, value)
	}
	ticker := time.NewTicker(n.opts.Lease / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			replace(mine, n.opts.Lease)
		case p := <-l.outcome:
			var value []byte
			if p.shared != nil {
				value = record{tagRecord, l.record.node, l.record.token, p.shared.Slots, p.shared.Payload}.encode()
				n.tier.offer(digestOf(l.name, value), len(p.shared.Slots), p.vouch)
				if !n.tier.book(len(value)+offerSize, p.life, n.opts.ShareBytes) {
					p.life = 0
				}
			}
			// The waiters must find it, however short its life.
			replace(value, max(p.life, n.opts.Lease))
			return
		}
	}
}

func (l *Lease) wake() {
	t := &l.node.tier
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.leases, l.record.token)
	for _, m := range l.waiters {
		l.node.reply(m, 1)
	}
}
