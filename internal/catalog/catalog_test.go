package catalog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/slot"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// fixture is a database of its own, watched by a login that has no rights in it.
type fixture struct {
	*Catalog
	t       *testing.T
	admin   *pgx.Conn
	url     string
	changes atomic.Int64
	server  atomic.Pointer[Server]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFixture(t *testing.T, schema string) *fixture {
	server := pgtest.Shared(t)
	database := pgtest.NewDatabase(t, server)
	f := &fixture{t: t, url: server.URL(localpg.Superuser, database)}
	f.admin = pgtest.Connect(t, f.url)
	f.exec(fmt.Sprintf("create role %s login password 'secret'; %s", database, schema))
	config := must(pgconn.ParseConfig(f.url))
	config.User, config.Password = database, "secret"
	f.Catalog = must(Open(t.Context(), config, Options{
		OnChange:  func() { f.changes.Add(1) },
		OnChecked: func(_ time.Time, s Server) { f.server.Store(&s) },
	}))
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) exec(sql string) { f.t.Helper(); pgtest.Exec(f.t, f.admin, sql) }

func (f *fixture) table(name string) *Relation { return must(f.Table(f.t.Context(), name)) }

func (f *fixture) changed() bool {
	f.t.Helper()
	if err := f.Check(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
	return f.changes.Swap(0) > 0
}

const watchedSchema = `
	create type mood as enum ('sad'); create domain positive as int check (value > 0); create type pair as (a int);
	create table t (id int primary key, n int default 1, name text); create table other (id int);
	alter table t enable row level security; create policy p on t using (true);
	create table parent (id int) partition by list (id);
	create table middle partition of parent for values in (1, 2) partition by list (id);
	create table leaf partition of middle for values in (1);
	create view v as select id from t; create materialized view m as select id from t; create unique index on m (id);
	create function f() returns int language sql as 'select 1';
	create function touch() returns trigger language plpgsql as 'begin return new; end'`

func (f *fixture) loadWatched() {
	ctx := f.t.Context()
	for _, name := range []string{"t", "v", "m", "leaf"} {
		f.table(name)
	}
	public := []OID{must(f.Globals(ctx)).Schemas["public"]}
	must(f.Resolve(ctx, public, "absent"))
	for _, name := range []string{"positive", "pair"} {
		must(f.Type(ctx, must(f.Resolve(ctx, public, name))[0].Type))
	}
	must(f.Overloads(ctx, "f"))
	must(f.Overloads(ctx, "md5"))
}

func TestWhatCountsAsAChange(t *testing.T) {
	f := newFixture(t, watchedSchema+"; create role watched_a; create role watched_b")
	database := f.admin.Config().Database
	for _, sql := range []string{
		"insert into t values (1)", "vacuum t", "vacuum (freeze, analyze)", "analyze", "vacuum full t", "truncate t",
		"create temp table t (id serial primary key)", "drop table pg_temp.t", "discard temp",
		"create function pg_temp.f() returns int language sql as 'select 2'",
		"alter table other add column x int", "create table unrelated (id int)",
		"begin; alter table t add column undone int; rollback",
	} {
		f.loadWatched()
		if f.exec(sql); f.changed() {
			t.Errorf("%s: taken for a change", sql)
		}
	}
	for _, sql := range []string{
		"alter table t add column x int", "alter table t rename x to y", "alter table t alter y type int using 5",
		"alter table t drop column y", "alter table t alter n set default 2", "alter table t alter n drop default",
		"alter table t add check (n > 0)", "create unique index i on t (name)", "drop index i",
		"alter table t replica identity full", "alter table t set unlogged", "alter table t set logged",
		"alter table other add foreign key (id) references t on delete cascade",
		"create trigger g before update on t for each row execute function touch()", "drop trigger g on t",
		"create rule r as on insert to t do also nothing",
		"alter policy p on t using (false)", "create policy q on t using (true)", "alter table t force row level security",
		"grant select on t to watched_a", "revoke select on t from watched_a", "grant select (n) on t to watched_a",
		"grant select on t to watched_a; revoke select on t from watched_a",
		"alter table t owner to watched_b", "revoke usage on schema public from public",
		"revoke execute on function f from public", "revoke execute on function md5(text) from public",
		"revoke temp on database " + database + " from public", "alter database " + database + " set timezone = 'Asia/Tokyo'",
		"grant watched_a to watched_b", "revoke watched_a from watched_b", "alter role watched_a bypassrls",
		"alter role watched_a set work_mem = '1MB'", "alter role watched_a rename to watched_c",
		"create or replace view v as select id from t where id > 1", "alter view v set (security_barrier)",
		"refresh materialized view m", "refresh materialized view concurrently m",
		"create or replace function f() returns int language sql as 'select 2'",
		"create function f(int) returns int language sql as 'select 2'",
		"create table absent ()", "drop table absent", "create schema s",
		"alter type mood rename value 'sad' to 'glad'", "alter domain positive add check (value < 9)",
		"alter type pair add attribute b int", "create operator === (leftarg = int, rightarg = int, function = int4eq)",
		"create table leaf2 partition of middle for values in (2)", "alter table middle detach partition leaf2",
		"alter table leaf replica identity full", "create table heir () inherits (t)", "alter table heir no inherit t",
		"create table base (id int); alter table t inherit base",
		"alter text search configuration english drop mapping for url",
	} {
		f.loadWatched()
		if f.exec(sql); !f.changed() {
			t.Errorf("%s: not noticed", sql)
		}
		if f.Loaded("public", "t") != nil {
			t.Errorf("%s: definitions were kept", sql)
		}
		if f.loadWatched(); f.changed() {
			t.Errorf("%s: reported twice", sql)
		}
	}
}

func TestARightThatCameAndWentBetweenChecks(t *testing.T) {
	f := newFixture(t, "create role brief_a; create role brief_b; create table t (); alter table t enable row level security")
	// Postgres 14 cannot be asked for its counters without a wait.
	want := f.server.Load().Version >= 150000
	exec := func(sql string) {
		if f.exec(sql); want {
			f.exec("select pg_stat_force_next_flush()")
			f.exec("select")
		}
	}
	for _, pair := range [][2]string{
		{"grant brief_a to brief_b", "revoke brief_a from brief_b"},
		{"create policy p on t using (true)", "drop policy p on t"},
	} {
		f.table("t")
		exec(pair[0])
		if exec(pair[1]); f.changed() != want {
			t.Errorf("%s, undone at once: noticed is %t", pair[0], !want)
		}
		for _, sql := range pair {
			f.table("t")
			if f.exec(sql); !f.changed() {
				t.Errorf("%s: not noticed", sql)
			}
		}
		if exec("select"); f.changed() {
			t.Errorf("%s: reported again when the counters caught up", pair[1])
		}
	}
}

func TestChecksOnlyProbeTheLargeCatalogs(t *testing.T) {
	f := newFixture(t, watchedSchema)
	f.loadWatched()
	f.exec("select pg_current_xact_id()")
	f.changed()
	scan := regexp.MustCompile(`Scan .*on (pg_(class|attribute|type|proc|index|trigger|constraint|rewrite|inherits))\b.*\n(.*)`)
	for _, s := range []source{nameSource, relationSource, overloadSource, functionSource, typeSource} {
		result := must(f.conn.Exec(t.Context(), "explain execute "+f.prepared[s.stamps]+"('{}')").ReadAll())
		plan := bytes.Join(slices.Concat(result[0].Rows...), []byte("\n"))
		scans := scan.FindAllSubmatch(plan, -1)
		if len(scans) == 0 || slices.ContainsFunc(scans, func(m [][]byte) bool { return !bytes.Contains(m[3], []byte("Index Cond")) }) {
			t.Errorf("a whole catalog is read:\n%s", plan)
		}
	}
}

func TestLocksDoNotHoldItUp(t *testing.T) {
	f := newFixture(t, watchedSchema)
	pgtest.Exec(t, pgtest.Connect(t, f.url), "begin; lock t, v, parent; refresh materialized view m")
	f.loadWatched()
	if f.exec("select pg_current_xact_id()"); f.changed() {
		t.Error("an open transaction was taken for a change")
	}
	if got := f.table("v").Rules[0].Action.Relations; !slices.Contains(got, f.table("t").OID) {
		t.Errorf("the view reads %v", got)
	}
}

func TestKeys(t *testing.T) {
	f := newFixture(t, `
		create table t (id bigint primary key, u uuid, email varchar(9) unique, note text, price numeric);
		do $$ begin
			create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
			alter table t add ci text collate blind unique;
		exception when feature_not_supported then null; -- a build without ICU has no such collations
		end $$;
		create table deferred (id int primary key deferrable); create table pairs (a int, b int, primary key (a, b));
		create table base (id int primary key); create table heir () inherits (base);
		create table parts (id int primary key) partition by hash (id);
		create table part partition of parts for values with (modulus 1, remainder 0);
		create table mixed (id int primary key) partition by hash (id);
		create unlogged table odd partition of mixed for values with (modulus 1, remainder 0);
		alter table odd replica identity nothing;
		create materialized view m as select 1 as id`)
	id := slot.Key{Name: "id", Class: slot.Integer, Identity: true}
	plainID := slot.Key{Name: "id", Class: slot.Integer}
	for name, want := range map[string]struct {
		keys    []slot.Key
		primary int
		fed     bool
	}{
		"t":        {[]slot.Key{id, {Name: "u", Class: slot.UUID}, {Name: "email", Class: slot.Text}}, 0, true},
		"deferred": {[]slot.Key{plainID}, -1, true},
		"pairs":    {[]slot.Key{{Name: "a", Class: slot.Integer, Identity: true}, {Name: "b", Class: slot.Integer, Identity: true}}, -1, true},
		"base":     {[]slot.Key{plainID}, -1, true},
		"parts":    {[]slot.Key{id}, 0, true},
		"mixed":    {[]slot.Key{plainID}, 0, false},
		"m":        {[]slot.Key{plainID}, -1, false},
	} {
		if r := f.table(name); !slices.Equal(r.Slots.Keys, want.keys) || r.Slots.Primary != want.primary || r.Fed != want.fed {
			t.Errorf("%s: keys %v, primary %d, fed %t; want %v", name, r.Slots.Keys, r.Slots.Primary, r.Fed, want)
		}
	}
	if got, want := f.Loaded("public", "part"), []*slot.Table{f.table("part").Slots, f.table("parts").Slots}; !slices.Equal(got, want) {
		t.Errorf("a partition disturbs %v, want %v", got, want)
	}
	if f.Forget(); f.Loaded("public", "part") != nil {
		t.Error("still loaded after Forget")
	}
}

func TestTypedNames(t *testing.T) {
	f := newFixture(t, `create schema a; create schema b; create table "User" (); create table "user" ();
		create table a.x (); create table b.x (); create table a.y (); create table y (); create table "q\""{,} " ()`)
	for typed, want := range map[string]string{
		"User": "public.User", `"user"`: "public.user", "A.X": "a.x", "Y": "public.y", "a.y": "a.y",
	} {
		if r := f.table(typed); r.Schema+"."+r.Name != want {
			t.Errorf("%s is %s.%s, want %s", typed, r.Schema, r.Name, want)
		}
	}
	if _, err := f.Table(t.Context(), "x"); err == nil || errors.Is(err, ErrNoTable) {
		t.Errorf("an ambiguous name gives %v", err)
	}
	if _, err := f.Table(t.Context(), "'; drop table y; --"); !errors.Is(err, ErrNoTable) {
		t.Errorf("an absent name gives %v", err)
	}
	public := []OID{must(f.Globals(t.Context())).Schemas["public"]}
	if must(f.Resolve(t.Context(), public, `q\"{,} `))[0].Relation == 0 {
		t.Error("a name with punctuation is not found")
	}
}

func TestReconnectsAndKeepsWatching(t *testing.T) {
	f := newFixture(t, "create table t (id int)")
	f.table("t")
	const kill = "select pg_terminate_backend(pid, 10000) from pg_stat_activity where usename = current_database()"
	if f.exec(kill); f.changed() {
		t.Error("a lost connection was taken for a change")
	}
	f.exec(kill + "; alter table t add x int")
	stopped := make(chan struct{})
	go func() { defer close(stopped); f.Run(context.Background()) }()
	for deadline := time.Now().Add(time.Minute); f.changes.Load() == 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("Run did not notice the change")
		}
	}
	f.Close()
	<-stopped
	if err := f.Check(t.Context()); !errors.Is(err, ErrClosed) {
		t.Errorf("Check after Close gives %v", err)
	}
}

