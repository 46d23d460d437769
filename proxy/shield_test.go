package proxy_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/pgmemo/pgmemo/internal/stats"
)

func TestStaleEntriesAreServedWhileOneFetchRenewsThem(t *testing.T) {
	const rule = "[[rule]]\nttl = \"1ms\"\nstale_while_refresh = \"forever\"\n"
	const sql = "select name, '2020-01-01 00:00Z'::timestamptz from items where id = 1"
	for name, toml := range map[string]string{"session": noFeed + rule, "transaction": noFeed + pooled + rule} {
		t.Run(name, func(t *testing.T) {
			role := "refresher_" + name
			r := newRig(t, toml, "create role "+role+" login", "grant select, update on items to "+role)
			c := r.clientAs(role, "")
			c.expect("set timezone = 'Asia/Tokyo'", "")
			c.expect(sql, "item 1,2020-01-01 09:00:00+09")
			r.outside("update items set name = 'new'")
			unlock := r.lock("items")
			eventually(t, "100 stale answers are served", func() bool {
				c.expect(sql, "item 1,2020-01-01 09:00:00+09")
				return r.Stats.Count(stats.StaleHit) > 100
			})
			r.awaitBlocked(1)
			if r.count("select count(*)::int from pg_stat_activity where wait_event_type = 'Lock' and usename = $1", role) != 1 {
				t.Error("the refresh does not run as the client's role")
			}
			unlock()
			eventually(t, "the refresh shows", func() bool { return c.query(sql) == "new,2020-01-01 09:00:00+09" })
			if misses := r.Stats.Count(stats.Miss); misses != 1 {
				t.Errorf("%d misses", misses)
			}
			c.expect("update items set name = 'newer'", "")
			c.expect(sql, "newer,2020-01-01 09:00:00+09")
		})
	}
}

func TestOneReaderRefreshesIfNothingElseCan(t *testing.T) {
	r := newRig(t, noFeed+"[[rule]]\nttl = \"1ms\"\nstale_while_refresh = \"1h\"")
	first, second := r.client(), r.client()
	first.expect("listen pinned", "")
	second.expect("listen pinned", "")
	first.expect(hotRead, "item 1")
	r.outside("update items set name = 'new'")
	unlock := r.lock("items")
	refreshed := first.start(hotRead)
	r.awaitBlocked(1)
	second.expectAs(stats.StaleHit, hotRead, "item 1")
	unlock()
	expectFrom(t, refreshed, "new")
}

func TestRefreshAheadRenewsBeforeExpiry(t *testing.T) {
	r := newRig(t, noFeed+"[[rule]]\nttl = \"3s\"\nrefresh_ahead = true")
	c := r.client()
	c.expect("select id from others", "1")
	// The lock makes the first fetch costly, which widens the window for renewal.
	unlock := r.lock("items")
	first := c.start(hotRead)
	eventually(t, "the fetch has taken a while", func() bool {
		return r.count("select count(*)::int from pg_stat_activity where wait_event_type = 'Lock' and now() - query_start > '0.5s'") > 0
	})
	unlock()
	expectFrom(t, first, "item 1")
	r.outside("update items set name = 'new'")
	eventually(t, "the renewed entry shows", func() bool { return c.query(hotRead) == "new" })
	if totals := r.Stats.Totals(); totals.Causes[stats.CauseExpired] > 0 || totals.Outcomes.Of(stats.StaleHit) > 0 {
		t.Errorf("%+v", totals)
	}
}

func TestBulkhead(t *testing.T) {
	r := newRig(t, longTTL+"[protect]\nmax_misses = 2\nqueue = 1\nqueue_timeout = \"1m\"")
	c, holder := r.client(), r.client()
	c.expect(hotRead, "item 1")
	holder.expect("begin; lock table items", "")
	var results []<-chan string
	for id := 2; id <= 4; id++ {
		results = append(results, r.client().start(fmt.Sprint("select id from items where id = ", id)))
	}
	r.awaitBlocked(2)
	eventually(t, "a miss queues", func() bool { return r.Server.Queued() == 1 })
	c.expect("select id from others", "error 53300")
	c.expectAs(stats.Hit, hotRead, "item 1")
	holder.expect("select id from items where id = 5", "5")
	holder.expect("commit", "")
	for i, result := range results {
		expectFrom(t, result, fmt.Sprint(i+2))
	}
}

func TestTheDefaultBulkheadFailsNothing(t *testing.T) {
	r := newRig(t, longTTL+"[protect]\nmax_misses = 1")
	unlock := r.lock("items")
	blocked := r.client().start(hotRead)
	r.awaitBlocked(1)
	r.client().expect("select id from others", "1")
	unlock()
	expectFrom(t, blocked, "item 1")
}

func TestLosingTheFeedCausesNoStampede(t *testing.T) {
	const crowd = 30
	r := newRig(t, "")
	r.client().expect(hotRead, "item 1")
	r.awaitFeed()
	stop := make(chan struct{})
	var work sync.WaitGroup
	for range crowd {
		c := r.client()
		work.Go(func() {
			for {
				select {
				case <-stop:
					return
				default:
				}
				if got := c.query(hotRead); got != "item 1" {
					t.Errorf("got %q", got)
					return
				}
			}
		})
	}
	r.outside("select pg_terminate_backend(active_pid) from pg_replication_slots where database = current_database()")
	eventually(t, "the entry is fetched again", func() bool { return r.executions("as marker") > 1 })
	close(stop)
	work.Wait()
	if n := r.executions("as marker"); n > crowd/3 {
		t.Errorf("%d executions: %+v", n, r.Stats.Totals())
	}
}

func TestAFilterAnswersForAbsentKeys(t *testing.T) {
	r := newRig(t, "[[filter]]\ntable = \"items\"\ncolumn = \"id\"", "create role no_rights login")
	c := r.client()
	read := func(id int) string {
		return fmt.Sprint("select name as marker from items where id = ", id, " limit 21")
	}
	next := 1000
	eventually(t, "the filter answers", func() bool {
		next++
		c.expect(read(next), "")
		return r.Stats.Count(stats.Filtered) > 0
	})
	before := r.executions("as marker")
	for id := range 10_000 {
		c.expect(read(1_000_000+id), "")
	}
	if n := r.executions("as marker") - before; n > 100 {
		t.Errorf("%d of 10,000 absent keys reached Postgres", n)
	}
	for id := 500; id < 550; id++ {
		c.expect(read(id), "")
		c.expect(fmt.Sprintf("insert into items values (%d + 0, 'new')", id), "")
		c.expect(read(id), "new")
	}
	r.outside("insert into items values (600, 'outside')")
	eventually(t, "an outside insert shows", func() bool { return c.query(read(600)) == "outside" })
	c.expect("select count(*) from items where id = 700", "0")
	c.expect("select count(*) from items where id = 701", "0")
	c.expect("select name as marker from items where id = 702 limit -1", "error 2201W")
	c.expect("select name from items where id = '703'", "")
	c.expect("select name from items where id = '99999999999'", "error 22003")
	r.clientAs("no_rights", "").expect(read(704), "error 42501")
}
