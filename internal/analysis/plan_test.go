package analysis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/query"
)

const planSchema = `
	create extension citext; create extension "uuid-ossp"; create extension file_fdw;
	create type mood as enum ('sad', 'glad');
	create table t (id int primary key, name text, at timestamptz, doc jsonb, mood mood, ci citext);
	create table u (id int primary key, t_id int); create table log (line text); create unlogged table scratch (id int);
	create table ids (id serial, token uuid default uuid_generate_v4()); create sequence s;
	create table named (r regclass);
	create schema other; create table other.t (id int); create table other.only_here (id int);
	create view v as select t.id, lower(name), case when u.id > 1 then array[1] end as a, (t.id, 1) < (2, 2) as b,
		coalesce(name, '') is null as c, greatest(1, 2), rank() over (order by t.id) from t join u on u.t_id = t.id;
	create view recent as select * from t where at > now();
	create view today as select current_date from t;
	create view locking as select * from t for share;
	create view parsing as select name::date from t;
	create view whoami as select current_user as who from t;
	create materialized view m as select * from t;
	create server files foreign data wrapper file_fdw;
	create foreign table far (id int) server files options (filename '/dev/null');
	create table parts (id int) partition by list (id);
	create foreign table far_part partition of parts default server files options (filename '/dev/null');

	create function pure(int) returns int language sql as 'select $1 + 1';
	create function counted() returns bigint language sql stable as 'select count(*) from u';
	create function atomic() returns bigint language sql begin atomic select count(*) from u; end;
	create function elsewhere() returns bigint language sql set search_path = other as 'select count(*) from only_here';
	create function liar() returns float8 language sql immutable as 'select random()';
	create function defaulted(x timestamptz default now()) returns int language sql as 'select 1';
	create function says_now() returns date language sql as $$select 'today'::date$$;
	create function logs() returns int language sql as $$insert into log values ('x') returning 1$$;
	create function logged(t) returns int language sql as 'select logs()';
	create function dynamic() returns int language plpgsql immutable as $$begin execute 'select 1'; return 1; end$$;
	create function vouched() returns bigint language plpgsql as $$begin perform pg_sleep(0); execute ''; return (select count(*) from u); end$$;
	create function recurse(n int) returns int language plpgsql stable as $$begin return case when n > 0 then recurse(n - 1) end; end$$;
	create function noisy() returns int language plpgsql stable as $$begin raise notice 'x'; return 1; end$$;
	create function login(id text) returns text language sql as $$select set_config('app.User', id, true)$$;
	create function wander() returns text language sql as $$select set_config('search_path', 'other', false)$$;
	create function step(int, int) returns int language sql as 'select logs()';
	create aggregate total(int) (sfunc = step, stype = int);
	create operator ### (leftarg = int, rightarg = int, function = step);
	create domain checked as int check (logs() > 0); create table domains (c checked);
	create type odd as enum ('x'); create table odds (o odd);
	create function odd_number(odd) returns int language sql as 'select logs()';
	create cast (odd as int) with function odd_number as implicit;

	create function tenant() returns int language plpgsql stable as $$
		declare id int := current_setting('app.tenant', true); begin return id; exception when others then return null; end$$;
	create table mine (id int, tenant int); alter table mine enable row level security;
	create policy p on mine using (tenant = tenant() or id in (select id from u where t_id = current_setting('app.team')::int));
	create policy w on mine for insert with check (logs() > 0);
	create table timed (until timestamptz); alter table timed enable row level security;
	create policy p on timed using (until > now())`

