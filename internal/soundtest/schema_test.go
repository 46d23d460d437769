package soundtest

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// domain is how many values a key takes: few, so that statements keep meeting.
const domain = 10

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// skewed returns a number under n, more often a low one.
func skewed(r *rand.Rand, n int) int { return r.IntN(1 + r.IntN(n)) }

// kind is a column type, and the ways to write its nth value.
type kind struct {
	name string
	oid  uint32
	// texts are inputs for the type, the usual one first; expressions are SQL.
	texts, expressions func(n int) []string
	// binary is nil if values are sent only as text.
	binary func(n int) []byte
}

func formats(patterns ...string) func(int) []string {
	return func(n int) (all []string) {
		for _, pattern := range patterns {
			all = append(all, strings.ReplaceAll(pattern, "#", strconv.Itoa(n)))
		}
		return all
	}
}

func integerKind(name string, oid uint32, width int) kind {
	return kind{
		name, oid, formats("#", "0#", " #", "+#"),
		formats("#", "#.0", "#.4", "#::bigint", "(# + 0)", "'#'::smallint", "-#", "#.4::int", "(select #)"),
		func(n int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n))[8-width:] },
	}
}

func textKind(name string, oid uint32) kind {
	return kind{
		name, oid, formats("é#", "é# ", "É#"),
		formats(`E'\u00e9#'`, "$$é#$$", "('é' || '#')", "'é#x'::varchar(2)", "'é# '::char(3)", `U&'\00e9#'`, "lower('é#')", "'é'\n'#'"),
		func(n int) []byte { return fmt.Append(nil, "é", n) },
	}
}

var (
	integer = integerKind("integer", pgtype.Int4OID, 4)
	kinds   = []kind{
		integer, integer, integerKind("smallint", pgtype.Int2OID, 2), integerKind("bigint", pgtype.Int8OID, 8),
		textKind("text", pgtype.TextOID), textKind("varchar(2)", pgtype.VarcharOID), textKind("char(3)", pgtype.BPCharOID),
		{"numeric(4,1)", pgtype.NumericOID, formats("#", "#.0", "#.00"), formats("#", "#.0", "#.01"), nil},
		{
			"uuid", pgtype.UUIDOID,
			formats("ab000000-0000-0000-0000-00000000000#", "AB00000000000000000000000000000#", "{ab000000-0000-0000-0000-00000000000#}"),
			formats("'ab000000-0000-0000-0000-00000000000#'::uuid", "'ab00000000000000000000000000000#'::text::uuid"),
			func(n int) []byte { return []byte{0: 0xab, 15: byte(n)} },
		},
	}
)

func (k kind) literal(n int) string { return "'" + k.texts(n)[0] + "'" }

// table has the columns id (its key), code (often unique), ref (to its parent's id), n, note and g (generated from n).
type table struct {
	name          string
	id, code, ref kind
	parent        *table
	// aliases are other relations with those columns, through which rows of it can be read and written.
	aliases []string
}

func (t *table) kindOf(column string) kind {
	switch column {
	case "id":
		return t.id
	case "code":
		return t.code
	case "ref":
		return t.ref
	}
	return integer
}

type schema struct {
	tables    []*table
	favourite *table
	ddl       strings.Builder
}

func (s *schema) add(format string, args ...any) { fmt.Fprintf(&s.ddl, format+";\n", args...) }

func newSchema(r *rand.Rand) *schema {
	s := &schema{}
	// keyed holds the tables that a foreign key can point to.
	var keyed []*table
	for i := range 4 {
		t := &table{name: fmt.Sprint("t", i), id: pick(r, kinds...), code: pick(r, kinds...), ref: integer}
		if i > 0 {
			t.parent = pick(r, keyed...)
			t.ref = t.parent.id
		}
		form := "plain"
		if i > 0 {
			form = pick(r, "plain", "plain", "plain", "partitioned", "partitioned", "inherited", "composite", "deferrable", "keyless", "unlogged")
		} else if r.IntN(4) == 0 {
			form = "partitioned"
		}
		if form == "plain" || form == "partitioned" {
			keyed = append(keyed, t)
		}
		s.tables = append(s.tables, t)
		s.addTable(r, t, form)
		s.addRows(r, t)
		s.addViews(r, t)
		s.addTrigger(r, t)
	}
	s.favourite = pick(r, s.tables...)
	return s
}

