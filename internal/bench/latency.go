package bench

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/shop"
)

func latencyCases(Options) []benchCase {
	const slow = "cache.ttl = '2s'\ncache.allow_functions = ['slowly']\n"
	read := pgbench{scripts: inline("SELECT slowly(stock) FROM products WHERE id = 1;"), mode: prepared, clients: 100, logAll: true, settled: true}
	return []benchCase{
		{name: "outside commit to fresh answer", targets: []target{pgmemo, pgmemo.with("feed off", feedOff)}, writes: true, fresh: true, run: outsideCommits},
		{
			name: "hot 200 ms read, ttl 2 s, 100 clients",
			targets: []target{
				pgmemo.with("default", slow),
				pgmemo.with("refresh_ahead off", slow+"[[rule]]\nrefresh_ahead = false"),
				pgmemo.with("stale_while_refresh", slow+"[[rule]]\nrefresh_ahead = false\nstale_while_refresh = '30s'"),
			},
			// A target that stood idle during the others' turns would start with an expired entry.
			fresh: true,
			warm:  pgbench{scripts: read.scripts, mode: prepared, transactions: 1}.run,
			run: func(ctx context.Context, t turn) (sample, error) {
				t.seconds = max(t.seconds, 5) // Longer than it takes to connect and for the entry to expire.
				return read.run(ctx, t)
			},
		},
	}
}

// outsideCommits times how long pgmemo goes on giving a cached row after Postgres has acknowledged its change.
func outsideCommits(ctx context.Context, t turn) (sample, error) {
	writer, err := pgx.Connect(ctx, url(t.cluster.Port))
	if err != nil {
		return sample{}, err
	}
	defer writer.Close(ctx)
	reader, err := pgx.Connect(ctx, url(t.port))
	if err != nil {
		return sample{}, err
	}
	defer reader.Close(ctx)

	s, err := repeat(ctx, t.length(), func() (time.Duration, error) {
		product := 1 + rand.IntN(shop.Products)
		var seen, written int
		read := func() error {
			return reader.QueryRow(ctx, "SELECT stock FROM products WHERE id = $1", product).Scan(&seen)
		}
		if err := read(); err != nil {
			return 0, err
		}
		if err := writer.QueryRow(ctx, "UPDATE products SET stock = stock - 1 WHERE id = $1 RETURNING stock", product).Scan(&written); err != nil {
			return 0, err
		}
		return timed(func() (err error) {
			for err == nil && seen != written {
				err = read()
			}
			return err
		})
	})
	s.rate = 0 // Only the delays mean anything.
	return s, err
}
