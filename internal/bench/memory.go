package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

func memoryCases(o Options) []benchCase {
	const cacheMB, resultKB = 64, 20
	small := []target{pgmemo.with(fmt.Sprintf("cache.size %d MB", cacheMB), fmt.Sprintf("cache.size = '%dMB'", cacheMB))}
	results := o.scaled(10 * cacheMB * 1024 / resultKB)
	distinct := fmt.Sprintf("\\set n random(1, 1000000000000)\nSELECT :n, repeat('x', %d) FROM products WHERE id = 1;", resultKB*1024)
	tables := o.scaled(5000)
	return []benchCase{
		{name: fmt.Sprintf("%g times the cache's size passing through", 10*o.Scale), targets: small, once: true,
			run: pgbench{scripts: inline(distinct), mode: simple, transactions: results/usualClients + 1}.run},
		{name: fmt.Sprintf("result of %g GB", o.Scale), targets: small, once: true, run: largeResult(o.scaled(1_000_000))},
		{name: fmt.Sprint(o.scaled(10_000), " idle clients"), targets: []target{pgbouncer.pooling(), pgmemo.pooling()}, once: true, run: idleClients},
		{name: fmt.Sprintf("watching %d of %d tables", o.scaled(200), tables), data: manyTables(tables), once: true, fresh: true, run: watchTables,
			targets: []target{pgmemo.with("feed off", feedOff), pgmemo}},
	}
}

// idleClients connects them all, with one read each. The figure of interest is the server's peak memory.
func idleClients(ctx context.Context, t turn) (sample, error) {
	for i := range t.scaled(10_000) {
		conn, err := pgconn.Connect(ctx, url(t.port))
		if err != nil {
			return sample{}, fmt.Errorf("client %d: %w", i+1, err)
		}
		defer conn.Close(ctx)
		if _, err := discard(ctx, conn, "SELECT name FROM products WHERE id = 1"); err != nil {
			return sample{}, err
		}
	}
	return sample{}, nil
}

func manyTables(n int) *dataset {
	return &dataset{"many_tables", func(ctx context.Context, _ *lab, conn *pgx.Conn) error {
		for i := range n {
			if _, err := conn.Exec(ctx, fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, parent int, amount bigint, created timestamptz)", i)); err != nil {
				return err
			}
		}
		_, err := conn.Exec(ctx, "ANALYZE pg_class, pg_attribute, pg_type, pg_index, pg_constraint, pg_depend")
		return err
	}}
}

// watchTables measures the CPU that pgmemo and Postgres use together on being ready to serve the tables.
func watchTables(ctx context.Context, t turn) (sample, error) {
	conn, err := pgconn.Connect(ctx, url(t.port))
	if err != nil {
		return sample{}, err
	}
	defer conn.Close(ctx)
	for i := range t.scaled(200) {
		if _, err := discard(ctx, conn, fmt.Sprintf("SELECT * FROM t%d WHERE id = 1", i)); err != nil {
			return sample{}, err
		}
	}
	// The watcher has nothing to compare until something commits.
	commit := func() (time.Duration, error) {
		const pause = 200 * time.Millisecond
		time.Sleep(pause)
		_, err := t.cluster.admin.Exec(ctx, "SELECT pg_current_xact_id()")
		return pause, err
	}
	var pids []int
	err = t.cluster.admin.QueryRow(ctx, "SELECT array_agg(pid) FROM pg_stat_activity WHERE datname = $1", database).Scan(&pids)
	if err != nil {
		return sample{}, err
	}
	pids = append(pids, t.processes[0].Pid)
	before, err := cpuTime(pids)
	if err != nil {
		return sample{}, err
	}
	start := time.Now()
	// The kernel counts in hundredths of a second, so one turn is too short.
	if _, err := repeat(ctx, 5*t.length(), commit); err != nil {
		return sample{}, err
	}
	after, err := cpuTime(pids)
	return sample{cpu: float64(after-before) / float64(time.Since(start))}, err
}
