package soundtest

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
)

// In a template, {t} is a table or an alias of it, {base} the table itself and {p} its parent.
// {c} and {d} are key columns. {=x} is a value for column x, and {[x} an array of them.
var (
	readTemplates = []string{
		"select * from {t} where id = {=id}",
		"select * from {t} where id = {=id}",
		"select * from {t} where {c} = {=c}",
		"select * from {t} where {c} = {=c}",
		"select id, note from {t} where {=c} = {c}",
		"select note, n from {t} where {c} = {=c}",
		"select id, n from {t} where {c} in ({=c}, {=c})",
		"select id, code from {t} where {c} = any ({[c})",
		"select id from {t} where {c} = {=c} and {d} = {=d}",
		"select id from {t} where {c} = {=c} and n > {=n}",
		"select id, n from {t} where ref = {=ref} and n <= {=n}",
		"select id, note from {t} where ref = {=ref} and note is not null",
		"select * from {t} where ref = {=ref} and g <> {=g}",
		"select id, n from {t} where {c} = {=c} or {d} = {=d}",
		"select id from {t} where not ({c} = {=c})",
		"select id, n from {t} where {c} is null",
		"select id from {t} where {c} = {=c} order by n desc, id limit 1",
		"select id from {t} where {c} = {=c} order by n, id offset 1",
		"select distinct on (g) id from {t} where {c} = {=c} order by g, n, id",
		"select id, count(*) over () from {t} where {c} = {=c} order by id limit 1",
		"select count(*), sum(n), max(note) from {t} where {c} = {=c}",
		"select g, count(*) from {t} where {c} = {=c} group by g",
		"select exists (select from {t} where {c} = {=c})",
		"select count(*) from only {base}",
		"select n as id, id as n from {t} where {c} = {=c}",
		"select * from {base} x (code, id) where x.code = {=id}",
		"select id from {t} where {c} = {=c} union all select id from {base} where {d} = {=d}",
		"with w as (select * from {t} where {c} = {=c}) select id, n from w",
		"select * from (select id, n from {t} order by n, id limit 3) x where id = {=id}",
		"select a.id, b.id, b.note from {base} a join {base} b on a.n = b.n where a.id = {=id}",
		"select id, {base}_count(ref) from {base} where id = {=id}",
	}
	childReadTemplates = []string{
		"select p.id, p.note, c.id, c.n from {p} p join {base} c on c.ref = p.id where p.id = {=ref}",
		"select p.id, c.id from {p} p left join {base} c on c.ref = p.id and c.n < {=n} where p.id = {=ref}",
		"select p.id, c.id from {p} p left join {base} c on c.ref = p.id and p.id = {=ref}",
		"select p.id, c.id from {p} p full join {base} c on c.ref = p.id and c.id = {=id}",
		"select c.id, p.code, p.n from {base} c join {p} p on p.id = c.ref where c.{c} = {=c}",
		"select id, (select count(*) from {base} c where c.ref = p.id) from {p} p where id = {=ref}",
		"select id from {p} p where id = {=ref} and not exists (select from {base} c where c.ref = p.id)",
		"select id from {p} where id in (select ref from {base} where {c} = {=c})",
		"select * from {base}_joined where ref = {=ref}",
		"select * from {base}_joined where id = {=id}",
	}
	writeTemplates = []string{
		"insert into {t} (id, code, ref, n) values ({=id}, {=code}, {=ref}, {=n})",
		"insert into {t} (id, ref, n) values ({=id}, {=ref}, {=n}) returning *",
		"insert into {t} (n, id) values ({=n}, {=id})",
		"insert into {base} values ({=id}, null, null)",
		"insert into {base} (ref, n) values ({=ref}, {=n}) returning id",
		"insert into {base} (id, ref) values (default, default), ({=id}, {=ref}) on conflict do nothing",
		"insert into {base} (id, ref) values ({=id}, {=ref}), ({=id}, null), ({=id}, {=ref}) on conflict do nothing",
		"insert into {base} (id, ref, n) values ({=id}, {=ref}, {=n}) on conflict (id) do update set n = excluded.n, ref = excluded.ref",
		"insert into {base} (id, code) values ({=id}, {=code}) on conflict (code) do update set note = 'upserted', n = {=n}",
		"insert into {base} (id, n) select {=id}, count(*) % 10 from {t}",
		"update {t} set n = {=n} where id = {=id}",
		"update {t} set n = (n + 5) % 10 where id = {=id}",
		"update {t} set note = case when note is null then 'set' end where id = {=id}",
		"update {t} set note = repeat('x', {=n}) where id = {=id}",
		"update {t} set n = (n + 1) % 10 where {c} = {=c} returning id",
		"update {t} set ref = {=ref} where id = {=id}",
		"update {t} set code = {=code} where id = {=id}",
		"update {t} set id = {=id} where id = {=id}",
		"update {t} set (code, ref) = (null, default) where {c} in ({=c}, {=c})",
		"update {t} set n = {=n} where {c} = any ({[c})",
		"update {t} set n = {=n} where {c} = {=c} or {d} = {=d}",
		"update {base} a set note = 'joined' from {base} b where b.id = {=id} and a.g = b.g",
		"delete from {t} where id = {=id}",
		"delete from {t} where {c} = {=c} and n < {=n} returning id",
		"with moved as (update {t} set n = {=n} where id = {=id} returning id) select count(*) from moved",
		"select {base}_bump({=id})",
	}
	// rareTemplates would leave little to read or to hit if they were common.
	rareTemplates = []string{
		"truncate {base} cascade",
		"update {t} set note = null",
		"alter table {base} alter n set default 4",
		"do $$ begin update {base} set n = g; end $$",
		"merge into {base} a using (select 1) s on a.id = {=id} when matched then update set n = {=n}",
	}
	placeholder = regexp.MustCompile(`\{[=[]?\w+\}`)
)

