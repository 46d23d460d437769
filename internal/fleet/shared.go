package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/slot"
)

const (
	// maxLife bounds how long Redis keeps a result.
	maxLife = time.Hour
	// maxRejected is how many values of one key a read may find useless before it goes upstream by itself.
	maxRejected = 3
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
	// Proof is set for a fetched result.
	Proof

	digest digest
}

// Fetch returns a peer's result for the key, or else the lease to fetch it from
// Postgres, waiting while another node has that. With neither, the caller is on its own.
//
// A peer has vouched for the result at some moment during the call, so the caller
// may treat it as the answer to a query of its own that was sent at the call's start.
// Origin names whatever else two nodes must agree on to share an answer, and
// accept says whether a result is recent enough.
func (n *Node) Fetch(ctx context.Context, key []byte, origin string, accept func(*Shared) bool) (*Shared, *Lease) {
	if !n.opts.ShareResults {
		return nil, nil
	}
	name := n.resultName(key, origin)
	var rejected []byte
	waited := false
	for rejections := 0; rejections <= maxRejected && n.ServingAt(cache.Now()); {
		lease := n.newLease(name)
		held, left, err := n.claim(ctx, name, lease.record, rejected)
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
		switch {
		case ok && r.tag == tagRecord:
			if shared := n.adopt(ctx, r, digestOf(name, held)); shared != nil && accept(shared) {
				return shared, nil
			}
		case ok && left > 0 && left <= MaxLease+time.Millisecond:
			if waited {
				// Or the readers of a result that cannot be shared would queue one behind the other.
				return nil, nil
			}
			// With no reply, the lease has either been renewed or run out.
			if waited = n.call(ctx, r.node, message{kind: kindWait, numbers: []uint64{r.token}}, 1, left) != nil; !waited {
				continue
			}
		}
		rejected = held[:min(len(held), headSize)]
		rejections++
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
	args := []string{string(lease), strconv.FormatInt(life.Milliseconds(), 10), rueidis.BinaryString(value)}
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
	reply := n.call(ctx, to, message{kind: kindVouch, numbers: d[:]}, count, n.timing.patience())
	if len(reply) != 2 || reply[0] >= uint64(asked) {
		return nil
	}
	return &Shared{Payload: r.payload, Slots: r.slots, Proof: Proof{asked - cache.Time(reply[0]), reply[1] == 1}, digest: d}
}
