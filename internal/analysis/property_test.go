package analysis

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

var rounds = flag.Int("rounds", 300, "writes in TestSurvivorsAreUnchanged")

const propertySchema = `
	set synchronous_commit = off;
	create table a (id int primary key, k int, u int unique, n int);
	create table b (id int primary key, k int references a on delete cascade on update cascade, u int unique, n int);
	create table c (id int primary key, k int references c on delete set null, u int, n int) partition by range (id);
	create table c1 partition of c for values from (minvalue) to (4); create table c2 partition of c default;
	create table d (id int primary key, k int default 2, u int, n int); create table e () inherits (d);
	create function bump() returns trigger language plpgsql as 'begin new.n := (coalesce(new.n, 0) + 1) % 6; return new; end';
	create trigger bump before insert or update on b for each row execute function bump()`

// grammar has the choices for each <word>. Every read has one right answer.
var grammar = map[string][]string{
	"t":    {"a", "a", "b", "b", "c", "c1", "c2", "d", "e"},
	"col":  {"id", "k", "u", "n"},
	"v":    {"1", "2", "3", "4", "5", "6"},
	"is":   {"= <v>", "= <v>", "= '<v>'", "in (<v>, <v>)", "= any ('{<v>,<v>}')"},
	"x":    {"x.<col> <is>", "<col> <is>", "x.<col> <is> and x.<col> > <v>", "(x.<col> <is> or x.<col> <is>)"},
	"xy":   {"x.<col> <is>", "y.<col> <is>", "x.<col> <is> and y.<col> is null"},
	"on":   {"x.<col> = y.<col>", "x.<col> = y.<col> and <xy>", "<xy>"},
	"join": {"join", "join", "left join", "right join"},
	"cut":  {"", "", "limit 1", "limit 2 offset 0", "limit 1 offset 1"},
	"read": {
		"select * from <t> x where <x> order by id, k, u, n <cut>",
		"select id, <col> from <t> x where <x>",
		"select x.* from a x where <x> order by x.<col>, x.id <cut>",
		"select id, <col> as z from b x where <x> order by z, id <cut>",
		"select count(*), sum(<col>) from <t> x where <x>",
		"select x.*, y.* from <t> x <join> <t> y on <on> where <xy>",
		"select x.*, y.* from a x <join> b y on <on> where <xy> order by x.id, y.id <cut>",
		"select * from <t> x full join <t> y on x.<col> = y.<col> and <xy> where <xy>",
		"select * from <t> x <join> <t> y using (k) where k <is>",
		"select * from <t> x <join> <t> y on <on> <join> <t> z on z.<col> = y.<col> where <xy>",
		"select id from <t> x where <x> and not exists (select from <t> y where <on>)",
		"select id, (select max(n) from <t> y where <on>) from <t> x where <x>",
		"select x.id, l.* from <t> x, lateral (select count(*) from <t> y where <on>) l where x.<col> <is>",
	},
	"write": {
		"insert into <t> values (<v>, <v>, <v>, <v>)",
		"insert into <t> values (<v>, <v>, <v>, <v>)",
		"insert into <t> (id, <col>) values (<v>, <v> + 0), (<v>, null)",
		"insert into <t> (id, u) values (<v>, <v>)",
		"insert into <t> values (<v>, <v>, <v>, <v>) on conflict (<col>) do update set <set>",
		"insert into <t> values (<v>, <v>, <v>, <v>) on conflict (id) do update set k = excluded.k, u = excluded.n",
		"update <t> x set <set> where id = <v>",
		"update <t> x set <set> where id = <v>",
		"update <t> x set <set> where <x>",
		"update <t> x set <set> from <t> y where <on> and <xy>",
		"delete from <t> x where id = <v>",
		"delete from <t> x where <x>",
	},
	"set": {"<col> = <v>", "<col> = <v> + 0", "<col> = default"},
}

var placeholder = regexp.MustCompile(`<\w+>`)

func expand(rng *rand.Rand, text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(word string) string {
		choices := grammar[strings.Trim(word, "<>")]
		return expand(rng, choices[rng.IntN(len(choices))])
	})
}

// TestSurvivorsAreUnchanged keeps answers as a cache would, and after each write compares those left with Postgres's.
func TestSurvivorsAreUnchanged(t *testing.T) {
	type entry struct {
		*call
		rows  []byte
		slots []slot.ID
	}
	f, rng := newFixture(t, propertySchema), rand.New(rand.NewPCG(1, 2))
	unordered := func(rows []byte) [][]byte {
		return slices.SortedFunc(bytes.SplitSeq(rows, []byte{dataRow}), bytes.Compare)
	}
	var entries []entry
	survived, evicted := 0, 0
	for written := 0; written < *rounds; {
		dml := f.call(expand(rng, "<write>"))
		if _, err := f.run(dml); err != nil {
			continue
		}
		if written++; dml.Effects != query.Rows {
			t.Fatalf("%s has effects %b", dml.sql, dml.Effects)
		}
		entries = slices.DeleteFunc(entries, func(e entry) bool {
			if dml.disturbs(e.slots) {
				evicted++
				return true
			}
			if !slices.EqualFunc(unordered(e.rows), unordered(must(f.run(e.call))), bytes.Equal) {
				t.Fatalf("%s\nsurvived but was changed by\n%s", e.sql, dml.sql)
			}
			if slices.ContainsFunc(dml.writes, func(w write) bool { return slices.Contains(e.slots, w.table.Whole()) }) {
				survived++
			}
			return false
		})
		for len(entries) < 40 {
			read := f.call(expand(rng, "<read>"))
			rows := must(f.run(read))
			if read.Bypass != "" {
				t.Fatalf("%s is bypassed: %s", read.sql, read.Bypass)
			}
			entries = append(entries, entry{read, rows, read.Reads(&read.Args, rows, nil)})
		}
	}
	t.Logf("of the reads of a written table, %d survived and %d were evicted", survived, evicted)
	if survived < evicted/8 {
		t.Error("too few reads survive for the comparison to mean much")
	}
}
