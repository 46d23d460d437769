package soundtest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/internal/fleettest/relay"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

// registers has rows that are written plainly, by a function, and by a trigger on another table.
const registers = `
create table registers (id int primary key, v bigint not null);
create table sources (like registers including all);
create table gates (like registers including all);
insert into registers select generate_series(0, 9), 0;
insert into sources table registers;
insert into gates table registers;
create function put(k int, n bigint) returns void language plpgsql as
	$$ begin execute 'update registers set v = $2 where id = $1' using k, n; end $$;
create function mirror() returns trigger language plpgsql as
	$$ begin update registers set v = new.v where id = new.id; return null; end $$;
create trigger mirror after update on sources for each row execute function mirror()`

// waysToWrite take a register and its new value.
var waysToWrite = []string{
	"update registers set v = %[2]v where id = %[1]v",
	"update registers set v = %[2]v where id + 0 = %[1]v",
	"insert into registers values (%v, %v) on conflict (id) do update set v = excluded.v",
	"update sources set v = %[2]v where id = %[1]v",
	"select put(%v, %v)",
}

// Row locks hold a writer on either side of its commit, and Postgres sends nothing until the message is done:
//
//  1. the write waits before its commit, and a reader fetches the old row;
//  2. it commits and waits again, so pgmemo has not heard;
//  3. another connection sees the new row, and so must the reader.
func TestCommitSeenBeforePgmemoHearsOfIt(t *testing.T) {
	for _, s := range setups {
		t.Run(s.String(), func(t *testing.T) {
			w := newWorld(t, pgtest.Shared(t), s, registers)
			reader, writer, before, after := w.through(), w.through(), w.around(), w.around()
			for id, way := range waysToWrite {
				read := fmt.Sprint("select v from registers where id = ", id)
				w.warm(reader, read, "0")
				pgtest.Exec(t, before, "begin; select from gates where id = 1 for update")
				pgtest.Exec(t, after, "begin; select from gates where id = 2 for update")
				wait := w.background(writer, "begin; "+fmt.Sprintf(way, id, 1)+
					"; update gates set v = 1 where id = 1; commit; update gates set v = 1 where id = 2")
				w.awaitDirect("select count(*) from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()", "1")
				for range 3 {
					w.expect(reader, read, "0")
				}
				pgtest.Exec(t, before, "rollback")
				w.awaitDirect(read, "1")
				if got := w.read(reader, read); got != "1" {
					t.Errorf("%s: the old value was served after the commit could be seen", fmt.Sprintf(way, id, 1))
				}
				pgtest.Exec(t, after, "rollback")
				if err := wait(); err != nil {
					t.Fatal(err)
				}
				w.warm(reader, read, "1")
			}
		})
	}
}

// The client goes while its commit waits for a standby, and the commit becomes visible later.
func TestCommitOutlivesItsClient(t *testing.T) {
	server := pgtest.Start(t, missingStandby)
	for _, s := range setups {
		t.Run(s.String(), func(t *testing.T) {
			w := newWorld(t, server, s, registers)
			reader := w.through()
			for id, way := range waysToWrite {
				read := fmt.Sprint("select v from registers where id = ", id)
				w.warm(reader, read, "0")
				writer := w.through().PgConn()
				writer.Frontend().Send(&pgproto3.Query{String: "begin; set local synchronous_commit = on; " + fmt.Sprintf(way, id, 1) + "; commit"})
				if err := writer.Frontend().Flush(); err != nil {
					t.Fatal(err)
				}
				w.awaitDirect("select count(*)"+stalledCommits, "1")
				clients := w.proxy.Server.Health().Clients
				_ = writer.Conn().Close()
				w.eventually("the client's end", func() bool { return w.proxy.Server.Health().Clients < clients })
				for range 3 {
					w.read(reader, read)
				}
				w.exec("select pg_cancel_backend(pid)" + stalledCommits)
				w.awaitDirect(read, "1")
				w.warm(reader, read, "1")
			}
		})
	}
}

// pgmemo's connection to Postgres breaks while the commit waits for a standby, so it never hears the outcome.
func TestCommitOutlivesItsUpstreamConnection(t *testing.T) {
	server := pgtest.Start(t, missingStandby)
	for _, s := range setups {
		t.Run(s.String(), func(t *testing.T) {
			w := newDatabase(t, server, registers)
			network := relay.Start(t, server.Addr())
			w.proxy = proxytest.Start(t, strings.Replace(w.directURL(), server.Addr(), network.Addr(), 1), s.toml())
			const read, untouched = "select v from registers where id = 0", "select v from gates where id = 0"
			w.warm(w.through(), read, "0")
			wait := w.background(w.through(), "begin; set local synchronous_commit = on; update registers set v = 1 where id = 0; commit")
			w.awaitDirect("select count(*)"+stalledCommits, "1")
			network.Reset()
			if wait() == nil {
				t.Fatal("a commit was acknowledged that Postgres had not")
			}
			reader := w.through()
			w.warm(reader, untouched, "0")
			for range 3 {
				w.expect(reader, read, "0")
			}
			w.exec("select pg_cancel_backend(pid)" + stalledCommits)
			w.awaitDirect(read, "1")
			w.warm(reader, read, "1")
		})
	}
}