func TestBypassAndEffects(t *testing.T) {
	f := newFixture(t, planSchema, "public.vouched")
	const rows, unknown = query.Rows, unknownEffects
	for _, group := range []struct {
		reason  string
		effects query.Effects
		sql     string
	}{
		{"", 0, `
			select * from t where id = 1 and ci = 'x' order by 1 limit 1 offset 2
			select count(*) filter (where id in (select id from u)), json_agg(t), percentile_cont(0.5) within group (order by id) from t
			with recursive r(n) as (select 1 union all select n + 1 from r where n < 3) select * from r, v
			select to_char(at, 'YYYY'), date_trunc('day', at), length(name), concat(id), jsonb_build_object('a', 1), age(at, at) from t
			select at::date, (at at time zone 'UTC')::date, date(at), extract(year from at), at + interval '1 day' from t
			select max(x.at)::date from (select * from t) x
			select d::date from generate_series(date '2020-01-01', '2020-02-01', '1 day') d
			select trim(name), substring(name from 1), name like 'a' escape 'b', name similar to 'a', id between 1 and 2 from t
			select "public"."t"."mood"::text from "public"."t" where mood = cast('sad'::text as "public"."mood")
			select current_user, current_schema, * from whoami
			select * from unnest(array[1], array[2]), m
			select id from t group by rollup (id) union table scratch
			select pure(id), counted(), atomic(), elsewhere(), recurse(1), vouched() from t
			select pure(1)
			select * from mine
			select * from domains
			select to_tsvector('english', name) @@ plainto_tsquery('x') from t`},
		{ReasonNoTables, 0, "select 1\nselect current_user\nvalues (1)\nwith t as (select 1) select * from t"},
		{ReasonClock, 0, `
			select now()
			select current_date, age(at) from t
			select * from recent
			select * from today
			select * from parsing
			select name::date from t
			select date(doc->>'d') from t
			select (select name from t)::timestamp
			select defaulted()
			select says_now()
			select r.* from t, jsonb_populate_record(null::t, doc) r`},
		{ReasonVolatile, 0, "select random(), now() from t\nselect liar()\nselect pg_sleep(1)\nselect pg_notify('a', 'b')\n" +
			"select uuid_generate_v4()\nselect noisy()\nselect pg_advisory_xact_lock(1)\nselect 1 from t order by random()"},
		{ReasonVolatile, query.Sequences, "select nextval('s')\nselect lastval()"},
		{ReasonVolatile, query.Pins, "select pg_advisory_lock(1)"},
		{ReasonVolatile, query.Settings, "select set_config('a.b', 'c', true)\nselect login('x')"},
		{ReasonVolatile, unknown, "select wander()\nselect query_to_xml('', true, true, '')\nselect set_config('a.b', '', true), counted()"},
		{ReasonSetting, 0, "select current_setting('work_mem') from t\nselect current_setting(name) from t\n" +
			"select current_setting() within group (order by 1)"},
		{ReasonFunction, unknown, "select dynamic()\nselect absent()\nselect pg_temp.pure(1)"},
		{ReasonUnknownName, unknown, "select * from absent\nselect * from only_here\nselect 1::absent"},
		{ReasonLocking, 0, "select * from (select * from t for update) x\nselect * from locking"},
		{ReasonSystemCatalog, 0, "select * from pg_class\ntable information_schema.tables\nselect 't'::regclass from u\ntable named"},
		{ReasonSystemCatalog, query.Introspects, "table pg_cursors"},
		{ReasonSystemColumn, 0, "select xmin from t\nselect t.ctid from t\nselect (t).xmax from t"},
		{ReasonSequence, 0, "table s"},
		{ReasonForeignTable, 0, "table far\ntable parts"},
		{ReasonSample, 0, "select * from t tablesample system (1)"},
		{ReasonRowSecurity, 0, "table timed"},
		{ReasonWrite, rows, `
			with x as (delete from u returning *) select * from x
			select logs()
			select t.logged from t
			select (t).logged from t
			select total(id) from t
			select 1 ### 2
			select 1::checked
			select checked(1)
			select o + 1 from odds
			select sum(id) over (order by (select logs())) from t
			update t set at = now() where id = 1
			insert into ids values (1)`},
		{ReasonWrite, rows | query.Sequences, "insert into ids default values\ninsert into ids values (default)"},
		{ReasonWrite, rows | unknown, "delete from far\ndelete from t where dynamic() = 1"},
		{ReasonWrite, unknown, "update pg_settings set setting = ''\ndelete from absent"},
		{ReasonNotARead, rows, "truncate t\ncopy t from stdin\nexplain analyze delete from t\ncopy (select logs()) to stdout"},
		{ReasonNotARead, 0, "copy t to stdout\nexplain delete from t\ndeclare c cursor for table t"},
		{ReasonNotARead, query.Pins, "declare c cursor with hold for table t"},
		{ReasonMultiple, rows, "begin; delete from t; commit"},
		{ReasonMultiple, rows | query.Settings, "set local app.tenant = 1; delete from t\ndelete from t; set search_path = other"},
		{ReasonMultiple, rows | unknown, "set search_path = other; delete from t\nselect set_config('a.b', '', true); delete from t"},
		{ReasonMultiple, query.Settings, "select pg_advisory_unlock_all(); close all; unlisten *; reset all"},
	} {
		for sql := range strings.Lines(strings.TrimSpace(group.sql)) {
			c := f.call(sql)
			if c.Bypass != group.reason || c.Effects != group.effects || c.Clock != (group.reason == ReasonClock) {
				t.Errorf("%s: got %q (%s) and effects %b, want %q and %b", strings.TrimSpace(sql), c.Bypass, c.Detail, c.Effects, group.reason, group.effects)
			}
			if group.reason != "" {
				continue
			}
			if _, err := f.run(c); err != nil {
				t.Errorf("%s: %v", sql, err)
			}
		}
	}
}

