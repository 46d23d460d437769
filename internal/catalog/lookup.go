package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pgmemo/pgmemo/internal/slot"
)

// ErrNoTable is wrapped by Table's error when no relation has the name.
var ErrNoTable = errors.New("no such table")

// definitions is all that has been loaded since the last change.
type definitions struct {
	globals   shelf[int, Globals]
	names     shelf[qualifiedName, Meaning]
	relations shelf[OID, Relation]
	overloads shelf[string, []OID]
	functions shelf[OID, Function]
	types     shelf[OID, Type]
	// byName maps a tableName to its *Relation.
	byName sync.Map
}

type tableName struct{ schema, name string }

type qualifiedName struct {
	schema OID
	name   string
}

func (n qualifiedName) String() string {
	return strconv.FormatUint(uint64(n.schema), 10) + "." + n.name
}

func newDefinitions() *definitions {
	d := &definitions{}
	d.globals.source = globalsSource
	d.names.source = nameSource
	d.relations.source = relationSource
	d.relations.source.equivalent = onlyRewritten
	d.overloads.source = overloadSource
	d.functions.source = functionSource
	d.types.source = typeSource
	return d
}

func (d *definitions) size() int {
	return len(d.names.keys) + len(d.relations.keys) + len(d.overloads.keys) + len(d.functions.keys) + len(d.types.keys)
}

func (d *definitions) changed(ctx context.Context, c *Catalog) (bool, error) {
	for _, changed := range []func(context.Context, *Catalog) (bool, error){
		d.names.changed, d.relations.changed, d.overloads.changed, d.functions.changed, d.types.changed,
	} {
		if yes, err := changed(ctx, c); yes || err != nil {
			return yes, err
		}
	}
	return false, nil
}

// onlyRewritten reports whether a table got a new file and kept its definition, as by TRUNCATE or VACUUM FULL.
// A relation's stamp is its definition, its file and its row version.
func onlyRewritten(before, after string) bool {
	was, is := strings.Fields(before), strings.Fields(after)
	return len(was) == 3 && len(is) == 3 && was[0] == is[0] && was[1] != is[1]
}

// Globals returns what belongs to no one name.
func (c *Catalog) Globals(ctx context.Context) (*Globals, error) {
	return c.loaded.Load().globals.one(ctx, c, 0)
}

// Resolve returns what a name means in each of the schemas.
func (c *Catalog) Resolve(ctx context.Context, schemas []OID, name string) ([]*Meaning, error) {
	keys := make([]qualifiedName, len(schemas))
	for i, schema := range schemas {
		keys[i] = qualifiedName{schema, name}
	}
	return c.loaded.Load().names.get(ctx, c, keys, nil)
}

// Relations returns the relations with those OIDs, and nil for any that is gone.
func (c *Catalog) Relations(ctx context.Context, oids ...OID) ([]*Relation, error) {
	d := c.loaded.Load()
	finish := func(r *Relation) {
		r.nameSlots(c.slots)
		d.byName.Store(tableName{r.Schema, r.Name}, r)
	}
	relations, err := d.relations.get(ctx, c, oids, finish)
	if err != nil {
		return nil, err
	}
	// What is known of one member of a family holds only while all are watched.
	seen := map[OID]bool{}
	for members := relations; len(members) > 0; {
		var kin []OID
		for _, r := range members {
			if r == nil {
				continue
			}
			for _, oid := range slices.Concat(r.Ancestors, r.Descendants) {
				if !seen[oid] {
					seen[oid], kin = true, append(kin, oid)
				}
			}
		}
		if members, err = d.relations.get(ctx, c, kin, finish); err != nil {
			return nil, err
		}
	}
	return relations, nil
}

// Overloads returns the functions with that name, in every schema but the temporary ones.
func (c *Catalog) Overloads(ctx context.Context, name string) ([]*Function, error) {
	d := c.loaded.Load()
	oids, err := d.overloads.one(ctx, c, name)
	if oids == nil {
		return nil, err
	}
	functions, err := d.functions.get(ctx, c, *oids, nil)
	return slices.DeleteFunc(functions, func(f *Function) bool { return f == nil }), err
}

// Function returns the function with that OID, or nil.
func (c *Catalog) Function(ctx context.Context, oid OID) (*Function, error) {
	return c.loaded.Load().functions.one(ctx, c, oid)
}

// Type returns the type with that OID, or nil.
func (c *Catalog) Type(ctx context.Context, oid OID) (*Type, error) {
	return c.loaded.Load().types.one(ctx, c, oid)
}

// Loaded returns the slots that a change to a table's rows disturbs: its own first,
// then its ancestors'. It returns nil if nothing can depend on the table.
func (c *Catalog) Loaded(schema, name string) []*slot.Table {
	d := c.loaded.Load()
	found, ok := d.byName.Load(tableName{schema, name})
	if !ok {
		return nil
	}
	r := found.(*Relation)
	if len(r.Ancestors) == 0 {
		return r.ownSlots
	}
	tables := slices.Clone(r.ownSlots)
	ancestors, _ := d.relations.lookUp(r.Ancestors)
	for _, ancestor := range ancestors {
		if ancestor != nil {
			tables = append(tables, ancestor.Slots)
		}
	}
	return tables
}

// Table loads a relation by a name that a person typed: in any letter case, with or
// without a schema. Among several, the exact spelling wins, and then the schema public.
func (c *Catalog) Table(ctx context.Context, name string) (*Relation, error) {
	var rows [][][]byte
	err := c.exclusively(ctx, func(ctx context.Context) (err error) {
		rows, err = c.query(ctx, typedNameSQL, []byte(strings.ReplaceAll(name, `"`, "")))
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case len(rows) == 0:
		return nil, fmt.Errorf("%w: %q", ErrNoTable, name)
	case len(rows) > 1:
		return nil, fmt.Errorf("%q could be %s or %s: name the schema", name, rows[0][1], rows[1][1])
	}
	oid, err := strconv.ParseUint(string(rows[0][0]), 10, 32)
	if err != nil {
		return nil, fmt.Errorf("reading the OID of %q: %w", name, err)
	}
	relations, err := c.Relations(ctx, OID(oid))
	if err != nil {
		return nil, err
	}
	r := relations[0]
	if r == nil {
		return nil, fmt.Errorf("%w: %q", ErrNoTable, name)
	}
	descendants, err := c.Relations(ctx, r.Descendants...)
	if err != nil {
		return nil, err
	}
	family := *r
	family.Fed = r.Fed && !slices.ContainsFunc(descendants, func(d *Relation) bool { return d == nil || !d.Fed })
	return &family, nil
}
