// Package catalog loads the definitions that analysis asks for from one
// database, and notices when any of them, or anyone's rights, change.
//
// It reads only catalog tables and never asks Postgres to deparse anything, so
// no lock on a user's table can make it wait.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/slot"
)

// patience bounds one exchange with Postgres.
const patience = 5 * time.Second

// ErrClosed is returned by a Catalog that has been closed.
var ErrClosed = errors.New("the catalog is closed")

var sessionSettings = map[string]string{
	"search_path":                   "pg_catalog, pg_temp",
	"client_encoding":               "UTF8",
	"standard_conforming_strings":   "on",
	"default_transaction_isolation": "read committed",
	"statement_timeout":             "5s",
	"idle_session_timeout":          "0",
	// Every query is a series of index probes, whatever the statistics say.
	"plan_cache_mode":   "force_generic_plan",
	"enable_seqscan":    "off",
	"enable_bitmapscan": "off",
	"jit":               "off",
}

// Options are a Catalog's hooks. They are called one at a time, and may call only Forget and Loaded.
type Options struct {
	Log *slog.Logger
	// OnChange is called when something has changed, after all that was loaded has been forgotten.
	OnChange func()
	// OnChecked says that every change committed before started has been reported.
	OnChecked func(started time.Time, s Server)
}

// Catalog is the view of one database. It is safe for concurrent use.
type Catalog struct {
	config *pgconn.Config
	opts   Options
	slots  slot.Database
	loaded atomic.Pointer[definitions]
	checks atomic.Uint64 // how many have begun

	life context.Context
	end  context.CancelFunc

	// turn holds a token while the fields below are in use.
	turn     chan struct{}
	conn     *pgconn.PgConn
	prepared map[string]string
	last     observation
}

// Open connects and makes the first check.
func Open(ctx context.Context, cfg *pgconn.Config, o Options) (*Catalog, error) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	c := &Catalog{config: cfg.Copy(), opts: o, turn: make(chan struct{}, 1)}
	c.config.RuntimeParams = map[string]string{}
	maps.Copy(c.config.RuntimeParams, cfg.RuntimeParams)
	maps.Copy(c.config.RuntimeParams, sessionSettings)
	c.life, c.end = context.WithCancel(context.Background())
	c.Forget()
	if err := c.Check(ctx); err != nil {
		c.Close()
		return nil, err
	}
	c.slots = slot.ForDatabase(c.last.database)
	return c, nil
}

// Forget drops what is loaded. Changes to it are no longer noticed, so the
// caller must then drop every plan and entry that was made from it.
func (c *Catalog) Forget() { c.loaded.Store(newDefinitions()) }

// Close hangs up and makes Run return.
func (c *Catalog) Close() {
	c.end()
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	c.hangUp()
}

// exclusively runs work with the connection. A caller that gives up leaves the
// work running, since interrupting it would cost everyone else the connection.
func (c *Catalog) exclusively(ctx context.Context, work func(context.Context) error) error {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		defer func() { <-c.turn }()
		done <- c.attempt(work)
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Catalog) attempt(work func(context.Context) error) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	if c.conn != nil {
		// A connection may have died while idle, which is no reason to fail.
		if err := work(ctx); err == nil || !c.conn.IsClosed() {
			return err
		}
		c.conn = nil
	}
	conn, err := pgconn.ConnectConfig(ctx, c.config)
	if err != nil {
		return fmt.Errorf("connecting to read the catalog: %w", err)
	}
	c.conn, c.prepared = conn, map[string]string{}
	c.last.snapshot = ""
	return work(ctx)
}

func (c *Catalog) hangUp() {
	if c.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.conn.Close(ctx) // The socket is closed either way.
	c.conn = nil
}

// query runs a statement, prepared on first use, and returns its rows as text.
func (c *Catalog) query(ctx context.Context, sql string, params ...[]byte) ([][][]byte, error) {
	name, ok := c.prepared[sql]
	if !ok {
		name = fmt.Sprint("catalog", len(c.prepared))
		if _, err := c.conn.Prepare(ctx, name, sql, nil); err != nil {
			return nil, fmt.Errorf("reading the catalog: %w", err)
		}
		c.prepared[sql] = name
	}
	result := c.conn.ExecPrepared(ctx, name, params, nil, nil).Read()
	if result.Err != nil {
		return nil, fmt.Errorf("reading the catalog: %w", result.Err)
	}
	return result.Rows, nil
}
