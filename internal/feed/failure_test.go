package feed

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

func with(name, value string) localpg.Options {
	return localpg.Options{Settings: map[string]string{name: value}}
}

func TestCausesOfAbsence(t *testing.T) {
	for remedy, makeRig := range map[string]func(*testing.T) *rig{
		"wal_level = logical":   func(t *testing.T) *rig { return newRig(t, pgtest.Start(t, with("wal_level", "replica"))) },
		"max_replication_slots": func(t *testing.T) *rig { return newRig(t, pgtest.Start(t, with("max_replication_slots", "2"))) },
		"max_wal_senders":       func(t *testing.T) *rig { return newRig(t, pgtest.Start(t, with("max_wal_senders", "2"))) },
		"the primary": func(t *testing.T) *rig {
			return bareRig(t, pgtest.Standby(t, pgtest.Shared(t), localpg.Options{}).URL(localpg.Superuser, "postgres"))
		},
		"contrib modules": func(t *testing.T) *rig {
			r := newRig(t, pgtest.Shared(t))
			return bareRig(t, r.url+"&dynamic_library_path=/nowhere")
		},
		"ALTER ROLE": func(t *testing.T) *rig {
			r := newRig(t, pgtest.Shared(t))
			role := "plain_" + r.Conn.Database
			r.exec("create role " + role + " login")
			return bareRig(t, pgtest.Shared(t).URL(role, r.Conn.Database))
		},
	} {
		t.Run(remedy, func(t *testing.T) {
			t.Parallel()
			r := makeRig(t)
			attempts := make(chan struct{}, 100)
			r.Conn.AfterConnect = func(context.Context, *pgconn.PgConn) error {
				attempts <- struct{}{}
				return nil
			}
			if err := r.launch().Ready(r.patiently()); err == nil || !strings.Contains(err.Error(), remedy) {
				t.Fatalf("Ready: %v", err)
			}
			for range 5 {
				<-attempts
			}
			status := r.Status()
			if status.State != Absent || r.logged(remedy) != 1 || r.CatchUp(t.Context()) {
				t.Errorf("status %+v, logged %d times", status, r.logged(remedy))
			}
			reason, advice, err := Diagnose(r.patiently(), r.conn.PgConn())
			if err != nil || reason != status.Reason || advice != status.Remedy {
				t.Errorf("Diagnose: %q, %q, %v", reason, advice, err)
			}
		})
	}
}

func TestReplicationIsTheOnlyRightNeeded(t *testing.T) {
	server := pgtest.Shared(t)
	owner := newRig(t, server)
	role := "feeder_" + owner.Conn.Database
	owner.exec(fmt.Sprintf("create role %s login replication; alter role %[1]s set lock_timeout = 1", role))
	r := bareRig(t, server.URL(role, owner.Conn.Database))
	for _, sql := range []string{"select", "begin; insert into items values (1)"} {
		owner.exec(sql)
		if reason, _, err := Diagnose(r.patiently(), r.conn.PgConn()); reason != "" || err != nil || r.number("select count(*)"+ownSlots) != 0 {
			t.Fatalf("Diagnose after %q: %q, %v", sql, reason, err)
		}
	}
	owner.exec("rollback")
	r.start()
	owner.exec("insert into items values (1)")
	if r.current(); !r.applied(item(1)) {
		t.Error("the insert was missed")
	}
	if r.stop(); r.number("select count(*)"+ownSlots) != 0 {
		t.Error("the slot outlived Run")
	}
}

func TestStopLeavesNothingBehind(t *testing.T) {
	r := newRig(t, pgtest.Shared(t))
	open := r.session("begin; insert into items values (1)")
	r.launch().eventually("the slot", func() bool { return r.number("select count(*)"+ownSlots) == 1 })
	if state := r.Status().State; state != Starting {
		t.Errorf("%s behind an open transaction", state)
	}
	if r.stop(); r.number("select count(*)"+ownSlots) != 0 {
		t.Error("a slot that was being created outlived Run")
	}
	pgtest.Exec(t, open, "rollback")

	again := bareRig(t, r.url).start()
	again.stop()
	admin := pgtest.Connect(t, pgtest.Shared(t).URL(localpg.Superuser, "postgres"))
	if err := errors.Join(open.Close(t.Context()), r.conn.Close(t.Context()), again.conn.Close(t.Context())); err != nil {
		t.Fatal(err)
	}
	pgtest.Exec(t, admin, "drop database "+r.Conn.Database)
}