type protocol int

const (
	simple protocol = iota
	unnamed
	prepared
)

type statement struct {
	sql      string
	protocol protocol
	params   [][]byte
	oids     []uint32
	// formats are those of the parameters, and results that of every column.
	formats []int16
	results int16
}

func (s *statement) String() string {
	if s.protocol == simple {
		return s.sql
	}
	return fmt.Sprintf("%s -- %s, %q, types %v, formats %v, results %d",
		s.sql, [...]string{unnamed: "unnamed", prepared: "prepared"}[s.protocol], s.params, s.oids, s.formats, s.results)
}

// table favours one table, so that a read is often followed by a write that matters to it.
func (s *schema) table(r *rand.Rand) *table { return pick(r, s.favourite, pick(r, s.tables...)) }

func (s *schema) read(r *rand.Rand) *statement {
	t := s.table(r)
	if t.parent != nil && r.IntN(4) == 0 {
		return fill(r, t, pick(r, childReadTemplates...))
	}
	return fill(r, t, pick(r, readTemplates...))
}

func (s *schema) write(r *rand.Rand) *statement {
	return fill(r, s.table(r), pick(r, writeTemplates...))
}

func (s *schema) rareWrite(r *rand.Rand) *statement {
	return fill(r, pick(r, s.tables[1:]...), pick(r, rareTemplates...))
}

func fill(r *rand.Rand, t *table, template string) *statement {
	s := &statement{protocol: pick(r, simple, unnamed, prepared), results: int16(r.IntN(2))}
	keys := []string{"id", "code", "code", "ref", "ref", "g"}
	names := map[string]string{"t": t.name, "base": t.name, "c": pick(r, keys...), "d": pick(r, keys...)}
	if r.IntN(5) == 0 {
		names["t"] = pick(r, t.aliases...)
	}
	if t.parent != nil {
		names["p"] = t.parent.name
	}
	s.sql = placeholder.ReplaceAllStringFunc(template, func(field string) string {
		name := strings.Trim(field, "{=[}")
		if chosen, ok := names[name]; ok {
			name = chosen
		}
		values := domain
		if name == "g" {
			values = 3
		}
		switch k := t.kindOf(name); field[1] {
		case '=':
			return s.value(r, k, skewed(r, values))
		case '[':
			return s.text(r, fmt.Sprintf(`{"%s",NULL,"%s"}`, k.texts(skewed(r, values))[0], pick(r, k.texts(skewed(r, values))...)), 0)
		}
		return name
	})
	return s
}

// value mostly uses the usual spelling, which pgmemo narrows on.
func (s *statement) value(r *rand.Rand, k kind, n int) string {
	switch roll := r.IntN(20); {
	case roll < 2:
		return pick(r, k.expressions(n)...)
	case roll < 4:
		return s.text(r, pick(r, k.texts(n)...), k.oid)
	case roll < 10 && s.protocol != simple && k.binary != nil:
		return s.bind(k.binary(n), k.oid, 1)
	case roll < 16 && s.protocol == simple && k.texts(n)[0] == fmt.Sprint(n):
		return fmt.Sprint(n)
	}
	return s.text(r, k.texts(n)[0], k.oid)
}

func (s *statement) text(r *rand.Rand, text string, oid uint32) string {
	if s.protocol == simple || r.IntN(8) == 0 {
		return "'" + text + "'"
	}
	return s.bind([]byte(text), pick(r, 0, oid), 0)
}

func (s *statement) bind(value []byte, oid uint32, format int16) string {
	s.params, s.oids, s.formats = append(s.params, value), append(s.oids, oid), append(s.formats, format)
	return fmt.Sprint("$", len(s.params))
}
