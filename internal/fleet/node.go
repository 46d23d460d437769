// Package fleet makes the pgmemo nodes in front of one Postgres behave as one cache.
//
// Postgres says who the members are, and Redis carries what they tell each other.
// Nothing kept in Redis is trusted, so losing it, or having two, costs only hits:
//
//   - A node serves while it holds a seat, which it shows in the application_name
//     of one connection and renews by reading the others' (roster.go, seat.go).
//   - Before a commit, every seat has acknowledged the write or has ended (announce.go).
//   - A new seat serves only once every member has told it of its open writes (join.go).
//   - A shared result is used only when a serving node vouches for it (shared.go).
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// The default and the range of Options.Lease.
const (
	DefaultLease = 2 * time.Second
	MinLease     = 100 * time.Millisecond
	MaxLease     = time.Minute
)

// Options configure a Node. The callbacks must not block or call the node.
type Options struct {
	// Redis is a URL in the form that rueidis reads.
	Redis string
	// Name tells apart fleets that share a Postgres server or a Redis.
	Name         string
	ShareResults bool
	// ShareBytes bounds what this node keeps in Redis for longer than a lease. Zero means no bound.
	ShareBytes int64
	// Lease is the longest that a failed node delays a write. Zero means DefaultLease.
	Lease time.Duration
	// Postgres returns pgmemo's own login to a database; "" is the upstream's own.
	Postgres func(database string) *pgconn.Config
	Log      *slog.Logger
	// OnWrite hears of another node's write before it can commit. Finish is
	// called once, when it has committed or no longer can.
	OnWrite func(Write) (finish func())
	// OnReset must make stale all that is cached or being fetched. It is called
	// each time the node is about to start serving.
	OnReset func()
}

// Write is what a commit, or a purge, may disturb.
type Write struct {
	Database string
	Slots    []slot.ID
	Effects  query.Effects
	// Vacate asks nodes to keep their own connections out of the database meanwhile.
	Vacate bool
	// Backend is the process ID of the upstream backend that will commit, if any.
	// Should the writing node vanish, the write stays open for as long as that backend lives.
	Backend uint32
}

// The values of Status.State.
const (
	StateServing = "serving"
	StateJoining = "joining"
	StateCutOff  = "cut off"
)

// Status says how the node stands in its fleet.
type Status struct {
	State string
	// Reason says why the node is not serving.
	Reason string
	// Nodes counts the members that Postgres lists, this one included.
	Nodes int
}

// timing divides a lease so that noticing a silent node and outlasting its seat fit in one.
type timing time.Duration

// tick is the time between renewals.
func (t timing) tick() time.Duration { return time.Duration(t) / 10 }

// patience is how long a peer has to answer.
func (t timing) patience() time.Duration { return time.Duration(t) * 15 / 100 }

// term is how long a renewal lasts, by the clock of the node that made it.
func (t timing) term() time.Duration { return time.Duration(t) * 65 / 100 }

// outlast is a term by another node's clock, which may run faster.
func (t timing) outlast() time.Duration { return time.Duration(t) * 70 / 100 }

type nodeID uint64