func TestDependencies(t *testing.T) {
	f := newFixture(t, planSchema, "Vouched")
	for sql, want := range map[string]string{
		"table v":                                     "[t u] [v] [] true false",
		"select counted() from other.t":               "[t u] [t u] [] true false",
		"select atomic()":                             "[u] [u] [] true false",
		"select vouched()":                            "[u] [u] [] true false",
		"select elsewhere()":                          "[only_here] [only_here] [] true false",
		"with t as (table t) table t":                 "[t] [t] [] true false",
		"with a as (table u), u as (table t) table a": "[t u] [t u] [] true false",
		"table m":                                     "[m] [m] [] false false",
		"table scratch":                               "[scratch] [scratch] [] false false",
		"table mine":                                  "[mine u] [mine] [app.team app.tenant] true true",
		"select current_setting('A.b') from u":        "[u] [u] [a.b] true false",
	} {
		c := f.call(sql)
		if got := fmt.Sprint(names(c.Tables), names(c.Named), c.Settings, c.Fed, c.HasPolicyTables()); got != want {
			t.Errorf("%s: got %s, want %s", sql, got, want)
		}
	}
	guards := f.call("select * from mine where id = 1").Guards(nil)
	if !f.call("delete from u where id = 7").disturbs(guards) || f.call("delete from mine").disturbs(guards) {
		t.Error("exactly the tables that policies read must be among the guards")
	}
}

func TestPathAndTemporaryObjects(t *testing.T) {
	f := newFixture(t, planSchema)
	f.scope = f.analyzer.Scope(Env{Path: []string{"pg_catalog", "other", "public"}})
	if got := f.call("table t").Tables[0].Schema; got != "other" {
		t.Errorf("t is in %s", got)
	}
	first, last := []string{"pg_temp_3", "pg_catalog", "public"}, []string{"pg_catalog", "public", "pg_temp_3"}
	for _, test := range []struct {
		env     Env
		effects query.Effects
	}{
		{Env{Path: first, Temp: []string{"t"}, TempPlain: true}, 0},
		{Env{Path: first, Temp: []string{"t"}}, unknownEffects},
		{Env{Path: last, Temp: []string{"t"}, TempPlain: true}, query.Rows},
	} {
		f.scope = f.analyzer.Scope(test.env)
		if got := f.call("table t").Bypass; got != ReasonTemporary || f.call("table public.t").Bypass != "" {
			t.Errorf("%v: got %q", test.env, got)
		}
		if got := f.call("delete from t").Effects; got != test.effects {
			t.Errorf("%v: effects %b, want %b", test.env, got, test.effects)
		}
	}
	for sql, want := range map[string]bool{
		"create temp table x (id serial primary key, at date default now())": true,
		"create temp view x as table u":                                      false,
		"create temp table x (id int default logs())":                        false,
		"create temp table x (id int check (logs() > 0))":                    false,
		"create temp table x (id checked)":                                   false,
	} {
		pgtest.Exec(t, f.conn, "discard temp; "+sql)
		var got bool
		if err := f.conn.QueryRow(t.Context(), "select "+TempPlainSQL).Scan(&got); err != nil || got != want {
			t.Errorf("%s: plain is %t (%v)", sql, got, err)
		}
	}
}

func TestRefusesByValue(t *testing.T) {
	f := newFixture(t, planSchema)
	typed := func(c *call, oid uint32) *call { c.Types = []uint32{oid}; return c }
	for _, test := range []struct {
		c    *call
		want string
	}{
		{f.call("select * from t where at > '2020-01-01' and name = 'nowhere to snow'"), ""},
		{f.call("select * from t where at > ' NOW '"), ReasonClock},
		{f.call(`select * from t where at > E'\156ow'`), ReasonClock},
		{f.call("select * from t where at > $1", "yesterday 10:00"), ReasonClock},
		{f.call("select * from t where at = any ($1)", `{to\day}`), ReasonClock},
		{f.call("select * from log where line = 'now'"), ""},
		{typed(f.call("select $1 from log", "now"), pgtype.DateOID), ReasonClock},
		{typed(f.call("select $1 from log", "t"), 2205), ReasonParameterType},
		{f.call("select current_setting('a.first') from u"), ""},
		{f.call("select current_setting('a.second') from u"), ReasonSetting},
	} {
		if got := test.c.Refuses(&test.c.Args, false); got != test.want {
			t.Errorf("%s: got %q, want %q", test.c.sql, got, test.want)
		}
		if got := test.c.Refuses(&test.c.Args, true); (got == "") != (test.want == "" || test.want == ReasonClock) {
			t.Errorf("%s: with the clock allowed, got %q", test.c.sql, got)
		}
	}
}

