// Package demo shows what pgmemo does, on the sample shop. Every outcome and time that it prints is measured.
package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/pgmemo/pgmemo/internal/stats"
)

const crowd = 50

// Report is a read worth caching, to try by hand.
const Report = "SELECT stars, count(*) FROM reviews GROUP BY 1 ORDER BY 1"

const (
	rating  = "SELECT round(avg(stars), 2) FROM reviews"
	absent  = "SELECT name FROM products WHERE id = 999999"
	costly  = "SELECT count(*) FROM reviews WHERE body LIKE '%cafe%'"
	price   = "SELECT price FROM products WHERE id = 42"
	another = "SELECT price FROM products WHERE id = 43"
	reprice = "UPDATE products SET price = 19.99 WHERE id = 42"
)

// Tour is a series of statements sent through a running pgmemo.
type Tour struct {
	// URL leads through pgmemo to the shop.
	URL    string
	Stats  *stats.Registry
	Health func() stats.Health
	Out    io.Writer
}

// Run prints each step as it is taken.
func (t Tour) Run(ctx context.Context) error {
	conns := make([]*pgconn.PgConn, crowd)
	for i := range conns {
		conn, err := pgconn.Connect(ctx, t.URL)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		// A session's first read also pays for learning its settings.
		if _, err := run(ctx, conn, "SELECT name FROM categories WHERE id = 1"); err != nil {
			return err
		}
		conns[i] = conn
	}
	if err := t.awaitFeed(ctx); err != nil {
		return err
	}

	one, other := conns[:1], conns[1:2]
	for _, step := range []struct {
		title string
		conns []*pgconn.PgConn
		sql   string
	}{
		{"The first read goes to Postgres. The second does not.", one, rating},
		{"", one, rating},
		{"A missing row is remembered too.", one, absent},
		{"", one, absent},
		{fmt.Sprintf("A stampede: %d clients send the same cold read at once.", crowd), conns, costly},
		{"Another connection's write is seen at once, and evicts only its row.", one, price},
		{"", one, another},
		{"", other, reprice},
		{"", one, price},
		{"", one, another},
	} {
		if step.title != "" {
			fmt.Fprintf(t.Out, "\n%s\n", step.title)
		}
		if err := t.show(ctx, step.conns, step.sql); err != nil {
			return fmt.Errorf("%s: %w", step.sql, err)
		}
	}
	return nil
}

// awaitFeed lets the change feed start, without which entries live only a second.
func (t Tour) awaitFeed(ctx context.Context) error {
	for range 100 {
		if d := t.Health().Databases; len(d) > 0 && d[0].Feed.State == "streaming" {
			break
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

// show runs sql on all the connections at once.
func (t Tour) show(ctx context.Context, conns []*pgconn.PgConn, sql string) error {
	before := t.Stats.Totals().Outcomes
	answers := make([]string, len(conns))
	var group errgroup.Group
	started := time.Now()
	for i, conn := range conns {
		group.Go(func() (err error) {
			answers[i], err = run(ctx, conn, sql)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	took := time.Since(started)

	after := t.Stats.Totals().Outcomes
	var outcomes []string
	for _, o := range []stats.Outcome{stats.Miss, stats.Bypass, stats.Collapsed, stats.Hit, stats.EmptyHit, stats.Other} {
		name := strings.NewReplacer("_", " ", "other", "write").Replace(o.String())
		if n := after.Of(o) - before.Of(o); n > 0 {
			if len(conns) > 1 {
				name = fmt.Sprint(n, " ", name)
			}
			outcomes = append(outcomes, name)
		}
	}
	fmt.Fprintf(t.Out, "  %-20s %8.2f ms  %s  → %s\n", strings.Join(outcomes, ", "), took.Seconds()*1000, sql, answers[0])
	return nil
}

// run returns the first value of the result, or what stands for it.
func run(ctx context.Context, conn *pgconn.PgConn, sql string) (string, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	switch {
	case err != nil:
		return "", err
	case len(results[0].Rows) > 0:
		return string(results[0].Rows[0][0]), nil
	case results[0].CommandTag.Select():
		return "no rows", nil
	}
	return results[0].CommandTag.String(), nil
}
