package proxy

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/fleet"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// peers is this node's part in a fleet.
type peers struct {
	server *Server
	// node is nil if there is no fleet.
	node     *fleet.Node
	identity fleet.Identity
	// costs is nil unless results are shared.
	costs *shapeCosts
	// newWatch wakes the search for strangers.
	newWatch chan struct{}
}

func newPeers(s *Server, cfg *config.Config) (*peers, error) {
	p := &peers{server: s, identity: fleet.Solo(), newWatch: make(chan struct{}, 1)}
	if cfg.Fleet.Redis == "" {
		return p, nil
	}
	node, err := fleet.New(fleet.Options{
		Redis: cfg.Fleet.Redis, Name: cfg.Fleet.Name, Lease: cfg.Fleet.Lease,
		ShareResults: cfg.Fleet.ShareResults, ShareBytes: cfg.Cache.Size,
		Postgres: s.gate.Own, Log: s.log, OnWrite: p.onWrite, OnReset: p.onReset,
	})
	if err != nil {
		return nil, err
	}
	p.node, p.identity = node, node.Identity()
	if cfg.Fleet.ShareResults {
		p.costs = new(shapeCosts)
	}
	return p, nil
}

func (p *peers) start() {
	s := p.server
	s.workers.Go(func() { p.identity.WatchStrangers(s.ctx, s.gate.Own(""), p.newWatch, s.log) })
	if p.enabled() {
		s.workers.Go(func() { p.node.Run(s.ctx) })
	}
}

func (p *peers) enabled() bool { return p.node != nil }

// serving reports whether this node has heard of every write through the others.
func (p *peers) serving(now cache.Time) bool { return p.node == nil || p.node.ServingAt(now) }

func (p *peers) health() *stats.FleetHealth {
	if !p.enabled() {
		return nil
	}
	status := p.node.Status()
	return &stats.FleetHealth{State: status.State, Reason: status.Reason, Nodes: status.Nodes}
}

// named returns pgmemo's own login to a database, under a name by which other nodes notice this one.
func (p *peers) named(database string) *pgconn.Config {
	own := p.server.gate.Own(database)
	own.RuntimeParams[applicationName] = p.identity.ApplicationName()
	return own
}

// lookForStrangers logs nodes that use this node's databases from outside the fleet.
func (p *peers) lookForStrangers() {
	select {
	case p.newWatch <- struct{}{}:
	default:
	}
}

// openDatabases opens the named database, or with "" every one, if any node of the fleet caches it.
func (p *peers) openDatabases(ctx context.Context, only string) error {
	if !p.enabled() {
		return nil
	}
	names, err := p.identity.Databases(ctx, p.server.gate.Own(""))
	if err != nil {
		return fmt.Errorf("cannot list the fleet's databases: %w", err)
	}
	for _, name := range names {
		if (only == "" || only == name) && p.server.database(name).open(ctx) == nil {
			return fmt.Errorf("cannot open database %q, which another node caches", name)
		}
	}
	return nil
}

// onWrite treats another node's commit as one of this node's own.
func (p *peers) onWrite(w fleet.Write) (finish func()) {
	if w.Vacate {
		return p.onVacate(w.Database)
	}
	d, slots := p.server.database(w.Database), w.Slots[:len(w.Slots):len(w.Slots)]
	var plannedIn *generation
	if w.Effects&query.Rows != 0 {
		// The writer's plans hold for as long as the schema does, which only a watch can tell.
		if plannedIn = d.generation.Load(); plannedIn == nil {
			slots = append(slots, d.slots.Rows())
		}
	}
	return d.beginCommit(slots, w.Effects, plannedIn).finish
}

// onReset forgets all that a missed write, or missed DDL, may have changed.
func (p *peers) onReset() {
	p.server.regenerateAll()
	p.server.clock.Stamp(slot.Cluster)
}

func (s *session) announce(c *commit) (err error) {
	if s.server.peers.enabled() {
		backend := s.link.upstream.Key.PID
		s.unlocked(func() { err = s.server.peers.announce(s.ctx, c, backend) })
	}
	return err
}

// announce returns once no other node serves what the commit touches.
func (p *peers) announce(ctx context.Context, c *commit, backend uint32) error {
	if !p.enabled() {
		return nil
	}
	w := fleet.Write{Database: c.db.name, Slots: c.slots, Effects: c.effects, Backend: backend}
	done, err := p.node.Announce(ctx, w)
	if c.announced = done; err != nil || p.plansHold(ctx, c) {
		return err
	}
	w.Slots, w.Effects = []slot.ID{c.db.slots.Rows()}, 0
	doneBroadly, err := p.node.Announce(ctx, w)
	if err == nil {
		c.announced = func() { doneBroadly(); done() }
	}
	return err
}

// plansHold reports whether the schema is still the one by which an announced commit
// was narrowed. Peers widen the commit themselves if it changes from now on, but not here:
//
//  1. Node B adds a trigger, and node C hears that this is over.
//  2. This node, which has not heard yet, announces a write planned without the trigger.
//  3. C sees no change of the schema while the write is open.
func (p *peers) plansHold(ctx context.Context, c *commit) bool {
	d, clock := c.db, p.server.clock
	if c.plannedIn == nil || c.effects&(query.Opaque|query.Schema|query.Cluster) != 0 {
		return true
	}
	if !p.serving(cache.Now()) || !clock.Fresh([]slot.ID{slot.Cluster, d.slots.Schema()}, clock.Now()) ||
		d.blind.Load() > 0 || !d.debt.paidUp() {
		ctx, cancel := context.WithTimeout(ctx, outsideBound)
		defer cancel()
		if c.plannedIn.watch.catalog.Check(ctx) != nil {
			return false
		}
	}
	return d.generation.Load() == c.plannedIn
}
