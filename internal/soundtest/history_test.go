package soundtest

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

var writes = flag.Int("writes", 150, "writes by each writer in a history")

const (
	registersInUse = 3
	readers        = 4
	writers        = 2
	// readsPerWrite paces the readers, which bounds the history.
	readsPerWrite = 40
	// never is the return time of a write whose outcome is unknown.
	never = math.MaxInt64
)

// access is a read or a write of a register. Every write has a value of its own.
type access struct {
	id    int
	write bool
	value int64
}

var registerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		parts := make([][]porcupine.Operation, registersInUse)
		for _, op := range history {
			id := op.Input.(access).id
			parts[id] = append(parts[id], op)
		}
		return parts
	},
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		a := input.(access)
		return a.write || state == a.value, a.value
	},
}

// history records what clients did and saw.
type history struct {
	*world
	// clock orders events; values numbers the writes.
	clock, values atomic.Int64

	mu  sync.Mutex
	ops []porcupine.Operation
	// seen holds when each value was first known to be committed, by a read or a notification.
	seen               map[int64]int64
	failures, notified int
}

func (h *history) now() int64 { return h.clock.Add(1) }

func (h *history) record(a access, call, returned int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, porcupine.Operation{Input: a, Call: call, Return: returned})
	if !a.write {
		h.witness(a.value, returned)
	}
}

func (h *history) witness(value, at int64) {
	if first, ok := h.seen[value]; !ok || at < first {
		h.seen[value] = at
	}
}

// operations ends each write when it was first seen. One that was neither
// acknowledged nor seen may be taken to come last, and is left out.
func (h *history) operations() (ops []porcupine.Operation) {
	for _, op := range h.ops {
		if a := op.Input.(access); a.write {
			if at, ok := h.seen[a.value]; ok {
				op.Return = max(op.Call, min(op.Return, at))
			}
		}
		if op.Return != never {
			ops = append(ops, op)
		}
	}
	return ops
}

// client reconnects after a failure: a backend that is killed may have passed to any client of a pool.
type client struct {
	*history
	*rand.Rand
	url  string
	conn *pgx.Conn
}

func (h *history) client(url string, number uint64) *client {
	c := &client{history: h, Rand: rand.New(rand.NewPCG(*seed, number)), url: url}
	h.t.Cleanup(c.hangUp)
	return c
}

func (c *client) hangUp() {
	if c.conn != nil {
		_ = c.conn.PgConn().Conn().Close()
		c.conn = nil
	}
}

func (c *client) do(work func(context.Context) error) (ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var err error
	if c.conn == nil {
		c.conn, err = pgx.Connect(ctx, c.url)
	}
	if err == nil {
		err = work(ctx)
	}
	if ctx.Err() != nil {
		c.t.Errorf("a client hung: %v", err)
	}
	if err != nil {
		c.hangUp()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failures++
	}
	return err == nil
}

func (c *client) readRegister(id int) {
	sql := pick(c.Rand,
		"select v from registers where id = $1",
		"select v from registers where id = $1",
		"select max(v) from registers where id + 0 = $1",
		"select r.v from gates g join registers r using (id) where g.id = $1",
		"/* pgmemo: off */ select v from registers where id = $1")
	mode := pick(c.Rand, pgx.QueryExecModeCacheStatement, pgx.QueryExecModeSimpleProtocol)
	inTransaction := c.IntN(10) == 0
	a, call := access{id: id}, c.now()
	if c.do(func(ctx context.Context) error {
		if inTransaction {
			return pgx.BeginFunc(ctx, c.conn, func(tx pgx.Tx) error { return tx.QueryRow(ctx, sql, mode, id).Scan(&a.value) })
		}
		return c.conn.QueryRow(ctx, sql, mode, id).Scan(&a.value)
	}) {
		c.record(a, call, c.now())
	}
}

