package proxy_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/stats"
)

func TestAThousandClientsShareTenConnections(t *testing.T) {
	r := newRig(t, longTTL+pooled+"size = 10")
	var work sync.WaitGroup
	var backends sync.Map
	for i := range 1000 {
		c := r.client()
		work.Go(func() {
			sql := fmt.Sprintf("select pg_backend_pid(), %d, current_setting('app.me'), current_setting('work_mem')", i)
			if got := c.query(fmt.Sprintf("set app.me = 'client %d'; set work_mem = '%dkB'", i, 2049+i)); got != "" {
				t.Errorf("client %d: %s", i, got)
			}
			if _, err := c.Prepare(ctx, "same", sql, nil); err != nil {
				t.Errorf("client %d: %v", i, err)
			}
			for range 3 {
				pid, got, _ := strings.Cut(c.prepared("same"), ",")
				if want := fmt.Sprintf("%d,client %d,%dkB", i, i, 2049+i); got != want {
					t.Errorf("got %q, want %q", got, want)
				}
				backends.Store(pid, true)
			}
		})
	}
	work.Wait()
	if pool := r.Server.Health().Pools[0]; pool.Open > 10 || pool.Pinned > 0 {
		t.Errorf("%+v", pool)
	}
}

func TestNothingPassesToTheNextClient(t *testing.T) {
	r := newRig(t, pooled+"size = 1", "create sequence numbers", "create role pool_guest")
	first, next := r.client(), r.client()
	for _, step := range []struct{ leave, look, want string }{
		{"set timezone = 'Asia/Tokyo'", "show timezone", "UTC"},
		{"select nextval('numbers')", "select currval('numbers')", "error 55000"},
		{"begin; set local app.tenant = 7; commit", "select current_setting('app.tenant', true)", "null"},
		{"select set_config('app.other', '1', false)", "select current_setting('app.other', true)", "null"},
		{"set role pool_guest", "select current_user", localpg.Superuser},
	} {
		if got := first.query(step.leave); strings.HasPrefix(got, "error") {
			t.Fatalf("%s: %s", step.leave, got)
		}
		next.expect(step.look, step.want)
	}
	first.expect("select current_user, current_setting('timezone'), current_setting('app.other')", "pool_guest,Asia/Tokyo,1")
	if _, err := first.Prepare(ctx, "mine", "select random() < 2", nil); err != nil {
		t.Fatal(err)
	}
	if got := next.prepared("mine") + next.query("select name from pg_prepared_statements"); got != "error 26000" {
		t.Errorf("another client's statement: %s", got)
	}
	if pool := r.Server.Health().Pools[0]; pool.Pinned > 0 {
		t.Errorf("%+v", pool)
	}
}

func TestStateThatCannotFollowPins(t *testing.T) {
	r := newRig(t, pooled+"size = 1", "create function unknown() returns void language plpgsql as $$ begin create temp table hidden (); end $$")
	next := r.client()
	for i, step := range []struct{ leave, look string }{
		{"create temp table scratch ()", "select from pg_class where relnamespace = pg_my_temp_schema()"},
		{"listen news", "select from pg_listening_channels()"},
		{"select pg_advisory_lock(1)", "select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()"},
		{"declare held cursor with hold for select 1", "select from pg_cursors where name = 'held'"},
		{"select unknown()", "select from pg_class where relnamespace = pg_my_temp_schema()"},
	} {
		c := r.client()
		c.expect(step.leave, "")
		next.expect("select exists ("+step.look+")", "f")
		c.expect("select exists ("+step.look+")", "t")
		if n := strings.Count(r.Logs(), "client pinned"); n < i+1 {
			t.Errorf("%s: %d clients are logged as pinned", step.leave, n)
		}
	}
}

func TestWaitingIsFairAndHasADeadline(t *testing.T) {
	r := newRig(t, longTTL+pooled+"size = 1\nwait_timeout = \"3s\"", "create sequence turns")
	holder, reader := r.client(), r.client()
	reader.expect(hotRead, "item 1")
	waiters := []*client{r.client(), r.client(), r.client()}
	holder.expect("begin; lock table others", "")
	reader.expectAs(stats.Hit, hotRead, "item 1")
	reader.expect("select id from others", "error 53300")

	var turns []<-chan string
	for i, c := range waiters {
		turns = append(turns, c.start("select nextval('turns')"))
		eventually(t, "the client waits", func() bool { return r.Server.Health().Pools[0].Waiting == i+1 })
	}
	holder.expect("commit", "")
	for i, turn := range turns {
		expectFrom(t, turn, fmt.Sprint(i+1))
	}
	reader.expect("select id from others", "1")
}

func TestTenantsUnderRowSecurity(t *testing.T) {
	for name, toml := range map[string]string{"session": longTTL, "transaction": longTTL + pooled} {
		t.Run(name, func(t *testing.T) {
			role := "tenant_" + name
			r := newRig(t, toml, "create role "+role+" login", "grant select on items to "+role,
				"alter table items enable row level security",
				"create policy own on items using (id = current_setting('app.tenant_id')::int)")
			clients := []*client{r.clientAs(role, ""), r.clientAs(role, "")}
			const reads = 1500
			for i := range reads {
				c, tenant := clients[i/100%2], i%100+1
				c.expect("begin", "")
				if i%3 == 0 {
					c.expect(fmt.Sprintf("select set_config('app.tenant_id', '%d', true)", tenant), fmt.Sprint(tenant))
				} else {
					c.expect(fmt.Sprintf("set local app.tenant_id = %d", tenant), "")
				}
				c.expect("select name from items", fmt.Sprint("item ", tenant))
				c.expect("commit", "")
			}
			clients[0].expect("select name from items", "error 22P02")
			if hits := r.Stats.Count(stats.Hit); hits < reads*9/10 {
				t.Errorf("%d hits in %d reads", hits, reads)
			}
		})
	}
}