func TestServer(t *testing.T) {
	f := newFixture(t, "")
	var want Server
	err := f.admin.QueryRow(t.Context(), `select current_setting('server_version_num')::int, pg_postmaster_start_time(),
		system_identifier::text from pg_control_system()`).Scan(&want.Version, &want.Started, &want.SystemID)
	if got := f.server.Load(); err != nil || got.Version != want.Version || !got.Started.Equal(want.Started) ||
		got.SystemID != want.SystemID || got.Timeline != "00000001" || got.Standby {
		t.Errorf("got %+v, want %+v (%v)", got, want, err)
	}
}

func TestStoredExpressions(t *testing.T) {
	f := newFixture(t, `create table t (id int, day text);
		create view v as select current_setting('app.tenant', true) as ":funcid", 1 as "} {QUERY (", day::date, current_date, ctid as c from t`)
	e := f.table("v").Rules[0].Action
	if !slices.Equal(e.Settings, []string{"app.tenant"}) || len(e.Functions) > 0 || len(e.Parsed) != 1 ||
		!e.Clock || !e.SystemColumns || e.Locks || e.Unknown != "" {
		t.Errorf("got %+v", e)
	}
}

func FuzzSummarize(f *testing.F) {
	f.Add(`({QUERY :resultRelation 1 :rtable ({RTE :relid 16385 :alias {ALIAS :aliasname a\ \}}})})`)
	f.Add(`{FUNCEXPR :funcid 2077 :args ({CONST :constvalue 7 [ 28 0 0 0 97 46 98 ]})}`)
	f.Fuzz(func(t *testing.T, text string) {
		if e := summarize(text); !slices.IsSorted(e.Functions) || slices.Contains(e.Relations, 0) {
			t.Errorf("got %+v", e)
		}
	})
}

// BenchmarkCheck measures a full check with 200 tables in use out of 5,000.
func BenchmarkCheck(b *testing.B) {
	server := pgtest.Shared(b)
	url := server.URL(localpg.Superuser, pgtest.NewDatabase(b, server))
	admin := pgtest.Connect(b, url)
	pgtest.Exec(b, admin, `do $$ begin for i in 1..5000 loop
		execute format('create table t%s (id int primary key, a int, b int, c int, d date, e int, f int, g int, h int, i int)', i);
		commit; end loop; end $$`)
	c := must(Open(b.Context(), must(pgconn.ParseConfig(url)), Options{}))
	defer c.Close()
	schemas := must(c.Globals(b.Context())).Schemas
	for i := 1; i <= 200; i++ {
		meanings := must(c.Resolve(b.Context(), []OID{schemas["pg_catalog"], schemas["public"]}, fmt.Sprint("t", i*25)))
		must(c.Relations(b.Context(), meanings[1].Relation))
	}
	for b.Loop() {
		c.last.snapshot = ""
		if err := c.Check(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
}
