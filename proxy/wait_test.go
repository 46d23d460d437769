package proxy_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestAParseThatWaitsForALockCanBeCancelled(t *testing.T) {
	r := newRig(t, longTTL)
	c := r.client()
	defer r.lock("items")()
	result := make(chan string, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_, err := c.Prepare(ctx, "blocked", "select name from items", nil)
		result <- answer(&pgconn.Result{}, err)
	}()
	r.awaitBlocked(1)
	if err := c.CancelRequest(ctx); err != nil {
		t.Fatal(err)
	}
	expectFrom(t, result, "error 57014")
}

func TestAWaiterHoldsNoPooledConnection(t *testing.T) {
	const read = "select name from items where id = 1"
	r := newRig(t, longTTL+pooled+"size = 2\nwait_timeout = \"5s\"")
	leader, waiter, other := r.client(), r.client(), r.client()
	unlock := r.lock("items")
	led := leader.start(read)
	r.awaitBlocked(1)
	// A new session takes a connection to learn its state before it can join the flight.
	waited := waiter.start(read)
	r.awaitWaiters(1)
	other.expect("select random() < 2", "t")
	unlock()
	expectFrom(t, led, "item 1")
	expectFrom(t, waited, "item 1")
}

func TestAStatementBehindDDLIsPlannedAnew(t *testing.T) {
	const read = "select id from others"
	r := newRig(t, longTTL+"[feed]\nmode = \"off\"", "create function f() returns int language sql stable as 'select 1'")
	writer, reader := r.client(), r.client()
	writer.expect("select f()", "1")
	unlock := r.lock("items")
	pipeline := writer.StartPipeline(ctx)
	for _, sql := range []string{
		"create or replace function f() returns int language sql as 'update others set id = 2; select 1 from items'",
		"select f()",
	} {
		pipeline.SendQueryParams("set check_function_bodies = off", nil, nil, nil, nil)
		pipeline.SendQueryParams(sql, nil, nil, nil, nil)
		pipeline.SendPipelineSync()
	}
	if err := pipeline.Flush(); err != nil {
		t.Fatal(err)
	}
	r.awaitBlocked(1)
	reader.expect(read, "1")
	unlock()
	if err := pipeline.Close(); err != nil {
		t.Fatal(err)
	}
	reader.expect(read, "2")
}

func TestASessionDoesNotKeepItsLargestStatement(t *testing.T) {
	const size = 16 << 20
	r := newRig(t, longTTL)
	c := r.client()
	heapAfter := func(literal int) int64 {
		c.expect("select length('"+strings.Repeat("x", literal)+"')", strconv.Itoa(literal))
		for range 3 {
			c.expect("select 1", "1")
			runtime.GC()
		}
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		return int64(memory.HeapAlloc)
	}
	before := heapAfter(1)
	if kept := heapAfter(size) - before; kept > size/2 {
		t.Errorf("%d bytes are still held", kept)
	}
}
