package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/slot"
)

const (
	// maxLife bounds how long Redis keeps a result.
	maxLife = time.Hour
	// maxLetdowns is how many records and leases may come to nothing before a read goes upstream
	// by itself. Without a bound, readers of a key that cannot be kept would queue one behind the other.
	maxLetdowns = 3
)

var (
	// claimScript takes the lease if the key is absent or holds what the caller has
	// rejected. Otherwise it returns what is there, with the time that it has left.
	claimScript = rueidis.NewLuaScript(`
local held = redis.pcall('GET', KEYS[1])
if type(held) == 'string' and string.sub(held, 1, ` + strconv.Itoa(headSize) + `) ~= ARGV[3] then
  return {held, tostring(redis.call('PTTL', KEYS[1]))}
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return {}`)
	// replaceScript renews, fulfils or, given no value, releases a lease, for its owner alone.
	replaceScript = rueidis.NewLuaScript(`
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[3] == '' then return redis.call('DEL', KEYS[1]) end
redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[2])
return 1`)
)

// Shared is a result that nodes pass to each other. Its slices do not change.
type Shared struct {
	Payload []byte
	Slots   []slot.ID
	// Sent is, for a fetched result, a time by this node's clock from before its query was sent.
	Sent cache.Time

	digest digest
}

// Fetch returns a peer's result for the key, or else the lease to fetch it from
// Postgres, waiting while another node has that. With neither, the caller is on its own.
//
// A peer has vouched for the result at some moment during the call, so the caller
// may treat it as the answer to a query of its own that was sent at the call's start.
// Origin names whatever else two nodes must agree on to share an answer.
func (n *Node) Fetch(ctx context.Context, key []byte, origin string) (*Shared, *Lease) {
	if !n.opts.ShareResults {
		return nil, nil
	}
	name := n.resultName(key, origin)
	mine := record{tag: tagLease, node: n.identity.node, token: random()}
	var rejected []byte
	for letdowns := 0; letdowns <= maxLetdowns && n.ServingAt(cache.Now()); {
		lease := n.newLease(name, mine)
		held, left, err := n.claim(ctx, name, mine, rejected)
		if err == nil && held == nil {
			go lease.keep()
			return nil, lease
		}
		lease.wake()
		if err != nil {
			return nil, nil
		}
		r, ok := decodeRecord(held)
		// The caller would not ask if what this node has, or is fetching, were good enough.
		ok = ok && r.node != n.identity.node
		if ok && r.tag == tagLease && left > 0 && left <= MaxLease {
			// A holder that is still at work renews its lease, which is no letdown.
			if n.call(ctx, r.node, message{kind: kindWait, numbers: []uint64{r.token}}, 1, left) != nil {
				rejected = held
				letdowns++
			}
			continue
		}
		if ok && r.tag == tagRecord {
			if shared := n.adopt(ctx, r, digestOf(name, held)); shared != nil {
				return shared, nil
			}
		}
		rejected = held[:min(len(held), headSize)]
		letdowns++
	}
	return nil, nil
}

// Offer lets this node vouch for a result that it fetched, should the publisher leave.
func (n *Node) Offer(s *Shared, vouch Vouch) { n.tier.offer(s.digest, len(s.Slots), vouch) }

// resultName hides the key, which holds the statement and its values.
func (n *Node) resultName(key []byte, origin string) string {
	h := sha256.New()
	h.Write(append(appendWords(nil, n.realm.Load(), uint64(len(origin))), origin...))
	h.Write(key)
	return n.link.prefix + base64.RawURLEncoding.EncodeToString(h.Sum(nil))
}

func (n *Node) claim(ctx context.Context, name string, mine record, rejected []byte) (held []byte, left time.Duration, err error) {
	result, err := n.script(ctx, claimScript, name, mine.encode(), n.opts.Lease, rejected)
	if err != nil {
		return nil, 0, err
	}
	fields, err := result.AsStrSlice()
	if err != nil || len(fields) != 2 {
		return nil, 0, err
	}
	millis, err := strconv.ParseInt(fields[1], 10, 64)
	return []byte(fields[0]), time.Duration(millis+1) * time.Millisecond, err
}

func (n *Node) script(ctx context.Context, script *rueidis.Lua, name string, lease []byte, life time.Duration, value []byte) (rueidis.RedisMessage, error) {
	store := n.link.store.Load()
	if store == nil {
		return rueidis.RedisMessage{}, errUnlinked
	}
	ctx, cancel := context.WithTimeout(ctx, n.timing.patience())
	defer cancel()
	args := []string{string(lease), strconv.FormatInt(max(life.Milliseconds(), 1), 10), rueidis.BinaryString(value)}
	return script.Exec(ctx, *store, []string{name}, args).ToMessage()
}

// adopt asks the record's publisher to vouch for it, or everyone if the publisher has left.
func (n *Node) adopt(ctx context.Context, r record, d digest) *Shared {
	n.mu.Lock()
	to, count := r.node, 1
	if !n.view.has(r.node) {
		to, count = everyone, len(n.view.peers)
	}
	n.mu.Unlock()
	asked := cache.Now()
	age := n.call(ctx, to, message{kind: kindVouch, numbers: d[:]}, count, n.timing.patience())
	if age == nil || age[0] >= uint64(asked) {
		return nil
	}
	return &Shared{Payload: r.payload, Slots: r.slots, Sent: asked - cache.Time(age[0]), digest: d}
}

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
func (n *Node) newLease(name string, r record) *Lease {
	l := &Lease{node: n, name: name, record: r, outcome: make(chan publication, 1), waiters: map[uint64]message{}}
	n.tier.mu.Lock()
	defer n.tier.mu.Unlock()
	n.tier.leases[r.token] = l
	return l
}

// Publish shares the result for at most life, unless the lease has been lost.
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
			}
			replace(value, p.life)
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
