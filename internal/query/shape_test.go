package query

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func shapeOf(sql string) *Shape { return newShape(lex(sql).Shape) }

var statementCases = []struct {
	want Statement
	sql  []string
}{
	{Statement{Kind: Empty}, []string{"", ";", "-- ping"}},
	{Statement{Select, true, unknown}, []string{
		"select 1", "values (1)", "table t", "with d as (delete from t returning *) table d",
		"select pg_advisory_unlock_all() from f()", "select pg_advisory_unlock_all(f())", "select s.pg_advisory_unlock_all()",
	}},
	{Statement{Select, true, unknown | Introspects}, []string{"select * from pg_catalog.pg_prepared_statements", `table "pg_cursors"`}},
	{Statement{Write, true, unknown}, []string{
		"insert into t values (1)", "update t set a = 1", "delete from t", "merge into t using u on true when matched then delete",
	}},
	{Statement{Utility, true, unknown}, []string{
		"copy t from stdin", "truncate t cascade", "explain analyze delete from t", "explain (analyse) select 1", "declare c cursor for select 1",
	}},
	{Statement{Multi, true, unknown}, []string{"select 1; update t set a = 1"}},
	{Statement{Kind: Begin}, []string{"begin", "start transaction read only"}},
	{Statement{Kind: Commit}, []string{"commit", "end", "commit and no chain"}},
	{Statement{Kind: Rollback}, []string{"rollback", "abort"}},
	{Statement{Kind: Show}, []string{"show all"}},
	{Statement{Kind: Set, Effects: Settings}, []string{"set role a", "reset all", "set local a.b = 1"}},
	{Statement{Kind: DiscardAll, Effects: Settings}, []string{"discard all"}},
	{Statement{Kind: Multi, Effects: Settings}, []string{"SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;"}},
	{Statement{Kind: Utility}, []string{
		"vacuum", "analyze t", "notify c, 'x'", "lock t", "fetch 1 from c", "savepoint a", "rollback to a", "release a",
		"commit and chain", "rollback and chain", "deallocate all", "discard plans", "explain delete from t", "prepare transaction 'a'",
	}},
	{Statement{Kind: Utility, Effects: Pins}, []string{"listen c", "prepare p as delete from t"}},
	{Statement{Kind: Utility, NeedsPlan: true, Effects: temporary | Opaque}, []string{"create temp table t (a int)", "create table pg_temp.t ()", "create temp view v as select 1"}},
	{Statement{Kind: Utility, Effects: temporary | Schema}, []string{"create temp table c () inherits (t)", "create type pg_temp.e as enum ()"}},
	{Statement{Kind: Utility, Effects: unknown}, []string{
		"execute p(1)", "call p()", "create temp table t as select f()", "select 1 into temp t", "explain execute p(f())",
	}},
	{Statement{Kind: Utility, Effects: unknown | Schema}, []string{"select 1 into t union select 2", "explain analyze create table t as select 1"}},
	{Statement{Kind: Utility, Effects: definition}, []string{
		"create table t ()", "drop table t", "alter table t rename to u", "revoke all on t from a", "refresh materialized view m",
	}},
	{Statement{Kind: Utility, Effects: definition | Cluster}, []string{
		"grant a to b", "alter role a nologin", "alter role a rename to b", "alter system reset all",
		"revoke connect on database d from a", "alter database d owner to a", "alter database d allow_connections false",
	}},
	{Statement{Kind: Utility, Effects: definition | Cluster | ReleasesDatabase}, []string{"drop database d", "create database d"}},
	{Statement{Kind: Utility, Effects: Cluster | Schema | Opaque}, []string{"commit prepared 'a'"}},
	{Statement{Kind: Utility, Effects: anything}, []string{"do $$ begin end $$"}},
	{Statement{Kind: Unparsed, Effects: anything}, []string{"selec 1", "select 'a", "update t set a = 1 returning with (old as o) o.a"}},
}

func TestKindsAndEffects(t *testing.T) {
	for _, c := range statementCases {
		for _, sql := range c.sql {
			s := shapeOf(sql)
			if got := (Statement{s.Kind, s.NeedsPlan, s.Effects}); got != c.want {
				t.Errorf("%s: %+v, want %+v", sql, got, c.want)
			}
		}
	}
	want := []Statement{{Kind: Begin}, {Write, true, unknown}, {Kind: Utility, Effects: Pins}}
	if got := shapeOf("begin;; delete from t; listen c").Statements; !slices.Equal(got, want) {
		t.Errorf("statements of a Multi: %+v", got)
	}
}

func TestProtocolFacts(t *testing.T) {
	for sql, want := range map[string]Shape{
		"select 1": {ProbeSafe: true},
		"begin isolation level read committed, read only": {Controls: true, Deferrable: true, BeginTag: "BEGIN"},
		"start transaction read write":                    {Controls: true, BeginTag: "START TRANSACTION"},
		"begin isolation level serializable":              {Controls: true, Isolated: true, BeginTag: "BEGIN"},
		"begin; select 1":                                 {Controls: true},
		"set transaction isolation level repeatable read": {Isolated: true},
		"set transaction_isolation = 'serializable'":      {Isolated: true},
		"call p()":                        {Controls: true},
		"select 1; copy t from stdin":     {ProbeSafe: true, MayCopyIn: true},
		"explain execute a; deallocate b": {ProbeSafe: true, Prepared: []string{"a", "b"}, Forgets: []string{"b"}},
		"deallocate all":                  {ForgetsAll: true},
		"discard all":                     {ForgetsAll: true},
		"nonsense":                        {Controls: true, Isolated: true, MayCopyIn: true},
	} {
		s := shapeOf(sql)
		got := Shape{
			Controls: s.Controls, ProbeSafe: s.ProbeSafe, Isolated: s.Isolated, Deferrable: s.Deferrable, BeginTag: s.BeginTag,
			MayCopyIn: s.MayCopyIn, Prepared: s.Prepared, Forgets: s.Forgets, ForgetsAll: s.ForgetsAll,
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, want %+v", sql, got, want)
		}
	}
}

