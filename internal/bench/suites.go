package bench

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
)

var suites = []struct {
	name  string
	cases func(Options) []benchCase
}{
	{"hits", hitCases}, {"mixed", mixedCases}, {"overhead", overheadCases}, {"scale", scaleCases}, {"bulk", bulkCases},
	{"untuned", untunedCases}, {"latency", latencyCases}, {"memory", memoryCases}, {"fleet", fleetCases},
}

func suiteNames() (names []string) {
	for _, s := range suites {
		names = append(names, s.name)
	}
	return names
}

const feedOff = `feed.mode = "off"`

var (
	point = inline(shopScript("point"))
	page  = inline(shopScript("page"))
	buy   = inline(shopScript("buy"))
	cold  = inline(shopScript("cold"))

	oneHop    = []target{postgres, pgbouncer, pgmemo}
	withPeers = []target{postgres, pgbouncer, pgpool, pgmemo}
	// andFeedOff shows how much of the cost of a write is Postgres decoding it.
	andFeedOff = []target{postgres, pgbouncer, pgmemo, pgmemo.with("feed off", feedOff)}
)

func hitCases(Options) (cases []benchCase) {
	for _, mode := range []string{simple, extended, prepared} {
		cases = append(cases, pointCase("point, "+mode, []target{postgres, pgbouncer, pgpool, pgmemo, ceiling}, pgbench{mode: mode}))
	}
	return cases
}

// pointCase warms with every key of the point read, and then runs p, by default on that read.
func pointCase(name string, targets []target, p pgbench) benchCase {
	if p.scripts == nil {
		p.scripts = point
	}
	everyKey := strings.Replace(point[0].text, "random(1, 5000)", "1 + :n % 5000", 1)
	return benchCase{name: name, targets: targets, warm: sweep(2*5000, everyKey, p.mode).run, run: p.run}
}

// sweep runs a script once for each :n below count, which fills a cache however slow it is.
func sweep(count int, text, mode string) pgbench {
	counter := fmt.Sprintf("\\set n :next + :client_id\n\\set next :next + %d\n", usualClients)
	return pgbench{scripts: inline(counter + text), mode: mode, transactions: count/usualClients + 1, flags: []string{"--define=next=0"}}
}

func mixedCases(Options) []benchCase {
	mix := func(percent int, mode, remark string, targets ...target) benchCase {
		run := pgbench{scripts: []script{{page[0].text, 100 - percent}, {buy[0].text, percent}}, mode: mode}.run
		return benchCase{name: fmt.Sprintf("%d%% writes, %s%s", percent, mode, remark), targets: targets, writes: true, warm: fillTail(run), run: run}
	}
	return []benchCase{
		mix(5, simple, "", withPeers...),
		mix(5, prepared, "", withPeers...),
		mix(5, prepared, ", feed off", postgres, pgmemo.with("ttl 10m", feedOff+"\ncache.ttl = '10m'")),
		// Pgpool-II would not see these writes at all.
		{name: "500 outside purchases/s, prepared", targets: []target{postgres, pgmemo}, writes: true, warm: fillTail(readBesideWriter), run: readBesideWriter},
		mix(1, prepared, "", postgres, pgmemo),
		mix(20, prepared, "", postgres, pgmemo),
		mix(50, prepared, "", postgres, pgmemo),
	}
}

// fillTail warms pgmemo for six turns, since most of the shop's pages are rarely visited. It runs the real mix,
// as reading every page once would start from more hits than the writes allow. No other target keeps pages across writes.
func fillTail(run load) load {
	return func(ctx context.Context, t turn) (sample, error) {
		if t.seconds *= 6; t.kind != kindPgmemo {
			t.seconds = 1
		}
		return run(ctx, t)
	}
}

// readBesideWriter measures pages while purchases go straight to Postgres.
func readBesideWriter(ctx context.Context, t turn) (s sample, err error) {
	direct := turn{t.lab, &server{port: t.cluster.Port}, t.seconds}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := pgbench{scripts: buy, mode: prepared, clients: 4, flags: []string{"--rate=500"}}.run(ctx, direct)
		return err
	})
	group.Go(func() (err error) {
		s, err = pgbench{scripts: page, mode: prepared}.run(ctx, t)
		return err
	})
	err = group.Wait()
	return s, err
}

