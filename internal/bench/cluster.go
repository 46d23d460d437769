package bench

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/shop"
)

// database is where every case runs. It is a copy of the case's dataset.
const database = "bench"

// dataset is loaded once in each cluster, into a database of its name.
type dataset struct {
	name string
	load func(ctx context.Context, l *lab, conn *pgx.Conn) error
}

var shopData = &dataset{"shop", func(ctx context.Context, _ *lab, conn *pgx.Conn) error {
	if err := shop.Load(ctx, conn, 1); err != nil {
		return err
	}
	_, err := conn.Exec(ctx, `
		CREATE TABLE imports (id int, body text);
		CREATE FUNCTION slowly(n int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.2); RETURN n; END'`)
	return err
}}

var pgbenchData = &dataset{"pgbench", func(ctx context.Context, l *lab, conn *pgx.Conn) error {
	_, err := output(ctx, l.pgbenchPath(), "--initialize", "--init-steps=dtGvp", "--scale="+strconv.Itoa(pgbenchScale), conn.Config().ConnString())
	return err
}}

const pgbenchScale = 4

// cluster is a Postgres that starts when it is first needed.
type cluster struct {
	*localpg.Server
	admin  *pgx.Conn
	loaded map[*dataset]bool
	// laid is the dataset of which the database is an unchanged copy.
	laid *dataset
}

func (l *lab) clusterOf(t target) *cluster {
	if t.kind == kindPgmemo {
		return &l.forPgmemo
	}
	return &l.forOthers
}

func (l *lab) markWritten(c benchCase) {
	if c.writes {
		l.forPgmemo.laid, l.forOthers.laid = nil, nil
	}
}

func (c *cluster) start(ctx context.Context, l *lab) error {
	server, err := localpg.Start(ctx, localpg.Options{BinDir: l.binDir, Wrapper: l.onServerCore(), Settings: map[string]string{
		"max_connections":          "400",
		"shared_buffers":           "256MB",
		"shared_preload_libraries": "",
		"max_replication_slots":    "20",
		"max_wal_senders":          "20",
		"ssl":                      "on",
		"ssl_cert_file":            l.path("tls.crt"),
		"ssl_key_file":             l.path("tls.key"),
		// Upkeep would fall into some other target's turn.
		"autovacuum":         "off",
		"checkpoint_timeout": "1h",
		"max_wal_size":       "4GB",
	}})
	if err != nil {
		return err
	}
	admin, err := pgx.Connect(ctx, server.URL(localpg.Superuser, localpg.Superuser))
	if err != nil {
		return cmp.Or(server.Stop(), err)
	}
	*c = cluster{Server: server, admin: admin, loaded: map[*dataset]bool{}}
	return nil
}

func (c *cluster) stop() error {
	if c.Server == nil {
		return nil
	}
	return c.Stop()
}

// lay makes the database an unchanged copy of the case's dataset.
func (c *cluster) lay(ctx context.Context, l *lab, bc benchCase) error {
	data := cmp.Or(bc.data, shopData)
	if c.Server == nil {
		if err := c.start(ctx, l); err != nil {
			return err
		}
	}
	if !c.loaded[data] {
		if err := c.load(ctx, l, data); err != nil {
			return fmt.Errorf("loading %s: %w", data.name, err)
		}
	}
	if c.laid == data {
		return nil
	}
	// The slot of a pgmemo that has just been stopped would block the drop.
	err := c.await(ctx, "SELECT count(*) = 0 FROM pg_replication_slots")
	if err == nil {
		err = c.exec(ctx, "DROP DATABASE IF EXISTS "+database+" (FORCE)", "CREATE DATABASE "+database+" TEMPLATE "+data.name, "CHECKPOINT")
	}
	if err == nil {
		c.laid = data
	}
	return err
}

func (c *cluster) load(ctx context.Context, l *lab, data *dataset) error {
	if err := c.exec(ctx, "DROP DATABASE IF EXISTS "+data.name, "CREATE DATABASE "+data.name); err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, c.URL(localpg.Superuser, data.name))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	err = data.load(ctx, l, conn)
	c.loaded[data] = err == nil
	return err
}

func (c *cluster) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := c.admin.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

// awaitFeeds waits until change feeds have decoded what has been written.
func (c *cluster) awaitFeeds(ctx context.Context) error {
	return c.await(ctx, "SELECT count(*) = 0 FROM pg_stat_replication WHERE pg_current_wal_flush_lsn() - sent_lsn > 65536")
}

func (c *cluster) await(ctx context.Context, condition string) error {
	bounded, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err := poll(bounded, func() (holds bool, err error) {
		err = c.admin.QueryRow(ctx, condition).Scan(&holds)
		return holds, err
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", condition, err)
	}
	return nil
}
