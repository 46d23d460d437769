package analysis

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
)

const (
	tempSchema   = "pg_temp"
	systemSchema = "pg_catalog"
)

// searchPath is where unqualified names are looked for.
type searchPath struct {
	schemas []catalog.OID
	// uncertain is set if any schema may be skipped, depending on the role, so that every match counts.
	uncertain bool
	// tempFirst is set if temporary objects hide all others.
	tempFirst bool
	key       string
}

func (w *walker) newPath(names []string, uncertain bool) searchPath {
	p := searchPath{uncertain: uncertain, tempFirst: slices.Index(names, tempSchema) <= 0}
	if !slices.Contains(names, systemSchema) {
		names = append([]string{systemSchema}, names...)
	}
	for _, name := range names {
		if oid, ok := w.globals.Schemas[name]; ok && !slices.Contains(p.schemas, oid) {
			p.schemas = append(p.schemas, oid)
		}
	}
	p.key = fmt.Sprint(p.schemas, p.uncertain, p.tempFirst)
	return p
}

// pathIn returns the path under which a function's body runs.
func (w *walker) pathIn(f *catalog.Function) searchPath {
	for _, setting := range f.Config {
		if name, value, _ := strings.Cut(setting, "="); name == "search_path" {
			names := splitIdentifiers(value)
			if slices.Contains(names, "$user") {
				names = append(names, w.globals.RoleSchemas...)
			}
			return w.newPath(names, true)
		}
	}
	if !f.SecurityDefiner && !slices.ContainsFunc(f.Config, func(s string) bool { return strings.HasPrefix(s, "role=") }) {
		return w.path
	}
	names := append(splitIdentifiers(w.scope.env.SearchPath), w.globals.RoleSchemas...)
	for name, oid := range w.globals.Schemas {
		if slices.Contains(w.path.schemas, oid) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	p := w.newPath(names, true)
	p.tempFirst = w.path.tempFirst
	return p
}

// splitIdentifiers reads a list of names as in search_path.
func splitIdentifiers(list string) (names []string) {
	var name []byte
	quoted := false
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case c == '"' && quoted && strings.HasPrefix(list[i+1:], `"`):
			name, i = append(name, c), i+1
		case c == '"':
			quoted = !quoted
		case quoted:
			name = append(name, c)
		case c == ',':
			names, name = append(names, string(name)), nil
		case 'A' <= c && c <= 'Z':
			name = append(name, c|0x20)
		case c > ' ':
			name = append(name, c)
		}
	}
	return append(names, string(name))
}

// splitName returns the last two parts of a dotted name.
func splitName(parts []*pg.Node) (schema, name string) {
	for _, part := range parts {
		schema, name = name, part.GetString_().GetSval()
	}
	return schema, name
}

func (w *walker) schemasFor(schema string) []catalog.OID {
	if schema == "" {
		return w.path.schemas
	}
	if oid, ok := w.globals.Schemas[schema]; ok {
		return []catalog.OID{oid}
	}
	return nil
}

// resolve returns the objects that a name may stand for, and whether it may be a temporary one.
func (w *walker) resolve(schema, name string, pick func(*catalog.Meaning) catalog.OID) (oids []catalog.OID, temporary bool) {
	temporary = (schema == "" || schema == tempSchema) && slices.Contains(w.scope.env.Temp, name)
	if temporary && w.path.tempFirst {
		return nil, true
	}
	meanings := load(w, func() ([]*catalog.Meaning, error) { return w.catalog.Resolve(w.ctx, w.schemasFor(schema), name) })
	for _, meaning := range meanings {
		if oid := pick(meaning); oid != 0 && (len(oids) == 0 || w.path.uncertain) {
			oids = append(oids, oid)
		}
	}
	return oids, temporary
}

// noteResolved counts a name whose meaning depends on the path.
func (w *walker) noteResolved() {
	w.resolved++
	if w.inBody {
		w.lateBound++
	}
}

// relationsNamed returns the lasting relations that a name may stand for.
func (w *walker) relationsNamed(name *pg.RangeVar) []*catalog.Relation {
	w.noteResolved()
	oids, temporary := w.resolve(name.Schemaname, name.Relname, func(m *catalog.Meaning) catalog.OID { return m.Relation })
	switch {
	case temporary && w.scope.env.TempPlain:
		w.refuse(ReasonTemporary, name.Relname)
	case temporary:
		w.giveUp(ReasonTemporary, name.Relname)
	case len(oids) == 0:
		w.giveUp(ReasonUnknownName, name.Relname)
	}
	relations := w.relations(oids...)
	for _, r := range relations {
		w.name(r)
	}
	return relations
}

func (w *walker) name(r *catalog.Relation) {
	if !w.inView && !w.inPolicy && !slices.Contains(w.plan.Named, r) {
		w.plan.Named = append(w.plan.Named, r)
	}
}

func (w *walker) relations(oids ...catalog.OID) []*catalog.Relation {
	relations := load(w, func() ([]*catalog.Relation, error) { return w.catalog.Relations(w.ctx, oids...) })
	if slices.Contains(relations, nil) {
		w.giveUp(ReasonUnknownName, "a dropped relation")
	}
	return slices.DeleteFunc(relations, func(r *catalog.Relation) bool { return r == nil })
}

// typesNamed returns the types that a name may stand for.
func (w *walker) typesNamed(schema, name string) []catalog.OID {
	oids, temporary := w.resolve(schema, name, func(m *catalog.Meaning) catalog.OID { return m.Type })
	if temporary {
		w.giveUp(ReasonTemporary, name)
	}
	return oids
}

// functionsNamed returns the visible functions that can take that many arguments.
// Types are not inferred, so a call is taken to reach all of them.
func (w *walker) functionsNamed(schema, name string, arguments int) []*catalog.Function {
	schemas := w.schemasFor(schema)
	functions := load(w, func() ([]*catalog.Function, error) { return w.catalog.Overloads(w.ctx, name) })
	return slices.DeleteFunc(functions, func(f *catalog.Function) bool {
		return !slices.Contains(schemas, f.SchemaOID) || f.Kind == "p" ||
			arguments < len(f.Arguments)-f.Optional || arguments > len(f.Arguments) && !f.Variadic
	})
}
