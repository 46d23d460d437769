//go:build soak

// Package soaktest keeps a fleet under mixed traffic and faults for a long time:
//
//	go test -tags soak -timeout 0 -v ./internal/soaktest -soak 20m
package soaktest

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/localredis"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

var (
	duration = flag.Duration("soak", time.Minute, "how long to run")
	rest     = flag.Duration("rest", time.Millisecond, "each client's pause between statements")
)

const (
	clients  = 12
	accounts = 200
	schema   = `create table accounts (id int primary key, version int not null);
		insert into accounts select i, 0 from generate_series(0, 199) i;
		create function bump(key int) returns int language plpgsql as $$
		declare v int; begin update accounts set version = version + 1 where id = key returning version into v; return v; end $$`
)

// ledger has, for each account, the highest version that anyone has seen and the number of writes begun.
type ledger struct {
	seen, begun           [accounts]atomic.Int64
	checked, failed, hung atomic.Int64
}

// observe runs a statement that returns an account's version, which may never go back or run ahead.
func (l *ledger) observe(t *testing.T, id int, run func(*int64) error) error {
	floor := l.seen[id].Load()
	var version int64
	if err := run(&version); err != nil {
		return err
	}
	if ceiling := l.begun[id].Load(); version < floor || version > ceiling {
		t.Errorf("account %d is at %d, outside %d to %d", id, version, floor, ceiling)
	}
	for seen := floor; seen < version && !l.seen[id].CompareAndSwap(seen, version); {
		seen = l.seen[id].Load()
	}
	l.checked.Add(1)
	return nil
}

func (l *ledger) step(ctx context.Context, t *testing.T, conn *pgx.Conn, random *rand.Rand) error {
	id := random.IntN(accounts)
	modes := []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol}
	scan := func(sql string) func(*int64) error {
		return func(v *int64) error { return conn.QueryRow(ctx, sql, modes[random.IntN(3)], id).Scan(v) }
	}
	inTx := func(sql string) func(*int64) error {
		return func(v *int64) error { return pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return scan(sql)(v) }) }
	}
	const read, write = "select version from accounts where id = $1", "update accounts set version = version + 1 where id = $1 returning version"
	switch roll := random.IntN(1000); {
	case roll < 50:
		l.begun[id].Add(1)
		return l.observe(t, id, [](func(*int64) error){scan(write), inTx(write)}[roll%2])
	case roll == 50:
		l.begun[id].Add(1)
		return l.observe(t, id, scan("select bump($1)"))
	case roll < 53:
		done := make(chan error)
		go func() { done <- conn.PgConn().CancelRequest(ctx) }()
		_, err := conn.Exec(ctx, "select pg_sleep(0.01)")
		<-done
		return err
	case roll == 53:
		l.begun[id].Add(1)
		conn.PgConn().Exec(ctx, fmt.Sprint("update accounts set version = version + 1 where id = ", id))
		_ = conn.PgConn().Conn().Close()
		return os.ErrClosed
	case roll < 150:
		return l.observe(t, id, scan(fmt.Sprintf("select version + 0 * length(repeat('x', %d)) from accounts where id = $1", random.IntN(1e5))))
	case roll < 250:
		return l.observe(t, id, inTx(read))
	}
	return l.observe(t, id, scan(read))
}

func (l *ledger) client(ctx context.Context, t *testing.T, url string, random *rand.Rand) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			continue
		}
		for ; err == nil && ctx.Err() == nil; time.Sleep(*rest) {
			stepCtx, cancel := context.WithTimeout(context.Background(), time.Minute)
			if err = l.step(stepCtx, t, conn, random); stepCtx.Err() != nil {
				l.hung.Add(1)
			}
			cancel()
		}
		l.failed.Add(1)
		_ = conn.PgConn().Conn().Close()
	}
}

type usage struct{ heapMB, goroutines, descriptors int }

func measure(t *testing.T) usage {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return usage{int(memory.HeapAlloc >> 20), runtime.NumGoroutine(), len(descriptors)}
}

func TestSoak(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), *duration)
	defer cancel()
	pg := pgtest.Start(t, localpg.Options{})
	upstream := pg.URL(localpg.Superuser, localpg.Superuser)
	pgtest.Exec(t, pgtest.Connect(t, upstream), schema)
	redis, err := localredis.Start(ctx, localredis.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = redis.Stop() }()
	config := func(node int, ttl string) string {
		return fmt.Sprintf("[cache]\nsize = \"8MB\"\nttl = %q\n[fleet]\nredis = %q\n[pool]\nmode = %q\nsize = 4\n[log]\nlevel = \"error\"",
			ttl, redis.URL(), []string{"session", "transaction"}[node])
	}
	nodes := []*proxytest.Proxy{proxytest.Start(t, upstream, config(0, "1h")), proxytest.Start(t, upstream, config(1, "1h"))}

	var l ledger
	var work sync.WaitGroup
	for i := range clients {
		url := nodes[i%2].URL(localpg.Superuser, localpg.Superuser)
		work.Go(func() { l.client(ctx, t, url, rand.New(rand.NewPCG(1, uint64(i)))) })
	}
	faults := []func() error{
		func() error { nodes[0].Reload(t, config(0, "2s")); return nil },
		func() error { return pg.Restart(context.Background()) },
		func() error { nodes[0].Reload(t, config(0, "1h")); return nil },
		func() error { return redis.Restart(context.Background()) },
		func() error { _ = pg.Kill(); return pg.Restart(context.Background()) },
		pg.Reload,
	}
	var samples []usage
	for round := 0; ctx.Err() == nil; round++ {
		time.Sleep(10 * time.Second)
		if round%len(faults) == 0 {
			samples = append(samples, measure(t))
			t.Logf("%+v, %d answers checked", samples[len(samples)-1], l.checked.Load())
		}
		if err := faults[round%len(faults)](); err != nil {
			t.Error(err)
		}
	}
	work.Wait()
	t.Logf("%d answers checked, %d connections ended; %v and %v", l.checked.Load(), l.failed.Load(),
		nodes[0].Stats.Totals().Outcomes, nodes[1].Stats.Totals().Outcomes)
	early, late := samples[len(samples)/4], samples[len(samples)-1]
	if l.checked.Load() == 0 || l.hung.Load() > 0 ||
		late.heapMB > early.heapMB+32 || late.goroutines > early.goroutines+30 || late.descriptors > early.descriptors+30 {
		t.Errorf("%d statements hung; usage went from %+v to %+v", l.hung.Load(), early, late)
	}
}
