package bench

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// onOneConnection repeats op. An error from Postgres, or another number of rows than expected, fails the turn.
func onOneConnection(rows int, op func(context.Context, *pgconn.PgConn) (pgconn.CommandTag, error)) load {
	return func(ctx context.Context, t turn) (sample, error) {
		conn, err := pgconn.Connect(ctx, url(t.port))
		if err != nil {
			return sample{}, err
		}
		defer conn.Close(ctx)
		return repeat(ctx, t.length(), func() (time.Duration, error) {
			return timed(func() error {
				tag, err := op(ctx, conn)
				if err == nil && tag.RowsAffected() != int64(rows) {
					return fmt.Errorf("got %q, want %d rows", tag, rows)
				}
				return err
			})
		})
	}
}

// discard runs a statement without keeping its rows.
func discard(ctx context.Context, conn *pgconn.PgConn, sql string) (tag pgconn.CommandTag, err error) {
	results := conn.Exec(ctx, sql)
	for results.NextResult() {
		tag, _ = results.ResultReader().Close() // The error comes again below.
	}
	return tag, results.Close()
}

// largeResult reads rows of a kilobyte.
func largeResult(rows int) load {
	return onOneConnection(rows, func(ctx context.Context, conn *pgconn.PgConn) (pgconn.CommandTag, error) {
		return discard(ctx, conn, fmt.Sprintf("SELECT generate_series(1, %d), repeat('x', 980)", rows))
	})
}

// lazyList formats the numbers 1 to n when it is first called.
func lazyList(n int, format, separator string) func() string {
	return sync.OnceValue(func() string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i+1)
		}
		return strings.Join(items, separator)
	})
}

func bulkCases(o Options) []benchCase {
	copied, listed := o.scaled(100_000), o.scaled(10_000)
	lines := lazyList(copied, "%d\t"+strings.Repeat("x", 90)+"\n", "")
	values := lazyList(listed, "(%[1]d, 'imported row %[1]d')", ", ")
	keys := lazyList(listed, "%d", ", ")
	return []benchCase{
		{name: fmt.Sprintf("COPY in, %d rows", copied), targets: andFeedOff, writes: true,
			run: onOneConnection(copied, func(ctx context.Context, conn *pgconn.PgConn) (pgconn.CommandTag, error) {
				return conn.CopyFrom(ctx, strings.NewReader(lines()), "COPY imports FROM STDIN")
			})},
		{name: fmt.Sprintf("COPY out, %d rows", copied), targets: oneHop,
			run: onOneConnection(copied, func(ctx context.Context, conn *pgconn.PgConn) (pgconn.CommandTag, error) {
				return conn.CopyTo(ctx, io.Discard, fmt.Sprintf("COPY (SELECT generate_series(1, %d), repeat('x', 90)) TO STDOUT", copied))
			})},
		{name: fmt.Sprintf("result of %g MB", 100*o.Scale), targets: oneHop, run: largeResult(o.scaled(100_000))},
		{name: fmt.Sprintf("INSERT of %d rows", listed), targets: andFeedOff, writes: true,
			run: onOneConnection(listed, func(ctx context.Context, conn *pgconn.PgConn) (pgconn.CommandTag, error) {
				return discard(ctx, conn, "INSERT INTO imports VALUES "+values())
			})},
		{name: fmt.Sprintf("IN list of %d items", listed), targets: oneHop,
			run: onOneConnection(1, func(ctx context.Context, conn *pgconn.PgConn) (pgconn.CommandTag, error) {
				// The random item makes each one a miss.
				return discard(ctx, conn, fmt.Sprintf("SELECT sum(stars) FROM reviews WHERE id IN (%s, %d)", keys(), rand.Int32()))
			})},
	}
}