func TestNeverASynchronousStandby(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Start(t, with("synchronous_commit", "local"))).start()
	r.eventually("a sender that offers no flush position", func() bool {
		return r.number("select count(*) from pg_stat_replication where write_lsn is not null and flush_lsn is null") == 1
	})
	r.reload("synchronous_standby_names", "*")
	r.exec("checkpoint") // The checkpointer is what makes commits wait.
	release := r.stall("insert into items values (1)")
	r.awaitObstacle(errSynchronous)
	r.eventually("the slot's end", func() bool { return r.number("select count(*)"+ownSlots) == 0 })
	if err := bareRig(t, r.url).launch().Ready(r.patiently()); !errors.Is(err, errSynchronous) {
		t.Errorf("a new feed: %v", err)
	}
	release()
	r.reload("synchronous_standby_names", "elsewhere")
	r.current()
}

func TestCouldMatch(t *testing.T) {
	for names, want := range map[string]bool{
		``: false, `a, b`: false, `pgmemo_replica`: false, `FIRST 1 (notpgmemo)`: false,
		`*`: true, `ANY 2 (a, "*")`: true, `PGMEMO`: true, `1 (a,"pgmemo")`: true,
	} {
		if couldMatch(names, "pgmemo") != want {
			t.Errorf("couldMatch(%q) is not %t", names, want)
		}
	}
}

func TestRetainedWALIsBounded(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, with("max_replication_slots", "3"))
	r := newRig(t, server)
	r.MaxRetainedWAL = 4 << 20
	since := r.start().current()

	// Positions from keepalives are acknowledged, so writes elsewhere do not pile up.
	elsewhere := pgtest.Connect(t, server.URL(localpg.Superuser, "postgres"))
	pgtest.Exec(t, elsewhere, "create table other as select generate_series(1, 1000)")
	written := r.number("select (pg_current_wal_flush_lsn() - '0/0')::int")
	r.eventually("the slot moving on", func() bool { return r.number("select (confirmed_flush_lsn - '0/0')::int"+ownSlots) >= written })

	open := r.session("begin; insert into items values (1)")
	const flood = "select pg_logical_emit_message(true, 'p', repeat('x', 5000000))"
	pgtest.Exec(t, elsewhere, flood)
	r.awaitObstacle(errRetainedWAL)

	// The next slot waits for the same transaction, and is given up in its turn.
	const waiting = "select coalesce(max(pid), 0) from pg_locks where not granted"
	var sender int
	r.eventually("a second slot", func() bool { sender = r.number(waiting); return sender != 0 })
	pgtest.Exec(t, elsewhere, flood)
	r.eventually("its end", func() bool { return r.number(waiting) != sender })
	pgtest.Exec(t, open, "commit")
	if !r.current().After(since) {
		t.Error("the gap was hidden")
	}

	r.exec("select pg_create_physical_replication_slot(name) from unnest('{a,b}'::name[]) name")
	r.awaitObstacle(errNoSlots)
	r.eventually("the slot being yielded", func() bool { return r.number("select count(*)"+ownSlots) == 0 })
}

func TestKilledSenderAndRestart(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, localpg.Options{})
	r := newRig(t, server).start()
	for i, fail := range []func() error{
		func() error { r.exec("select pg_terminate_backend(active_pid)" + ownSlots); return nil },
		func() error { return server.Restart(r.patiently()) },
		func() error { return errors.Join(server.Kill(), server.Restart(r.patiently())) },
	} {
		since := r.current()
		if err := fail(); err != nil {
			t.Fatal(err)
		}
		r.eventually("a new stream", func() bool { return r.current().After(since) })
		r.session(fmt.Sprintf("insert into items values (%d)", i))
		if r.current(); !r.applied(item(int64(i))) {
			t.Errorf("an insert was missed after failure %d", i)
		}
	}
	if strings.Count(server.Log(), "received immediate shutdown") != 1 {
		t.Error("the feed held up a clean shutdown")
	}
}

func (r *rig) freezeSender() (thaw func()) {
	pid := r.number("select active_pid" + ownSlots)
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		r.t.Fatal(err)
	}
	thaw = sync.OnceFunc(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	r.t.Cleanup(thaw)
	return thaw
}

func TestFrozenSenderOnlyLags(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Start(t, localpg.Options{}))
	r.silence = patience
	since := r.start().current()
	thaw := r.freezeSender()
	r.exec("insert into items values (1)")
	committed := time.Now()
	r.eventually("the lag", func() bool { return r.Status().State == Behind && r.logged("is behind") > 0 })
	if _, asOf := r.vouched(); asOf.After(committed) || r.CatchUp(t.Context()) {
		t.Error("the feed claimed to be current")
	}
	thaw()
	if !r.current().Equal(since) || !r.applied(item(1)) {
		t.Error("the stream did not carry on")
	}
}

func TestFrozenSenderIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Start(t, localpg.Options{}))
	r.silence = 2 * time.Second
	since := r.start().current()
	thaw := r.freezeSender()
	r.awaitObstacle(errSilent)
	if !r.current().After(since) {
		t.Error("the gap was hidden")
	}
	thaw()
	r.eventually("the old slot's end", func() bool { return r.number("select count(*)"+ownSlots) == 1 })
}
