package proxy_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pgmemo/pgmemo/internal/fleettest/relay"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStaleIfError(t *testing.T) {
	const rule = "[[rule]]\nttl = \"1ms\"\nstale_if_error = \"1h\"\n"
	for name, toml := range map[string]string{"session": rule, "transaction": pooled + rule} {
		t.Run(name, func(t *testing.T) {
			pg := pgtest.Start(t, localpg.Options{})
			r := newRigOn(t, pg, toml)
			c, listener, writer := r.client(), r.client(), r.client()
			c.expect("set timezone = 'Asia/Tokyo'", "")
			_, err := c.Prepare(ctx, "zone", "select current_setting('timezone'), random() < 2", nil)
			must(t, err)
			c.expect(hotRead, "item 1")
			listener.expect("listen news", "")
			writer.expect("begin; update others set id = 2", "")

			must(t, pg.Shutdown())
			eventually(t, "the outage is noticed", func() bool { return !r.Server.Health().UpstreamUp })
			c.expectAs(stats.StaleHit, hotRead, "item 1")
			c.expect("select id from others", "error 57P03")
			c.expect("begin", "")
			c.expect("update items set name = 'never'", "error 57P03")
			c.expect("rollback", "")
			listener.expect(hotRead, "error 57P01")
			writer.expect("commit", "error 57P01")

			must(t, pg.Restart(ctx))
			eventually(t, "the session carries on", func() bool { return c.prepared("zone") == "Asia/Tokyo,t" })
			c.expect("select name, others.id from items, others where items.id = 1", "item 1,1")
		})
	}
}

func TestAPromotionThatLosesCommits(t *testing.T) {
	primary := pgtest.Start(t, localpg.Options{})
	r := &rig{t: t, pg: primary, db: localpg.Superuser, direct: pgtest.Connect(t, primary.URL(localpg.Superuser, localpg.Superuser))}
	r.outside(schema)
	standby := pgtest.Standby(t, primary, localpg.Options{})
	must(t, standby.Shutdown())
	r.Proxy = proxytest.Start(t, fmt.Sprintf("postgres://postgres@%s,%s/postgres?sslmode=disable&target_session_attrs=read-write",
		primary.Addr(), standby.Addr()), longTTL)
	c := r.client()
	c.expect("update items set name = 'lost'", "")
	c.awaitHit(hotRead, "lost")

	must(t, primary.Kill())
	must(t, standby.Restart(ctx))
	must(t, standby.Promote(ctx))
	eventually(t, "a client gets in", func() bool {
		var err error
		c, err = r.connect(localpg.Superuser, "")
		return err == nil
	})
	defer c.Close(ctx)
	c.awaitHit(hotRead, "item 1")
}

// counter is a client that keeps raising its own row, and knows the bounds of its value.
type counter struct {
	id           int
	acked, tried int
	rounds       atomic.Int64
}

func (k *counter) run(r *rig, stop *atomic.Bool) {
	for !stop.Load() {
		c, err := r.connect(localpg.Superuser, "")
		if err != nil {
			continue
		}
		for !stop.Load() && !c.IsClosed() {
			k.round(r, c)
		}
		_ = c.Close(ctx)
	}
}

func (k *counter) round(r *rig, c *client) {
	k.tried++
	if c.query(fmt.Sprint("update counters set n = n + 1 where id = ", k.id)) == "" {
		k.acked++
	}
	for range 3 {
		got := c.query(fmt.Sprint("select n from counters where id = ", k.id))
		if strings.Contains(got, "deadline") {
			r.t.Errorf("a client hung: %s", got)
		}
		n, err := strconv.Atoi(got)
		if err != nil {
			return
		}
		if n < k.acked || n > k.tried {
			r.t.Errorf("counter %d is %d after %d acknowledged writes of %d", k.id, n, k.acked, k.tried)
		}
		k.acked = n
	}
	k.rounds.Add(1)
}

func TestFaultsUnderLoad(t *testing.T) {
	for name, toml := range map[string]string{"session": longTTL, "transaction": longTTL + pooled + "size = 3"} {
		t.Run(name, func(t *testing.T) {
			pg := pgtest.Start(t, localpg.Options{})
			network := relay.Start(t, pg.Addr())
			r := &rig{t: t, pg: pg, db: localpg.Superuser, direct: pgtest.Connect(t, pg.URL(localpg.Superuser, localpg.Superuser))}
			r.outside("create table counters (id int primary key, n int)", "insert into counters select i, 0 from generate_series(0, 5) i")
			r.Proxy = proxytest.Start(t, "postgres://postgres@"+network.Addr()+"/postgres?sslmode=disable", toml)
			var stop atomic.Bool
			var work sync.WaitGroup
			defer work.Wait()
			defer stop.Store(true)
			counters := make([]counter, 6)
			for i := range counters {
				counters[i].id = i
				work.Go(func() { counters[i].run(r, &stop) })
			}
			recovers := func() {
				for i := range counters {
					rounds := counters[i].rounds.Load()
					eventually(t, "every client makes progress", func() bool { return counters[i].rounds.Load() > rounds+5 })
				}
				hits := r.Stats.Count(stats.Hit)
				eventually(t, "reads hit", func() bool { return r.Stats.Count(stats.Hit) > hits+20 && r.Server.Health().UpstreamUp })
			}
			noticed := func() {
				eventually(t, "the outage is noticed", func() bool { return !r.Server.Health().UpstreamUp })
			}
			recovers()
			must(t, pg.Kill())
			must(t, pg.Restart(ctx))
			recovers()
			must(t, pg.Freeze())
			noticed()
			must(t, pg.Thaw())
			recovers()
			network.Cut()
			noticed()
			network.Reset()
			network.Heal()
			recovers()
			must(t, pg.Restart(ctx))
			recovers()
		})
	}
}
