package feed

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/slot"
)

func text(s string) slot.Value {
	v, _ := slot.Text.FromText([]byte(s))
	return v
}

func TestChangesDisturbTheirSlots(t *testing.T) {
	r := newRig(t, pgtest.Shared(t))
	id, name := items.Keys[0], items.Keys[1]
	fullName := slot.Key{Name: "name", Class: slot.Text, Identity: true}
	loose := slot.NewTable(1, 2, []slot.Key{{Name: "id", Class: slot.Integer}}, -1)
	full := keyed(3, id, fullName)
	odd := keyed(4, slot.Key{Name: `a "b"[c]: d`, Class: slot.UUID, Identity: true})
	wide := keyed(5, id, name)
	leaf := keyed(6, id)
	r.tables["public.loose"], r.tables["public.whole"], r.tables["public.wide"] = loose, full, wide
	r.tables[`My.Schema.é, "x": INSERT:`], r.tables["public.leaf"] = odd, leaf
	r.exec(`create table loose (id int primary key deferrable);
		create table whole (id int primary key, name text); alter table whole replica identity full;
		create schema "My.Schema"; create type "a]:b" as enum ('x y');
		create table "My.Schema"."é, ""x"": INSERT:" (e "a]:b"[], b bit(2), n numeric, "a ""b""[c]: d" uuid primary key);
		create table wide (id int primary key, doc text, name text); alter table wide alter name set storage external;
		create table parent (id int primary key) partition by hash (id);
		create table leaf partition of parent for values with (modulus 1, remainder 0);
		create table unloaded (id int); create table empty ()`)
	r.start()

	const uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	uuidValue, _ := slot.UUID.FromText([]byte(uuid))
	named := func(s string) slot.ID { return items.Value(1, text(s)) }
	long := strings.Repeat("n", 100_000)
	type ids = []slot.ID
	for _, step := range []struct {
		sql  string
		want ids
	}{
		{`insert into items values (1, 'it''s id[integer]:9'), (-2, null)`, ids{items.Any(), item(1), item(-2), named("it's id[integer]:9")}},
		{`update items set name = 'null' where id = 1`, ids{items.Any(), item(1), named("null"), items.Moved(1)}},
		{`update items set id = 3, name = '' where id = 1`, ids{items.Any(), item(1), item(3), named(""), items.Moved(1)}},
		{`delete from items where id = 3`, ids{items.Any(), item(3), items.Moved(1)}},
		{`begin; insert into items values (4); rollback`, nil},
		{`begin; savepoint s; insert into items values (4); rollback to s; insert into items values (5); commit`, ids{items.Any(), item(5)}},

		{`insert into loose values (1)`, ids{loose.Any(), loose.Value(0, 1)}},
		{`update loose set id = 2`, ids{loose.Any(), loose.Value(0, 2), loose.Moved(0), loose.Strayed(0)}},
		{`delete from loose`, ids{loose.Any(), loose.Moved(0), loose.Strayed(0)}},

		{`insert into whole values (1, 'a')`, ids{full.Any(), full.Value(0, 1), full.Value(1, text("a"))}},
		{`update whole set name = 'b'`, ids{full.Any(), full.Value(0, 1), full.Value(1, text("a")), full.Value(1, text("b"))}},

		{`insert into "My.Schema"."é, ""x"": INSERT:" values ('{x y}', '10', 'NaN', '` + uuid + `')`, ids{odd.Any(), odd.Value(0, uuidValue)}},
		{`insert into parent values (7)`, ids{leaf.Any(), leaf.Value(0, 7)}},

		{`insert into wide values (1, '', repeat('n', 100000))`, ids{wide.Any(), wide.Value(0, 1), wide.Value(1, text(long))}},
		{`update wide set doc = 'd'`, ids{wide.Any(), wide.Value(0, 1), wide.Moved(1), wide.Strayed(1)}},
		{`insert into wide values (2, repeat('d', 3000000), 'past the cut')`, ids{wide.Any(), wide.Value(0, 2), wide.Inserted(1)}},

		{`truncate items, loose`, ids{items.Whole(), loose.Whole()}},
		{`select pg_logical_emit_message(b, 'p', E'\nCOMMIT 1') from unnest('{t,f}'::bool[]) b`, nil},
		{`insert into unloaded values (1); insert into empty default values; create table more ()`, nil},
	} {
		if got := r.effects(step.sql); !slices.Equal(got, distinct(step.want)) {
			t.Errorf("%s\n got %x\nwant %x", step.sql, got, distinct(step.want))
		}
	}
	if r.all > 0 || r.logged("absent") > 0 {
		t.Errorf("a line was not understood: %d calls of ApplyAll", r.all)
	}
}

