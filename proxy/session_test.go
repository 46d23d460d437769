package proxy_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

// roundTrip writes a request, and reads into buf until the reply ends.
func roundTrip(t *testing.T, conn net.Conn, request, buf []byte) []byte {
	if _, err := conn.Write(request); err != nil {
		t.Fatal(err)
	}
	for n := 0; ; {
		more, err := conn.Read(buf[n:])
		if err != nil {
			t.Fatal(err)
		}
		if n += more; n >= 6 && string(buf[n-6:n-1]) == "Z\x00\x00\x00\x05" {
			return buf[:n]
		}
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	const sql = "select name from items where id = $1"
	r := newRig(t, longTTL)
	c := r.client()
	if _, err := c.Prepare(ctx, "named", sql, nil); err != nil {
		t.Fatal(err)
	}
	run := func(start []byte, name string) []byte {
		messages := wire.AppendBind(start, "", name, wire.BinaryArguments("\x00\x00\x00\x01"))
		messages = wire.AppendTarget(messages, wire.Describe, wire.Portal, "")
		return wire.AppendEmpty(wire.AppendExecute(messages, "", 0), wire.Sync)
	}
	buf := make([]byte, 1024)
	for mode, request := range map[string][]byte{
		"simple":   wire.AppendText(nil, wire.Query, hotRead),
		"extended": run(wire.AppendParse(nil, "", sql, nil), ""),
		"prepared": run(nil, "named"),
	} {
		if reply := roundTrip(t, c.Conn(), request, buf); !bytes.Contains(reply, []byte("item 1")) {
			t.Fatalf("%s: %q", mode, reply)
		}
		before := r.Stats.Count(stats.Hit)
		allocations := testing.AllocsPerRun(5000, func() { roundTrip(t, c.Conn(), request, buf) })
		if hits := r.Stats.Count(stats.Hit) - before; allocations > 0 || hits < 5000 {
			t.Errorf("%s: %v allocations a request, %d hits", mode, allocations, hits)
		}
	}
}

func TestATransactionThatHitsMakesNoTrip(t *testing.T) {
	r := newRig(t, longTTL)
	c := r.client()
	c.expect(hotRead, "item 1")
	for _, run := range []func(string) string{c.query, c.extended, c.extended} {
		if got := run("BEGIN") + string(c.TxStatus()) + c.query(hotRead) + run("COMMIT") + string(c.TxStatus()); got != "Titem 1I" {
			t.Errorf("got %q", got)
		}
	}
	if n := r.executions("BEGIN") + r.executions("COMMIT"); n != 0 {
		t.Errorf("%d trips", n)
	}
}

func TestBadMessagesEndOnlyTheirConnection(t *testing.T) {
	r := newRig(t, "[limits]\nmessage_size = \"1MB\"")
	bystander := r.client()
	for name, message := range map[string]string{
		"negative length": "Q\xff\xff\xff\xff",
		"too long":        "Q\x7f\x00\x00\x00",
		"unknown type":    "z\x00\x00\x00\x04",
		"unended text":    "Q\x00\x00\x00\x06ab",
		"short Bind":      "B\x00\x00\x00\x05\x00",
	} {
		conn := r.client().Conn()
		if _, err := conn.Write([]byte(message)); err != nil {
			t.Fatal(err)
		}
		if reply, _ := io.ReadAll(conn); len(reply) == 0 || wire.ErrorField(reply, wire.CodeField) != "08P01" {
			t.Errorf("%s: got %q", name, reply)
		}
	}
	bystander.expect(hotRead, "item 1")
}

func TestAStatementTooDeepToParseIsForwarded(t *testing.T) {
	r := newRig(t, longTTL)
	c := r.client()
	c.expect("select 1"+strings.Repeat("+1", 100_000), "error 54001")
	c.expect(hotRead, "item 1")
}

func TestLimits(t *testing.T) {
	r := newRig(t, "[limits]\nclients = 1\nstatement_bytes = \"1MB\"\nlogin_timeout = \"2s\"")
	silent, err := net.Dial("tcp", r.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	c := r.client()
	if _, err := r.connect(localpg.Superuser, ""); answer(nil, err) != "error 53300" {
		t.Errorf("a second client got %v", err)
	}
	long := "select '" + strings.Repeat("x", 600_000) + "'"
	if _, err := c.Prepare(ctx, "a", long, nil); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Prepare(ctx, "b", long, nil); answer(nil, err) != "error 54000" {
		t.Errorf("a statement over the limit got %v", err)
	}
	_ = silent.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.ReadAll(silent); err != nil {
		t.Errorf("a socket that never logs in was kept: %v", err)
	}
	c.expect(hotRead, "item 1")
}

func TestDrain(t *testing.T) {
	r := newRig(t, "")
	idle, busy := r.client(), r.client()
	busy.expect("begin; update items set name = 'kept' where id = 1", "")
	done := make(chan error)
	go func() { done <- r.Server.Shutdown(ctx) }()
	if _, err := idle.ReceiveMessage(ctx); answer(nil, err) != "error 57P01" {
		t.Errorf("the idle client got %v", err)
	}
	busy.expect("commit", "")
	if err := <-done; err != nil || r.count("select count(*)::int from items where name = 'kept'") != 1 {
		t.Errorf("the open transaction was lost: %v", err)
	}
}

func TestDrainHasADeadline(t *testing.T) {
	r := newRig(t, "[limits]\ndrain_timeout = \"50ms\"")
	c := r.client()
	c.expect("begin; update items set name = 'lost' where id = 1", "")
	if err := r.Server.Shutdown(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := c.ReceiveMessage(ctx); answer(nil, err) != "error 57P01" {
		t.Errorf("the client got %v", err)
	}
}

func TestCancelInBothProtocolVersions(t *testing.T) {
	r := newRig(t, "")
	for version, keyLength := range map[string]int{"3.0": 4, "3.2": 32} {
		c := r.clientAs(localpg.Superuser, "&max_protocol_version="+version)
		unlock := r.lock("items")
		result := c.start("update items set name = 'never'")
		r.awaitBlocked(1)
		if err := c.CancelRequest(ctx); err != nil || len(c.SecretKey()) != keyLength {
			t.Fatalf("%s: a key of %d bytes, %v", version, len(c.SecretKey()), err)
		}
		expectFrom(t, result, "error 57014")
		unlock()
		if err := c.CancelRequest(ctx); err != nil {
			t.Fatal(err)
		}
		c.expect(hotRead, "item 1")
	}
}

func TestNotificationsReachAnIdleClient(t *testing.T) {
	r := newRig(t, pooled)
	c := r.client()
	c.expect("listen news", "")
	r.client().expect("notify news", "")
	waitCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := c.WaitForNotification(waitCtx); err != nil {
		t.Error(err)
	}
}

func TestUnixSocket(t *testing.T) {
	dir := t.TempDir()
	r := newRig(t, "unix_socket_dir = '"+dir+"'\n[auth]\nallow_trust = true")
	_, port, _ := net.SplitHostPort(r.Addr)
	conn, err := pgconn.Connect(ctx, "user=postgres host="+dir+" port="+port+" dbname="+r.db)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	(&client{PgConn: conn, r: r}).expect(hotRead, "item 1")
}

func TestRecoveryFromAnUnreachableUpstream(t *testing.T) {
	pg := pgtest.Start(t, localpg.Options{})
	r := newRigOn(t, pg, longTTL)
	c := r.client()
	c.expect(hotRead, "item 1")
	if err := pg.Shutdown(); err != nil {
		t.Fatal(err)
	}
	if _, err := c.ReceiveMessage(ctx); answer(nil, err) != "error 57P01" {
		t.Errorf("the connected client got %v", err)
	}
	eventually(t, "the breaker opens", func() bool {
		if _, err := r.connect(localpg.Superuser, ""); !strings.HasPrefix(answer(nil, err), "error ") {
			t.Fatalf("a new client got %v", err)
		}
		return r.Server.Health().Breaker == "open"
	})
	if err := pg.Restart(ctx); err != nil {
		t.Fatal(err)
	}
	eventually(t, "a client gets in", func() bool {
		var err error
		c, err = r.connect(localpg.Superuser, "")
		return err == nil
	})
	defer c.Close(ctx)
	c.awaitHit(hotRead, "item 1")
}

func TestAFailedStatementEvictsNothing(t *testing.T) {
	r := newRig(t, noFeed+longTTL, `create procedure half() language plpgsql as $$
		begin update items set name = 'half'; commit; execute 'selec'; end $$`)
	c := r.client()
	c.expect(hotRead, "item 1")
	for _, sql := range []string{"selec 1", "select * from missing", "select missing()", "update items set id = 1 / 0"} {
		c.query(sql)
		c.expectAs(stats.Hit, hotRead, "item 1")
		c.extended(sql)
		c.expectAs(stats.Hit, hotRead, "item 1")
	}
	c.expect("call half()", "error 42601")
	c.expect(hotRead, "half")
}