func (s *schema) addTable(r *rand.Rand, t *table, form string) {
	idDefault := "default " + t.id.literal(r.IntN(domain))
	if t.id.name == "integer" {
		s.add("create sequence %s_ids minvalue 0 maxvalue %d cycle", t.name, domain-1)
		idDefault = fmt.Sprintf("default nextval('%s_ids')", t.name)
	}
	references := ""
	if t.parent != nil && r.IntN(5) > 0 {
		references = fmt.Sprintf("references %s on delete %s on update %s", t.parent.name,
			pick(r, "cascade", "cascade", "set null", "set default"), pick(r, "cascade", "cascade", "set null"))
	}
	prefix, key, unique, suffix := "", ", primary key (id)", pick(r, "unique", "unique", ""), ""
	switch form {
	case "partitioned":
		unique, suffix = "", "partition by hash (id)"
	case "composite":
		key = ", primary key (id, n)"
	case "deferrable":
		key += " deferrable"
	case "keyless":
		key = ""
	case "unlogged":
		prefix = "unlogged"
	}
	s.add("create %s table %s (id %s %s, code %s %s, ref %s default %s %s, n int default 1, note text, g int generated always as (n %% 3) stored%s) %s",
		prefix, t.name, t.id.name, idDefault, t.code.name, unique, t.ref.name, t.ref.literal(0), references, key, suffix)
	s.add("create index on %s (ref); create index on %[1]s (g)", t.name)
	switch form {
	case "partitioned":
		for part := range 2 {
			s.add("create table %s_%d partition of %[1]s for values with (modulus 2, remainder %[2]d)", t.name, part)
		}
		t.aliases = append(t.aliases, t.name+"_0")
		if r.IntN(2) == 0 {
			s.add("alter table %s_1 replica identity %s", t.name, pick(r, "full", "nothing"))
		}
	case "inherited":
		s.add("create table %s_child () inherits (%[1]s)", t.name)
		t.aliases = append(t.aliases, t.name+"_child")
	default:
		s.add("alter table %s replica identity %s", t.name, pick(r, "default", "default", "default", "full", "nothing"))
	}
}

func (s *schema) addRows(r *rand.Rand, t *table) {
	const rows = domain * 2 / 3
	for n := range rows {
		s.add("insert into %s (id, code, ref, n) values (%s, %s, %s, %d)",
			t.name, t.id.literal(n), t.code.literal((n+2)%domain), t.ref.literal(skewed(r, rows)), r.IntN(domain))
	}
}

func (s *schema) addViews(r *rand.Rand, t *table) {
	columns := "*"
	if t.id.name == t.code.name {
		columns = "code as id, id as code, ref, n, note, g"
	}
	s.add("create view %s_view as select %s from %[1]s %[3]s", t.name, columns, pick(r, "", "where n < 7"))
	t.aliases = append(t.aliases, t.name+"_view")
	s.add("create function %s_count(%s) returns bigint stable language sql as 'select count(*) from %[1]s where ref = $1'", t.name, t.ref.name)
	bump := fmt.Sprintf("update %s set n = (n + 1) %% %d where id = $1", t.name, domain)
	s.add("create function %s_bump(%s) returns void language plpgsql as $f$ begin %s; end $f$",
		t.name, t.id.name, pick(r, bump, "execute '"+bump+"' using $1"))
	if t.parent != nil {
		s.add("create view %s_joined as select c.id, c.ref, c.n, p.code, p.note from %[1]s c left join %s p on p.id = c.ref", t.name, t.parent.name)
	}
}

// addTrigger keeps to effects that do not depend on the order of rows.
func (s *schema) addTrigger(r *rand.Rand, t *table) {
	when, body := "before insert or update", ""
	switch first := s.tables[0]; r.IntN(9) {
	case 0:
		body = "new.note := 'n is ' || new.n; return new;"
	case 1:
		body = "new.n := coalesce(length(new.note), new.n); return new;"
	case 2:
		body = fmt.Sprintf("if new.n = 3 then new.code := %s; end if; return new;", t.code.literal(r.IntN(domain)))
	case 3:
		when, body = "before insert", fmt.Sprintf("if new.n > 6 then new.id = %s; end if; return new;", t.id.literal(r.IntN(domain)))
	case 4:
		if t == first {
			return
		}
		when = "after insert or update or delete"
		body = fmt.Sprintf("update %s set n = (n + 1) %% %d where id = %s; return null;", first.name, domain, first.id.literal(r.IntN(domain)))
	default:
		return
	}
	s.add("create function %s_trigger() returns trigger language plpgsql as $f$ begin %s end $f$", t.name, body)
	s.add("create trigger act %s on %s for each row execute function %[2]s_trigger()", when, t.name)
}