func overheadCases(Options) (cases []benchCase) {
	for _, name := range []string{"uncacheable", "cold", "buy"} {
		for _, mode := range []string{simple, prepared} {
			targets := oneHop
			if name == "buy" {
				targets = andFeedOff
			}
			cases = append(cases, benchCase{
				name: name + ", " + mode, targets: targets, writes: name == "buy", run: pgbench{scripts: inline(shopScript(name)), mode: mode}.run,
			})
		}
	}
	const newShape = "\\set n random(1, 1000000000000)\nSELECT id, name AS name_:n FROM products WHERE id = 1;"
	return append(cases,
		pointCase("new connection per query", []target{postgres, pgbouncer, pgmemo, pgmemo.pooling()},
			pgbench{mode: simple, logAll: true, flags: []string{"--connect"}}),
		benchCase{name: "never-repeating shapes", targets: oneHop, run: pgbench{scripts: inline(newShape), mode: simple}.run})
}

func scaleCases(o Options) []benchCase {
	bounds := []target{postgres, pgmemo, ceiling}
	cases := []benchCase{
		pointCase("1 client", bounds, pgbench{mode: prepared, clients: 1}),
		longer(4, pointCase("256 clients", bounds, pgbench{mode: prepared, clients: 256})),
		// PgBouncer before 1.21 cannot pool prepared statements. pgbench would spend a timed turn on connecting.
		pointCase("2000 clients", []target{pgbouncer.pooling(), pgmemo.pooling(), ceiling},
			pgbench{mode: simple, clients: 2000, transactions: 30 * o.Seconds}),
	}
	for _, size := range []struct {
		name string
		rows int
	}{{"100 B", 1}, {"10 kB", 100}, {"1 MB", 10000}} {
		// On the wire, a row is its text and 11 bytes more.
		text := fmt.Sprintf("\\set first random(1, 20)\n\\set last :first + %d\nSELECT substr(body, 1, 89) FROM reviews WHERE id >= :first AND id < :last;", size.rows)
		cases = append(cases, benchCase{
			name: "results of " + size.name, targets: []target{postgres, pgmemo}, run: pgbench{scripts: inline(text), mode: prepared, logAll: size.rows > 100}.run,
		})
	}
	return append(cases,
		pointCase("pipelines of 10", bounds,
			pgbench{scripts: inline("\\startpipeline\n" + strings.Repeat(point[0].text, 10) + "\\endpipeline\n"), mode: prepared}),
		pointCase("in a transaction", oneHop, pgbench{scripts: inline("BEGIN;\n" + point[0].text + "COMMIT;"), mode: prepared}),
		pointCase("TLS", oneHop, pgbench{mode: prepared, tls: true}),
		pointCase("pool modes", []target{pgbouncer.pooling(), pgmemo, pgmemo.pooling()}, pgbench{mode: simple}),
		manyEntries(o.scaled(1_000_000)))
}

// longer stretches the turns of a case in which starting the backends would take up much of one.
func longer(times int, c benchCase) benchCase {
	run := c.run
	c.run = func(ctx context.Context, t turn) (sample, error) {
		t.seconds *= times
		return run(ctx, t)
	}
	return c
}

func (o Options) scaled(n int) int { return max(1, int(o.Scale*float64(n))) }

func manyEntries(n int) benchCase {
	const read = "\\set product 1 + :n % 20000\n\\set floor :n / 20000\nSELECT id, name, price, stock FROM products WHERE id = :product AND stock > :floor;"
	random := pgbench{scripts: inline(fmt.Sprintf("\\set n random(0, %d)\n", n-1) + read), mode: prepared}
	return benchCase{
		name:    fmt.Sprint(n, " entries"),
		targets: []target{postgres, pgmemo.with("1 kB of cache each", fmt.Sprintf("cache.size = '%dkB'", n+1024)), ceiling},
		run:     random.run,
		warm: func(ctx context.Context, t turn) (sample, error) {
			if t.kind == kindPgmemo {
				return sweep(n, read, prepared).run(ctx, t)
			}
			t.seconds = 1
			return random.run(ctx, t)
		},
	}
}

func fleetCases(Options) []benchCase {
	// With the feed, every node would also decode every write, all on the one core.
	const config = feedOff + "\ncache.ttl = '10m'"
	targets := []target{pgmemo.with("no fleet, feed off", config)}
	for _, nodes := range []int{1, 2, 3, 8} {
		t := pgmemo.with(fmt.Sprintf("fleet of %d", nodes), config)
		t.nodes = nodes
		targets = append(targets, t)
	}
	const update = "\\set product random(1, 20000)\nUPDATE products SET stock = stock - 1 WHERE id = :product;"
	hits := pointCase("hits", targets, pgbench{mode: prepared})
	hits.fresh = true
	return []benchCase{
		hits,
		{name: "write, 1 client", targets: targets, fresh: true, writes: true, run: pgbench{scripts: inline(update), mode: prepared, clients: 1, logAll: true}.run},
		{name: "cheap miss, 1 client", targets: targets, fresh: true, run: pgbench{scripts: cold, mode: prepared, clients: 1, logAll: true}.run},
	}
}
