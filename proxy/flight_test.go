package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

const hotRead = "select name as marker from items where id = 1"

func TestAStampedeMakesOneQuery(t *testing.T) {
	const crowd = 200
	r := newRig(t, longTTL)
	clients := make([]*client, crowd)
	for i := range clients {
		clients[i] = r.client()
		if _, err := clients[i].Prepare(ctx, "read", "select name as prepared from items where id = 1", nil); err != nil {
			t.Fatal(err)
		}
	}
	for marker, read := range map[string]func(*client) string{
		"as simple":   func(c *client) string { return c.query("select name as simple from items where id = 1") },
		"as extended": func(c *client) string { return c.extended("select name as extended from items where id = 1") },
		"as prepared": func(c *client) string { return c.prepared("read") },
	} {
		before := r.executions("from items")
		unlock := r.lock("items")
		results := make(chan string)
		for _, c := range clients {
			go func() { results <- read(c) }()
		}
		r.awaitWaiters(crowd - 1)
		unlock()
		for range crowd {
			expectFrom(t, results, "item 1")
		}
		if n := r.executions("from items") - before; n != 1 {
			t.Errorf("%s: %d executions", marker, n)
		}
	}
}

func TestAMissingRowIsAskedForOnce(t *testing.T) {
	r := newRig(t, longTTL)
	c := r.client()
	for range 500 {
		c.expect("select name as marker from items where id = -1", "")
	}
	if n, hits := r.executions("as marker"), r.Stats.Count(stats.EmptyHit); n != 1 || hits != 499 {
		t.Errorf("%d executions and %d empty hits", n, hits)
	}
}

// flight leaves a leader blocked on Postgres, with a waiter behind it.
func flight(r *rig, sql string) (leader, waiter *client, led, waited <-chan string, unlock func()) {
	leader, waiter = r.client(), r.client()
	leader.expect("select id from others", "1")
	unlock = r.lock("items")
	led = leader.start(sql)
	r.awaitBlocked(1)
	waited = waiter.start(sql)
	r.awaitWaiters(1)
	return leader, waiter, led, waited, unlock
}

func TestOtherKeysDoNotWait(t *testing.T) {
	r := newRig(t, longTTL)
	_, _, led, waited, unlock := flight(r, hotRead)
	r.client().expect("select id + 1 from others", "2")
	unlock()
	expectFrom(t, led, "item 1")
	expectFrom(t, waited, "item 1")
}

func TestALeadersCancelIsItsOwn(t *testing.T) {
	r := newRig(t, longTTL)
	leader, _, led, waited, unlock := flight(r, hotRead)
	if err := leader.CancelRequest(ctx); err != nil {
		t.Fatal(err)
	}
	expectFrom(t, led, "error 57014")
	unlock()
	expectFrom(t, waited, "item 1")
}

func TestAWaiterCanLeaveAlone(t *testing.T) {
	r := newRig(t, longTTL)
	_, waiter, led, waited, unlock := flight(r, hotRead)
	if err := waiter.CancelRequest(ctx); err != nil {
		t.Fatal(err)
	}
	expectFrom(t, waited, "error 57014")
	waiter.expect("set statement_timeout = 300", "")
	waiter.expect(hotRead, "error 57014")
	unlock()
	expectFrom(t, led, "item 1")
	waiter.expectAs(stats.Hit, hotRead, "item 1")
}

func TestALeaderMayDisconnect(t *testing.T) {
	r := newRig(t, longTTL)
	leader, _, led, waited, unlock := flight(r, hotRead)
	_ = leader.Conn().Close()
	<-led
	unlock()
	expectFrom(t, waited, "item 1")
}

func TestALeadersBackendMayDie(t *testing.T) {
	r := newRig(t, longTTL)
	leader, _, led, waited, unlock := flight(r, hotRead)
	r.outside(fmt.Sprintf("select pg_terminate_backend(%d)", leader.PID()))
	expectFrom(t, led, "error 57P01")
	unlock()
	expectFrom(t, waited, "item 1")
}

func TestEachWaiterGetsItsOwnError(t *testing.T) {
	r := newRig(t, longTTL)
	_, _, led, waited, unlock := flight(r, "select 1 / (id - 1) from items where id = 1")
	unlock()
	expectFrom(t, led, "error 22012")
	expectFrom(t, waited, "error 22012")
}

func TestALeaderThatDoesNotReadHoldsNobodyUp(t *testing.T) {
	const size, sql = 20 << 20, "select repeat('x', 20971520) from items where id = 1"
	r := newRig(t, longTTL+`max_result = "25MB"`)
	leader, waiter := r.client(), r.client()
	leader.expect("select id from others", "1")
	unlock := r.lock("items")
	leader.Frontend().Send(&pgproto3.Query{String: sql})
	if err := leader.Frontend().Flush(); err != nil {
		t.Fatal(err)
	}
	r.awaitBlocked(1)
	waited := waiter.start(sql)
	r.awaitWaiters(1)
	unlock()
	if got := <-waited; len(got) != size || r.Stats.Count(stats.Collapsed) != 1 {
		t.Errorf("%d bytes, %+v", len(got), r.Stats.Totals())
	}
}

func TestReadersOfATooLargeResultDoNotQueue(t *testing.T) {
	const sql = "select repeat('x', 2000000) from items where id = 1"
	want := strings.Repeat("x", 2000000)
	r := newRig(t, longTTL)
	leader, waiter, led, waited, unlock := flight(r, sql)
	unlock()
	expectFrom(t, led, want)
	expectFrom(t, waited, want)

	unlock = r.lock("items")
	led, waited = leader.start(sql), waiter.start(sql)
	r.awaitBlocked(2)
	unlock()
	expectFrom(t, led, want)
	expectFrom(t, waited, want)
}

// 1. A leader reads items and blocks on others. 2. A write to items commits.
// 3. A later reader must not be given the leader's answer, nor may that be stored.
func TestAnOvertakenFlightTakesNoWaiters(t *testing.T) {
	const sql = "select name, gate() from items where id = 1"
	r := newRig(t, longTTL+`allow_functions = ["gate"]`,
		`create function gate() returns int language plpgsql stable as $$ begin execute 'select from others'; return 1; end $$`)
	c := r.client()
	c.expect(hotRead, "item 1")
	unlock := r.lock("others")
	first := r.client().start(sql)
	r.awaitBlocked(1)
	c.expect("update items set name = 'new' where id = 1", "")
	second := c.start(sql)
	r.awaitBlocked(2)
	unlock()
	expectFrom(t, first, "item 1,1")
	expectFrom(t, second, "new,1")
	c.expect(sql, "new,1")
}

// 1. A holds a lock on items. 2. ALTER TABLE waits for it. 3. A leader waits behind that.
// If A now waited for the leader, Postgres could not see the deadlock.
func TestASessionWithLocksJoinsNoFlight(t *testing.T) {
	r := newRig(t, longTTL)
	holder := r.client()
	holder.expect("begin", "")
	holder.expect("select name from items where id = 2", "item 2")
	altered, alterer := make(chan error), pgtest.Connect(t, r.pg.URL(localpg.Superuser, r.db))
	go func() {
		_, err := alterer.Exec(ctx, "alter table items add column extra int")
		altered <- err
	}()
	r.awaitBlocked(1)
	led := r.client().start(hotRead)
	r.awaitBlocked(2)
	holder.expectAs(stats.Miss, hotRead, "item 1")
	holder.expect("commit", "")
	if err := <-altered; err != nil {
		t.Fatal(err)
	}
	expectFrom(t, led, "item 1")
}