func (id nodeID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// Node is one member of a fleet.
type Node struct {
	opts     Options
	identity Identity
	timing   timing
	link     *link
	tier     tier

	servingUntil atomic.Int64
	// realm names one run of one Postgres server. Messages and results from another are ignored.
	realm atomic.Uint64
	// nudge asks for a renewal ahead of the tick.
	nudge chan struct{}

	mu       sync.Mutex
	view     view
	seat     seat
	readers  map[seatID]*reader
	sequence uint64
	open     map[uint64]*openWrite
	holds    map[writeID]*hold
	logged   Status
}

// New checks the options and returns a node that does nothing until it is run.
func New(opts Options) (*Node, error) {
	opts.Lease = cmp.Or(opts.Lease, DefaultLease).Truncate(time.Millisecond)
	if opts.Lease < MinLease || opts.Lease > MaxLease {
		return nil, fmt.Errorf("the fleet's lease must be between %s and %s", MinLease, MaxLease)
	}
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	n := &Node{
		opts:     opts,
		identity: Member(opts.Name),
		timing:   timing(opts.Lease),
		nudge:    make(chan struct{}, 1),
		view:     view{err: errors.New("not connected yet")},
		open:     map[uint64]*openWrite{},
		holds:    map[writeID]*hold{},
		tier:     tier{leases: map[uint64]*Lease{}, calls: map[uint64]chan message{}, stored: map[int64]int64{}},
	}
	var err error
	if n.link, err = newLink(opts.Redis, n.identity, n.timing, n.receive, n.renewSoon); err != nil {
		return nil, err
	}
	return n, nil
}

// Run keeps the node in its fleet until ctx ends, through any failure of Redis or Postgres.
func (n *Node) Run(ctx context.Context) {
	linkCtx, unlink := context.WithCancel(context.WithoutCancel(ctx))
	var linked sync.WaitGroup
	linked.Go(func() { n.link.run(linkCtx) })
	for ctx.Err() == nil {
		n.loseRoster(ctx, n.attend(ctx))
		sleep(ctx, n.timing.tick())
	}
	n.send(everyone, message{kind: kindBye})
	unlink()
	linked.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	for id := range n.holds {
		n.finish(id)
	}
}

// Serving reports whether the node may answer from its cache.
func (n *Node) Serving(now time.Time) bool { return n.ServingAt(cache.At(now)) }

// ServingAt is Serving for a reading of cache.Now.
func (n *Node) ServingAt(now cache.Time) bool { return now < n.servingUntil.Load() }

// Trip is how long a round trip to Redis has lately taken.
func (n *Node) Trip() time.Duration { return time.Duration(n.link.trip.Load()) }

// Identity returns the name by which other nodes know this one.
func (n *Node) Identity() Identity { return n.identity }

// Status says how the node stands now.
func (n *Node) Status() Status {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.status()
}

func (n *Node) status() Status {
	s := Status{State: StateCutOff, Nodes: len(n.view.peers) + 1}
	switch redisErr := n.link.health(); {
	case n.ServingAt(cache.Now()):
		s.State = StateServing
	case n.view.err != nil:
		s.Reason = "Postgres: " + n.view.err.Error()
	case redisErr != nil:
		s.Reason = "Redis: " + redisErr.Error()
	default:
		s.State, s.Reason = StateJoining, n.awaited()
	}
	return s
}

// logStatus logs each change between serving and being kept from it. An ordinary join is no news.
func (n *Node) logStatus() {
	s := n.status()
	starting := n.view.err == nil && errors.Is(n.link.health(), errUnlinked)
	switch {
	case s.State == StateServing && s != n.logged:
		n.opts.Log.Info("fleet: serving", "nodes", s.Nodes)
	case s.State == n.logged.State || starting || s.State == StateJoining && !n.seat.stuck():
		return
	default:
		n.opts.Log.Warn("fleet: "+s.State+"; reads go to Postgres", "reason", s.Reason)
	}
	n.logged = s
}

func (n *Node) renewSoon() {
	select {
	case n.nudge <- struct{}{}:
	default:
	}
}

func (n *Node) send(to nodeID, m message) {
	m.realm, m.from = n.realm.Load(), n.identity.node
	n.link.send(to, m.encode())
}

// receive handles one message. Any message may be lost, late or repeated.
func (n *Node) receive(data []byte) {
	m, ok := decodeMessage(data)
	if !ok || m.realm != n.realm.Load() || m.from == n.identity.node {
		return
	}
	switch m.kind {
	case kindWait:
		n.onWait(m)
		return
	case kindVouch:
		n.onVouch(m)
		return
	case kindReply:
		n.tier.deliver(m)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch m.kind {
	case kindAnnounce:
		n.hold(m.notices)
		n.send(m.from, message{kind: kindAck, id: m.id})
	case kindAck:
		n.onAck(m)
	case kindDone:
		for _, sequence := range m.numbers {
			n.finish(writeID{m.from, sequence})
		}
	case kindAsk:
		n.onAsk(m)
	case kindHello:
		n.onHello(m)
	case kindWelcome:
		n.onWelcome(m)
	case kindBye:
		n.onBye(m)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// random returns a number that is not zero.
func random() uint64 { return rand.Uint64N(1<<64-1) + 1 }
