package proxy

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// commit is a write that may become visible at any moment. Until finish, nothing that it touches is served.
type commit struct {
	db      *database
	slots   []slot.ID
	effects query.Effects
	// plannedIn is set if slots were narrowed by plans of that generation.
	plannedIn *generation
	began     cache.Time
	// number is that of the first reply sent after the marks.
	number uint64
	// failed says that the message which could have committed has failed with nothing done.
	// That proves nothing of a merged commit, which also stands for earlier ones.
	failed, merged bool
	// announced tells the fleet that the commit is over.
	announced func()
}

func (d *database) beginCommit(slots []slot.ID, effects query.Effects, plannedIn *generation) *commit {
	if effects&query.Cluster != 0 {
		slots = append(slots, slot.Cluster)
	}
	if effects&query.Schema != 0 {
		slots = append(slots, d.slots.Schema())
	}
	if effects&(query.Opaque|query.Schema) != 0 {
		slots = append(slots, slot.Logins)
	}
	c := &commit{db: d, effects: effects}
	if effects&query.Opaque != 0 {
		c.began = cache.Now()
		d.blind.Add(1)
	}
	if plannedIn != nil {
		d.mu.Lock()
		if plannedIn == d.generation.Load() {
			c.plannedIn = plannedIn
			d.narrowCommits++
		} else {
			// The schema has changed since, perhaps by a new trigger or cascade.
			slots = append(slots, d.slots.Rows())
		}
		d.mu.Unlock()
	}
	c.slots = slots
	d.server.clock.Mark(slots)
	return c
}

// finish is called once the commit has happened or never will.
func (c *commit) finish() {
	d := c.db
	if c.plannedIn != nil {
		d.mu.Lock()
		if c.plannedIn == d.generation.Load() {
			d.narrowCommits--
		} else {
			d.server.clock.Stamp(d.slots.Rows())
			d.blind.Add(-1)
		}
		d.mu.Unlock()
	}
	happened := !c.failed || c.merged
	if happened {
		c.takeEffect()
	}
	if c.effects&query.Opaque != 0 {
		d.blind.Add(-1)
	}
	if happened {
		d.server.clock.Release(c.slots)
	} else {
		d.server.clock.Unmark(c.slots)
	}
	if c.announced != nil {
		c.announced()
	}
}

// takeEffect does what stamping the slots does not.
func (c *commit) takeEffect() {
	d := c.db
	if c.effects&query.Cluster != 0 {
		d.server.regenerateAll()
	} else if c.effects&query.Schema != 0 {
		d.forgetSchema()
	}
	if c.effects&query.Opaque != 0 {
		d.oweRows(c.began)
		// It may have changed roles, which every database shares.
		for _, other := range d.server.allDatabases() {
			other.debt.owed.Add(1)
		}
	}
}

const (
	orphanPoll = 20 * time.Millisecond
	// orphanQuiet is how long a backend must be out of any transaction for its last COMMIT to count as lost.
	orphanQuiet = 5 * time.Second

	backendSQL = `select exists (select from pg_catalog.pg_locks l where l.pid operator(pg_catalog.=) a.pid)
		from pg_catalog.pg_stat_activity a where a.pid operator(pg_catalog.=) $1`
)

// finishOrphans keeps the commits of a lost connection busy for as long as its backend may still make them.
func (d *database) finishOrphans(pid uint32, commits []*commit) {
	ctx := d.server.ctx
	for wait := orphanPoll; d.awaitBackend(ctx, pid) != nil && pause(ctx, wait); {
		wait = min(2*wait, time.Second)
	}
	for _, c := range commits {
		if ctx.Err() != nil {
			c.announced = nil // the outcome is still unknown, and the fleet must not hear otherwise
		}
		c.finish()
	}
}

func (d *database) awaitBackend(ctx context.Context, pid uint32) error {
	connectCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := pgconn.ConnectConfig(connectCtx, d.server.gate.Own(""))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	params := [][]byte{strconv.AppendUint(nil, uint64(pid), 10)}
	for lastBusy := time.Now(); time.Since(lastBusy) < orphanQuiet; {
		queryCtx, cancel := context.WithTimeout(ctx, dialTimeout)
		result := conn.ExecParams(queryCtx, backendSQL, params, nil, nil, nil).Read()
		cancel()
		if result.Err != nil || len(result.Rows) == 0 {
			return result.Err
		}
		if string(result.Rows[0][0]) == "t" {
			lastBusy = time.Now()
		}
		pause(ctx, max(orphanPoll, time.Since(lastBusy)/4))
	}
	return nil
}