func TestSwitches(t *testing.T) {
	for sql, want := range map[string][]Switch{
		"set pgmemo.cache = off":                                                  {{Name: "pgmemo.cache", Value: "off"}},
		`set "PGMEMO".Debug to true`:                                              {{Name: "pgmemo.debug", Value: "true"}},
		"select 7; set local app.id = -42":                                        {{Name: "app.id", Value: "-42", Local: true}},
		"set search_path = a, 'b'; reset all":                                     {{Name: "search_path", Value: "a, b"}, {Reset: true}},
		"set role 'it''s'; set a.b to default":                                    {{Name: "role", Value: "it's"}, {Name: "a.b", Reset: true}},
		"set session authorization 'a'":                                           {{Name: "session_authorization", Value: "a"}},
		"set time zone 'UTC'; set time zone local":                                {{Name: "timezone", Value: "UTC"}, {Name: "timezone", Reset: true}},
		"set time zone interval '1' hour":                                         {{Name: "timezone", Value: "1"}},
		"set names 'sjis'; set schema 's'":                                        {{Name: "client_encoding", Value: "sjis"}, {Name: "search_path", Value: "s"}},
		"set transaction read only":                                               {{Name: "transaction_read_only", Value: "1", Local: true}},
		"set session characteristics as transaction isolation level serializable": {{Name: "default_transaction_isolation", Value: "serializable"}},
		"alter role a set b = 1":                                                  nil,
	} {
		if got := shapeOf(sql).Switches(lex(sql)); !slices.Equal(got, want) {
			t.Errorf("%s: %+v, want %+v", sql, got, want)
		}
	}
}

func TestDatabases(t *testing.T) {
	for sql, want := range map[string]string{
		`drop database if exists "A" with (force)`:         "A",
		"alter database a rename to b":                     "a",
		"alter database a set tablespace s":                "a",
		"create database b template a":                     "a",
		"create database b encoding 'utf8' template = 'a'": "a",
		"create database b":                                "template1",
		"alter table a rename to b":                        "",
	} {
		if got := strings.Join(shapeOf(sql).Databases(lex(sql)), " "); got != want {
			t.Errorf("%s: %q, want %q", sql, got, want)
		}
	}
}

func TestFingerprints(t *testing.T) {
	groups := [][]string{
		{"select a from t where b = 1", "SELECT A FROM t WHERE b=$1;", "select a from t where b = -1.5", "select a from t where b = 'x' -- c", "select a from t where b = true"},
		{"select a from t where b - 1"},
		{`select "A" from t where b = 1`},
		{"select a from t where b is null"},
		{"select a from t where b is true"},
		{"select a, b from t"},
		{"select b, a from t"},
		{"select a in (1)", "select a in ($1, $2)", "select a in (" + repeat("'x'", ",", 500) + ")"},
		{"select array[1::int]", "select array[1::int, 2::int]"},
		{"insert into t values (1, array[1])", "insert into t values ($1, array[2, 3]), (null, array[4])"},
	}
	seen := map[uint64]string{}
	for _, group := range groups {
		want := shapeOf(group[0]).Fingerprint
		if other, ok := seen[want]; ok {
			t.Errorf("%q and %q share a fingerprint", group[0], other)
		}
		seen[want] = group[0]
		for _, sql := range group {
			if shapeOf(sql).Fingerprint != want {
				t.Errorf("%q and %q differ", group[0], sql)
			}
		}
	}
}

func TestDisplayHasNoValues(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT count(*),t.a::text FROM t WHERE b IN(1,2,3) AND c=$1 /* secret */": "SELECT count(*), t.a::text FROM t WHERE b IN (?) AND c = ?",
		"create role a password 'secret'":                                          "create role a password ?",
		"do $x$ secret $x$":                                                        "do ?",
		`create role a password "secret"`:                                          "create role a password ...",
		"select 'it's a secret isn't it'":                                          "select ? ...",
		"select 'secret":                                                           "select ...",
		"select " + repeat("é", ",", 2000):                                         "select " + repeat("é", ", ", 249) + " ...",
	} {
		if got := shapeOf(sql).Display; got != want {
			t.Errorf("%.80s: %q, want %q", sql, got, want)
		}
	}
}

func FuzzLookup(f *testing.F) {
	for _, c := range statementCases {
		for _, sql := range c.sql {
			f.Add(sql)
		}
	}
	f.Add("insert into t values " + repeat("(1, $1, array['a'])", ",", 20))
	f.Add("set a = -1, 'b'; create database a template 'b'")
	shapes := NewShapes(1 << 16)
	f.Fuzz(func(t *testing.T, sql string) {
		text := lex(sql)
		s := shapes.Lookup(text)
		s.Switches(text)
		s.Databases(text)
		if _, err := s.Parse(text); (err != nil) != (s.Kind == Unparsed) {
			t.Fatalf("kind %d, but Parse says %v", s.Kind, err)
		}
		if !utf8.ValidString(s.Display) {
			t.Fatalf("display %q", s.Display)
		}
	})
}
