package catalog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
)

const (
	checkInterval = 400 * time.Millisecond
	// maxWatched bounds the definitions held, absent names included. Past it the catalog starts afresh.
	maxWatched = 100_000
)

// Server is what a check learns of the server itself.
type Server struct {
	// Version is as in server_version_num.
	Version               int
	Standby               bool
	Started, ConfigLoaded time.Time
	SystemID, Timeline    string
	// LoginTriggers says that this database runs code at each login.
	LoginTriggers bool
}

// observation is what the last successful check saw.
type observation struct {
	number   uint64
	database string
	server   Server
	snapshot string
	shared   string
	rights   tally
}

// tally gives away a membership or policy that came and went between two checks: Postgres,
// some seconds late, counts more deletions than the checks have seen.
type tally struct {
	rows, deleted int64
	// uncounted are the deletions that were seen and that Postgres has yet to count.
	uncounted int64
}

// follow carries the tally on from the last check, and reports whether a deletion was missed.
func (t *tally) follow(last tally) (missed bool) {
	balance := last.uncounted + max(last.rows-t.rows, 0) - max(t.deleted-last.deleted, 0)
	t.uncounted = max(balance, 0)
	return balance < 0
}

// Run checks for changes until ctx ends or the catalog is closed.
func (c *Catalog) Run(ctx context.Context) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	failing := false
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		case <-c.life.Done():
			return
		}
		err := c.Check(ctx)
		switch {
		case ctx.Err() != nil || c.life.Err() != nil:
			return
		case err != nil && !failing:
			c.opts.Log.Warn("cannot watch the catalog; retrying", "database", c.config.Database, "error", err)
		case err == nil && failing:
			c.opts.Log.Info("watching the catalog again", "database", c.config.Database)
		}
		failing = err != nil
	}
}

// Check returns once a check that began after the call has finished. Concurrent callers share one.
func (c *Catalog) Check(ctx context.Context) error {
	begun := c.checks.Load()
	return c.exclusively(ctx, func(ctx context.Context) error {
		if c.last.number > begun {
			return nil
		}
		return c.check(ctx)
	})
}

func (c *Catalog) check(ctx context.Context) error {
	number, started := c.checks.Add(1), time.Now()
	now, err := c.observe(ctx)
	if err != nil {
		return err
	}
	now.number, now.shared = number, c.last.shared
	loaded := c.loaded.Load()
	changed := now.rights.follow(c.last.rights) || loaded.size() > maxWatched ||
		now.server.SystemID != c.last.server.SystemID || now.server.Timeline != c.last.server.Timeline

	// An unchanged snapshot means that nothing has committed. A standby's does not list what is running.
	if now.snapshot != c.last.snapshot || now.server.Standby {
		rows, err := c.query(ctx, sharedStampSQL)
		if err != nil {
			return err
		}
		now.shared = string(rows[0][0])
		if changed = changed || now.shared != c.last.shared; !changed {
			if changed, err = loaded.changed(ctx, c); err != nil {
				return err
			}
		}
	}

	first := c.last.number == 0
	c.last = now
	if changed && !first {
		c.Forget()
		c.opts.Log.Debug("the catalog changed", "database", now.database)
		if c.opts.OnChange != nil {
			c.opts.OnChange()
		}
	}
	if c.opts.OnChecked != nil {
		c.opts.OnChecked(started, now.server)
	}
	return nil
}

func (c *Catalog) observe(ctx context.Context) (observation, error) {
	rows, err := c.query(ctx, serverSQL)
	if err != nil {
		return observation{}, err
	}
	row := rows[0]
	version, errVersion := strconv.Atoi(string(row[2]))
	started, errStarted := strconv.ParseInt(string(row[4]), 10, 64)
	configLoaded, errLoaded := strconv.ParseInt(string(row[5]), 10, 64)
	rights, errRights := strconv.ParseInt(string(row[8]), 10, 64)
	deleted, errDeleted := strconv.ParseInt(string(row[9]), 10, 64)
	if err := errors.Join(errVersion, errStarted, errLoaded, errRights, errDeleted); err != nil {
		return observation{}, fmt.Errorf("reading the server's state: %w", err)
	}
	return observation{snapshot: string(row[0]), database: string(row[1]), rights: tally{rows: rights, deleted: deleted}, server: Server{
		Version:       version,
		Standby:       string(row[3]) == "t",
		Started:       time.UnixMicro(started),
		ConfigLoaded:  time.UnixMicro(configLoaded),
		SystemID:      string(row[6]),
		Timeline:      string(row[7]),
		LoginTriggers: string(row[10]) == "t",
	}}, nil
}
