package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sony/gobreaker/v2"

	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/slot"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// Health describes the server as it is now.
func (s *Server) Health() stats.Health {
	t, breaker := s.tuning.Load(), s.shield.breaker.State()
	h := stats.Health{
		Mode: fmt.Sprint(t.Mode), Draining: s.draining.Load(), ServesStale: t.rules.ServesStale(),
		Breaker: breaker.String(), Clients: s.clients.count(), Fleet: s.peers.health(),
	}
	h.Cache.Capacity = t.Cache.Size
	h.Cache.Entries, h.Cache.Bytes = s.store.Usage()
	for _, d := range s.allDatabases() {
		if health, ok := d.health(); ok {
			h.Databases = append(h.Databases, health)
		}
	}
	h.UpstreamUp = !s.outage.silent.Load() && breaker != gobreaker.StateOpen
	for _, p := range s.allPools() {
		h.Pools = append(h.Pools, p.health())
	}
	slices.SortFunc(h.Databases, func(a, b stats.DatabaseHealth) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(h.Pools, func(a, b stats.PoolHealth) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.User, b.User))
	})
	return h
}

func (d *database) health() (h stats.DatabaseHealth, inUse bool) {
	d.mu.Lock()
	w, sessions := d.watch, d.sessions
	d.mu.Unlock()
	h = stats.DatabaseHealth{Name: d.name, Feed: stats.FeedHealth{State: feed.Absent}}
	gen := d.generation.Load()
	switch {
	case d.server.behindPooler.Load():
		h.Bypass = "the upstream is a connection pooler"
	case gen != nil && gen.watch.feed == nil:
		h.Feed.Reason = "it is switched off in [feed]"
	case gen != nil:
		h.Feed = feedHealth(gen.watch.feed.Status())
		for _, f := range gen.keyFilters() {
			status := f.bloom.Status()
			h.Filters = append(h.Filters, stats.FilterHealth{
				Table: f.want.Table, Column: f.want.Column, State: status.State, Reason: status.Reason, Keys: status.Keys, Bytes: status.Bytes,
			})
		}
	case w != nil && w.failure.Load() != nil:
		h.Bypass = *w.failure.Load()
	default:
		h.Feed.Reason = "nothing has been read from this database yet"
	}
	return h, w != nil || sessions > 0
}

func feedHealth(s feed.Status) stats.FeedHealth {
	return stats.FeedHealth{State: s.State, Reason: s.Reason, Remedy: s.Remedy, Lag: s.Lag, RetainedWAL: s.RetainedWAL}
}

// Purge drops the selected entries, here and across the fleet.
func (s *Server) Purge(ctx context.Context, p stats.Purge) error {
	var slots []slot.ID
	switch {
	case p.HasFingerprint:
		slots = append(slots, slot.Fingerprint(p.Fingerprint))
	case p.Table != "":
		var err error
		if slots, err = s.tableSlots(ctx, p); err != nil {
			return err
		}
	case p.Database != "":
		slots = append(slots, slot.ForDatabase(p.Database).Schema())
	default:
		slots = append(slots, slot.Cluster)
	}
	c := s.database(s.ownDatabase()).beginCommit(slots, 0, nil)
	defer c.finish()
	return s.peers.announce(ctx, c, 0)
}

// tableSlots finds the table in every selected database that is in use.
func (s *Server) tableSlots(ctx context.Context, p stats.Purge) ([]slot.ID, error) {
	if err := s.peers.openDatabases(ctx, p.Database); err != nil {
		return nil, err
	}
	var slots []slot.ID
	failure := errors.New("no database in use has it")
	named := s.database(cmp.Or(p.Database, s.ownDatabase())).name
	for _, d := range s.allDatabases() {
		gen := d.generation.Load()
		// Other nodes of a fleet may cache a database that has no clients here.
		if d.name == named {
			gen = d.open(ctx)
		}
		if gen == nil || p.Database != "" && p.Database != d.name {
			continue
		}
		relation, err := gen.watch.catalog.Table(ctx, p.Table)
		switch {
		case err != nil:
			failure = err
		case relation.Kind == "v" || len(relation.Ancestors)+len(relation.Descendants) > 0:
			// Its rows are also read under other names.
			slots = append(slots, d.slots.Schema())
		default:
			slots = append(slots, relation.Slots.Purged())
		}
	}
	if len(slots) == 0 {
		return nil, fmt.Errorf("cannot purge table %q: %w", p.Table, failure)
	}
	return slots, nil
}