func (c *client) writeRegister(killer *pgx.Conn) {
	a := access{id: c.IntN(registersInUse), write: true, value: c.values.Add(1)}
	way := pick(c.Rand, waysToWrite...)
	sql, notify := fmt.Sprintf(way, a.id, a.value), fmt.Sprintf("notify written, '%d %d'", a.id, a.value)
	call, returned := c.now(), int64(never)
	acknowledged := c.do(func(ctx context.Context) error {
		switch c.IntN(10) {
		case 0:
			return c.vanishInCommit(ctx, sql)
		case 1:
			return c.dieInCommit(ctx, sql, killer)
		case 2, 3:
			return c.inTurn(ctx, "begin", sql, notify, "commit")
		case 4, 5:
			return c.inTurn(ctx, sql+"; "+notify)
		case 6:
			return c.inTurn(ctx, "begin", sql, "savepoint s", fmt.Sprintf(way, a.id, -1), "rollback to s", "commit")
		}
		_, err := c.conn.Exec(ctx, fmt.Sprintf(way, "$1", "$2"), a.id, a.value)
		return err
	})
	if acknowledged && c.conn != nil {
		returned = c.now()
	}
	c.record(a, call, returned)
}

func (c *client) inTurn(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := c.conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) vanishInCommit(ctx context.Context, sql string) error {
	if err := c.inTurn(ctx, "begin", sql); err != nil {
		return err
	}
	defer c.hangUp()
	frontend := c.conn.PgConn().Frontend()
	frontend.Send(&pgproto3.Query{String: "commit"})
	return frontend.Flush()
}

func (c *client) dieInCommit(ctx context.Context, sql string, killer *pgx.Conn) error {
	if err := c.inTurn(ctx, "begin", sql); err != nil {
		return err
	}
	var pid int
	const find = "select pid from pg_stat_activity where query = $1 and datname = current_database()"
	if err := killer.QueryRow(ctx, find, sql).Scan(&pid); err != nil {
		return err
	}
	var killing sync.WaitGroup
	defer killing.Wait()
	killing.Go(func() {
		if _, err := killer.Exec(ctx, "select pg_terminate_backend($1)", pid); err != nil {
			c.t.Error(err)
		}
	})
	return c.inTurn(ctx, "commit")
}

// listen reads a register as soon as it is told of a write to it.
func (c *client) listen(ctx context.Context, listener *pgx.Conn) {
	for {
		n, err := listener.WaitForNotification(ctx)
		if err != nil {
			return
		}
		var a access
		if _, err := fmt.Sscan(n.Payload, &a.id, &a.value); err != nil {
			c.t.Error(err)
		}
		c.mu.Lock()
		c.witness(a.value, c.now())
		c.notified++
		c.mu.Unlock()
		c.readRegister(a.id)
	}
}

func TestHistoriesAreLinearizable(t *testing.T) {
	for _, s := range setups {
		t.Run(s.String(), func(t *testing.T) {
			h := &history{world: newWorld(t, pgtest.Shared(t), s, registers), seen: map[int64]int64{}}
			h.run()
			ops := h.operations()
			served := h.served()
			t.Logf("%d operations, %d served from the cache, %d notifications, %d failed", len(ops), served, h.notified, h.failures)
			if result := porcupine.CheckOperationsTimeout(registerModel, ops, patience); result != porcupine.Ok {
				t.Errorf("the history is %s", result)
			}
			if served < uint64(len(ops)/20) || h.notified == 0 || h.failures > writers**writes/3 {
				t.Error("the history shows too little")
			}
		})
	}
}

func (h *history) run() {
	var listening, writing, reading sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	listener, told := h.through(), h.client(h.url(), 0)
	pgtest.Exec(h.t, listener, "listen written")
	listening.Go(func() { told.listen(ctx, listener) })

	turns := make(chan struct{}, readsPerWrite)
	for i := range uint64(readers + 1) {
		c := h.client(h.url(), 1+i)
		if i == readers {
			c.url = h.directURL()
		}
		reading.Go(func() {
			for range turns {
				c.readRegister(c.IntN(registersInUse))
			}
		})
	}
	for i := range uint64(writers) {
		c, killer := h.client(h.url(), 100+i), h.around()
		writing.Go(func() {
			for range *writes {
				// The buffered turns are read while the write runs.
				for range readsPerWrite {
					turns <- struct{}{}
				}
				c.writeRegister(killer)
				time.Sleep(time.Duration(c.IntN(2000)) * time.Microsecond)
			}
		})
	}
	writing.Wait()
	close(turns)
	reading.Wait()
	stop()
	listening.Wait()
}
