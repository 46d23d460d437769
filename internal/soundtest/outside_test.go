package soundtest

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

const shop = `
create table items (id int primary key, name text);
insert into items values (1, 'old'), (2, 'old'), (3, 'old');
create unlogged table carts as table items;
create view labels as select id, name from items;
grant select on items, carts, labels to public`

const (
	firstItem = "select name from items where id = 1"
	sender    = " from pg_replication_slots where database = current_database()"
)

// awaitChange follows a change that has just been committed. It fails only on a
// read that was sent after the bound, so a slow machine cannot fail it.
func (w *world) awaitChange(conn *pgx.Conn, sql, want string) {
	w.t.Helper()
	committed := time.Now()
	w.eventually("the change", func() bool {
		late := time.Since(committed) > outsideBound
		got := w.read(conn, sql)
		if late && got != want {
			w.t.Fatalf("%s still gives %s after %v, want %s", sql, got, outsideBound, want)
		}
		return got == want
	})
}

func (w *world) newRole(prefix string) string {
	role := prefix + "_" + w.database
	w.exec("create role " + role + " login")
	return role
}

func (w *world) freezeSender() (thaw func()) {
	pid, err := strconv.Atoi(w.read(w.direct, "select active_pid"+sender))
	if err == nil {
		err = syscall.Kill(pid, syscall.SIGSTOP)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
}

func (w *world) killSender() (mend func()) {
	w.expect(w.direct, "select pg_terminate_backend(active_pid, 60000)"+sender, "t")
	return func() {}
}

func TestOutsideChangesShowWithinTheBound(t *testing.T) {
	leave := func(*world) func() { return func() {} }
	for state, disturb := range map[string]func(*world) (mend func()){
		"on": leave, "absent": leave, "killed": (*world).killSender, "frozen": (*world).freezeSender,
	} {
		t.Run("feed "+state, func(t *testing.T) {
			t.Parallel()
			w := newDatabase(t, pgtest.Shared(t), shop)
			login, usual := localpg.Superuser, feed.Streaming
			if state == "absent" {
				login, usual = w.newRole("plain"), feed.Absent
			}
			role := w.newRole("shopper")
			w.serve(login, "")
			reader := pgtest.Connect(t, w.proxy.URL(role, w.database))
			for _, c := range []struct{ change, read, before, after string }{
				{"update items set name = 'new' where id = 1", firstItem, "old", "new"},
				{"set local synchronous_commit = off; insert into items values (4, 'new')", "select name from items where id = 4", "no rows", "new"},
				{"delete from carts", "select count(*) from carts", "3", "0"},
				{"create or replace view labels as select id, upper(name) as name from items", "select name from labels where id = 2", "old", "OLD"},
				{"revoke select on items from public", firstItem, "new", "42501"},
			} {
				w.awaitFeed(usual)
				w.warm(reader, c.read, c.before)
				func() {
					defer disturb(w)()
					w.exec(c.change)
					w.awaitChange(reader, c.read, c.after)
				}()
			}
		})
	}
}

// An entry that is not read during the trouble must not come back with the feed.
func TestEntriesAcrossTrouble(t *testing.T) {
	t.Parallel()
	const otherItem = "select name from items where id = 2"
	w := newWorld(t, pgtest.Start(t, missingStandby), setups[0], shop)
	reader, value := w.through(), "old"
	trial := func(name string, trouble func(update string)) (otherSurvived bool) {
		w.warm(reader, firstItem, value)
		w.warm(reader, otherItem, "old")
		value = name
		trouble(fmt.Sprintf("update items set name = '%s' where id = 1", name))
		time.Sleep(outsideBound)
		w.awaitFeed(feed.Streaming)
		w.expect(reader, firstItem, name)
		before := w.served()
		w.expect(reader, otherItem, "old")
		return w.served() > before
	}

	if !trial("lag", func(update string) {
		defer w.freezeSender()()
		w.exec(update)
		w.awaitFeed(feed.Behind)
	}) {
		t.Error("a feed that only lagged lost an entry that nothing had touched")
	}
	trial("held", func(update string) {
		wait := w.background(w.around(), "set local synchronous_commit = on; "+update)
		w.awaitDirect("select count(*)"+stalledCommits, "1")
		w.awaitDirect("select sent_lsn >= pg_current_wal_flush_lsn() from pg_stat_replication", "t")
		w.warm(reader, firstItem, "lag")
		w.exec("select pg_cancel_backend(pid)" + stalledCommits)
		if err := wait(); err != nil {
			t.Fatal(err)
		}
	})
	trial("gap", func(update string) {
		thaw := w.freezeSender()
		w.exec(update)
		w.exec("select pg_terminate_backend(active_pid)" + sender)
		thaw()
	})
	trial("restart", func(update string) {
		if err := w.server.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		w.direct = w.around()
		w.exec(update)
		reader = w.through()
	})
}

func TestDatabaseUpkeepIsNotBlocked(t *testing.T) {
	for _, s := range setups {
		t.Run(s.String(), func(t *testing.T) {
			server := pgtest.Shared(t)
			w := newDatabase(t, server, shop)
			if err := w.direct.Close(t.Context()); err != nil {
				t.Fatal(err)
			}
			w.proxy = proxytest.Start(t, server.URL(localpg.Superuser, "postgres"), s.toml())
			admin := pgtest.Connect(t, w.proxy.URL(localpg.Superuser, "postgres"))
			use := func(database, want string) {
				w.database = database
				conn := w.through()
				w.warm(conn, firstItem, want)
				if err := conn.Close(t.Context()); err != nil {
					t.Fatal(err)
				}
			}
			original := w.database
			copied, renamed := original+"_copy", original+"_renamed"
			use(original, "old")
			pgtest.Exec(t, admin, "create database "+copied+" template "+original)
			use(copied, "old")
			use(original, "old")
			pgtest.Exec(t, admin, "alter database "+original+" rename to "+renamed)
			use(renamed, "old")

			// Another database takes the first one's name, and must not get its answers.
			other := pgtest.Connect(t, server.URL(localpg.Superuser, copied))
			pgtest.Exec(t, other, "update items set name = 'copy'")
			if err := other.Close(t.Context()); err != nil {
				t.Fatal(err)
			}
			pgtest.Exec(t, admin, "alter database "+copied+" rename to "+original)
			use(original, "copy")
			pgtest.Exec(t, admin, "drop database "+original)
			use(renamed, "old")
			w.warm(w.through(), firstItem, "old")
			pgtest.Exec(t, admin, "drop database "+renamed+" with (force)")
		})
	}
}