func TestOtherEncodingsAreTrustedOnlyForASCII(t *testing.T) {
	server := pgtest.Shared(t)
	name := pgtest.NewDatabase(t, server) + "_latin1"
	pgtest.Exec(t, pgtest.Connect(t, server.URL(localpg.Superuser, "postgres")), "create database "+name+" template template0 encoding latin1")
	r := bareRig(t, server.URL(localpg.Superuser, name)+"&client_encoding=UTF8")
	r.exec(`create table items (id int primary key, name text); create table "é" (id int)`)
	r.start()
	want := distinct([]slot.ID{items.Any(), item(1), item(2), items.Value(1, text("e")), items.Inserted(1)})
	if got := r.effects(`insert into items values (1, 'e'), (2, 'é')`); !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if r.effects(`insert into "é" values (1)`); r.all != 1 {
		t.Errorf("%d calls of ApplyAll for a name that cannot be read", r.all)
	}
}

func TestHugeTransactionWidensInBoundedMemory(t *testing.T) {
	r := newRig(t, pgtest.Shared(t))
	const rows = 100_000
	var arrived int
	var before, during runtime.MemStats
	r.OnArrival = func(a slot.Arrival) {
		if a.Key != 0 || !a.OK {
			return
		}
		if arrived++; arrived == rows {
			runtime.GC()
			runtime.ReadMemStats(&during)
		}
	}
	since := r.start().current()
	runtime.GC()
	runtime.ReadMemStats(&before)
	got := r.effects(fmt.Sprintf("insert into items select i, repeat('x', 100) || i from generate_series(1, %d) i", rows))
	if !slices.Equal(got, []slot.ID{items.Whole()}) || arrived != rows {
		t.Errorf("%d slots and %d arrivals, want the whole table and every key", len(got), arrived)
	}
	if grown := int64(during.HeapAlloc) - int64(before.HeapAlloc); grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if !r.current().Equal(since) {
		t.Error("the stream broke")
	}
}

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		`table s.t: UPDATE: old-key: a[integer]:1 new-tuple: a[integer]:2 b[text]:'new-tuple: '''`: `1 | 2 'new-tuple: '''`,
		`table s.t: UPDATE: old-key: new-tuple: a[character varying[]]:'{}'`:                       ` | '{}'`,
		`table s.t: UPDATE: (no-tuple-data)`:                                                       ` | `,
		`table s.t: INSERT: a[text]:'open`:                                                         `error`,
		`table s.t: INSERT: a[text`:                                                                `error`,
		`table s.t, s.u: DELETE: a[integer]:1`:                                                     `error`,
		`table t: INSERT:`:                                                                         `error`,
		`COMMIT 4294967296`:                                                                        `error`,
	} {
		var c change
		got := "error"
		if c.parse([]byte(line), false) == nil {
			got = values(c.old) + " | " + values(c.new)
		}
		if got != want {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

func values(columns []column) string {
	var all []string
	for _, c := range columns {
		all = append(all, string(c.value))
	}
	return strings.Join(all, " ")
}

func FuzzParse(f *testing.F) {
	f.Add(`table "a""b".t: UPDATE: old-key: a[integer]:12 new-tuple: "a"["x]:"[]]:'it''s' b[text]:unchanged-toast-datum`, 42)
	f.Add(`table s.t, s.u: TRUNCATE: cascade`, 9)
	f.Add(`table s.t: DELETE: (no-tuple-data)`, 20)
	f.Add(`table s.t: INSERT: a[text]:'a''b'`, 30)
	f.Add(`BEGIN 7`, 0)
	f.Fuzz(func(t *testing.T, line string, keep int) {
		var whole, part change
		if whole.parse([]byte(line), false) != nil || keep < 0 || keep > len(line) || part.parse([]byte(line[:keep]), true) != nil {
			return
		}
		if !strings.HasPrefix(values(whole.old)+" ", values(part.old)+" ") && len(part.old) > 0 ||
			!strings.HasPrefix(values(whole.new)+" ", values(part.new)+" ") && len(part.new) > 0 {
			t.Errorf("cut at %d, %q gives other values", keep, line)
		}
	})
}

func FuzzNamesAndValuesSurvive(f *testing.F) {
	f.Add(`a"."b`, `x[y]:`, `' z[text]:'`)
	f.Fuzz(func(t *testing.T, table, name, value string) {
		quote := func(s, q string) string { return q + strings.ReplaceAll(s, q, q+q) + q }
		line := fmt.Sprintf("table s.%s: INSERT: %s[%[1]s]:%[3]s", quote(table, `"`), quote(name, `"`), quote(value, "'"))
		var c change
		if err := c.parse([]byte(line), false); err != nil {
			t.Fatal(line, err)
		}
		if string(unquote(c.tables[0].name, '"')) != table || string(unquote(valueOf(c.new, name), '\'')) != value {
			t.Errorf("%s was misread", line)
		}
	})
}

func FuzzParseSnapshot(f *testing.F) {
	f.Add("10:20:10,14,15", uint32(14))
	f.Fuzz(func(t *testing.T, text string, xid uint32) {
		if s, err := parseSnapshot(text); err == nil && s.finished(xid) && xid == uint32(s.next) {
			t.Errorf("%s shows its own xmax finished", text)
		}
	})
}