func TestSetNames(t *testing.T) {
	f := newFixture(t, planSchema)
	for c, want := range map[*call]string{
		f.call("select set_config('App.a', '', true), set_config($1, '', true)", "app.b"): "[app.a app.b] true",
		f.call("select login('x')"):                        "[app.user] true",
		f.call("select set_config(name, '', true) from t"): "[] false",
		f.call("select set_config($1, '', true)"):          "[] false",
		f.call("select dynamic()"):                         "[] false",
	} {
		if got := fmt.Sprint(c.SetNames(&c.Args)); got != want {
			t.Errorf("%s: got %s, want %s", c.sql, got, want)
		}
	}
}

func TestMemo(t *testing.T) {
	f := newFixture(t, "create table t (id int)")
	f.analyzer = New(f.catalog, nil, 64<<10)
	f.scope = f.analyzer.Scope(Env{Path: defaultPath})
	first := f.call("select * from t where id = 1")
	if f.call("select * from t where id = 2").Plan != first.Plan || f.analyzer.Scope(Env{Path: defaultPath}) != f.scope {
		t.Error("a plan or a scope was made twice")
	}
	if n := testing.AllocsPerRun(10, func() { f.scope.Cached(first.shape) }); n != 0 {
		t.Errorf("Cached allocates %v times", n)
	}
	var calls []*call
	for i := range 500 {
		calls = append(calls, f.call(fmt.Sprintf("select id as c%d from t", i)))
	}
	kept := slices.DeleteFunc(calls, func(c *call) bool { return f.scope.Cached(c.shape) == nil })
	if len(kept) == 0 || len(kept) > 64 {
		t.Errorf("%d plans are kept in 64 KB", len(kept))
	}
}

// The PL/pgSQL parser runs without a catalog, so it is tried on each construct that a body can have.
func TestProcedures(t *testing.T) {
	bodies := map[string]query.Effects{
		"declare r t%rowtype; n t.id%type; begin select * into strict r from t; n := r.id; end":                                               0,
		`declare a int[] := '{}'; s text collate "C" not null default ''; k constant numeric(4, 1) = 1; begin a[1] := 1; end`:                 0,
		"declare x int; begin foreach x in array array[1] loop continue when x > 1; end loop; assert true, 'x'; end":                          0,
		"<<a>> declare r record; begin for r in select * from t loop exit a; end loop; while false loop end loop; end":                        0,
		"declare m text; begin raise using message = 'x'; exception when sqlstate '22012' then get stacked diagnostics m = message_text; end": 0,
		"#variable_conflict use_column\nbegin case p when 1 then return; else null; end case; end":                                            0,
		"declare q alias for p; begin q := row_in.id; end":                                                                                    0,
		"begin if p > 0 then insert into log values ('x'); end if; end":                                                                       query.Rows,
		"declare x int := logs(); begin end":                                                          query.Rows,
		"declare x checked; begin end":                                                                query.Rows,
		"begin raise exception '%', logs(); end":                                                      query.Rows,
		"declare c cursor (k int) for select logs(); begin for r in c(1) loop end loop; end":          unknownEffects,
		"declare c refcursor; x int; begin open c for select 1; fetch c into x; move c; close c; end": unknownEffects,
		"declare r record; begin for r in execute 'select $1' using 1 loop end loop; end":             unknownEffects,
		"begin call absent(); commit; end":                                                            unknownEffects,
		"begin create temp table x (); end":                                                           unknownEffects,
	}
	f := newFixture(t, planSchema)
	i := 0
	for body, want := range bodies {
		i++
		pgtest.Exec(t, f.conn, fmt.Sprintf("create function p%d(p int, row_in t) returns void language plpgsql as $body$%s$body$", i, body))
		if c := f.call(fmt.Sprintf("select p%d(1, null)", i)); c.Effects&want != want || want&query.Opaque == 0 && c.Effects != want {
			t.Errorf("%s: effects %b, want %b", body, c.Effects, want)
		}
	}
}

func TestListedFunctionsExist(t *testing.T) {
	f := newFixture(t, "")
	var missing []string
	err := f.conn.QueryRow(t.Context(), "select array(select unnest($1::text[]) except select proname from pg_proc)",
		slices.Concat(keyedFunctions, parsers, clocks, runners)).Scan(&missing)
	newer := func(name string) bool {
		return strings.HasSuffix(name, "_strict") || strings.HasSuffix(name, "_unique")
	}
	if missing = slices.DeleteFunc(missing, newer); err != nil || len(missing) > 0 {
		t.Errorf("Postgres has no %v (%v)", missing, err)
	}
}
