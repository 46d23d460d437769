package analysis

import (
	"slices"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
)

// readAll notes a read of any of a relation's rows.
func (w *walker) readAll(r *catalog.Relation) {
	if w.readRelation(r) && !slices.Contains(w.narrowing.unpinned, r) {
		w.narrowing.unpinned = append(w.narrowing.unpinned, r)
	}
}

// readRelation walks what reading r involves, and reports whether r has rows of its own to depend on.
func (w *walker) readRelation(r *catalog.Relation) (stored bool) {
	if !w.readable(r) {
		return false
	}
	if w.firstVisit("read", r.OID) {
		w.useColumns(r)
		w.readDefinition(r)
	}
	return r.Kind != catalog.View
}

func (w *walker) readable(r *catalog.Relation) bool {
	name := qualified(r.Schema, r.Name)
	switch {
	case catalog.BuiltIn(r.OID) || r.Schema == "information_schema":
		if r.Name == "pg_prepared_statements" || r.Name == "pg_cursors" {
			w.affect(query.Introspects)
		}
		w.refuse(ReasonSystemCatalog, name)
	case r.Temporary:
		w.refuse(ReasonTemporary, r.Name)
	case r.Kind == catalog.Sequence:
		w.refuse(ReasonSequence, name)
	case r.Kind == catalog.ForeignTable:
		w.refuse(ReasonForeignTable, name)
	case r.Kind == catalog.Table, r.Kind == catalog.PartitionedTable, r.Kind == catalog.View, r.Kind == catalog.MaterializedView:
		return true
	default:
		w.refuse(ReasonUnknownName, name)
	}
	return false
}

func (w *walker) readDefinition(r *catalog.Relation) {
	defer w.enter()()
	p := w.plan
	if r.Kind == catalog.View {
		w.inView = true
		for _, rule := range r.Rules {
			if rule.Event == catalog.Select {
				w.expression(rule.Action)
			}
		}
		return
	}
	if !slices.Contains(p.Tables, r) {
		p.Tables = append(p.Tables, r)
	}
	if w.inPolicy && !slices.Contains(p.policyTables, r.Slots) {
		p.policyTables = append(p.policyTables, r.Slots)
	}
	p.Fed = p.Fed && r.Fed
	for _, descendant := range w.relations(r.Descendants...) {
		p.Fed = w.readable(descendant) && descendant.Fed && p.Fed
	}
	// Whoever vouches for a function does not vouch for the policies of what it reads.
	w.inPolicy, w.vouched = true, false
	for _, policy := range r.Policies {
		if policy.Reads {
			w.expression(policy.Using)
		}
	}
}

// expression takes in an expression or query that Postgres stores parsed.
func (w *walker) expression(e *catalog.Expression) {
	if e == nil {
		return
	}
	switch {
	case e.Unknown != "":
		w.giveUp(ReasonSyntax, e.Unknown)
	case e.Locks:
		w.refuse(ReasonLocking, "")
	case e.Samples:
		w.refuse(ReasonSample, "")
	case e.SystemColumns:
		w.refuse(ReasonSystemColumn, "")
	}
	if e.Clock {
		w.useClock("CURRENT_TIMESTAMP or its kin")
	}
	for _, r := range w.relations(e.Written...) {
		w.modify(change{relation: r, events: catalog.Insert | catalog.Update | catalog.Delete})
	}
	for _, r := range w.relations(e.Relations...) {
		w.name(r)
		w.readAll(r)
	}
	for _, name := range e.Settings {
		w.readSetting(name)
	}
	for _, oid := range e.Functions {
		w.callOID(oid)
	}
	for _, oid := range e.Types {
		w.useType(oid)
	}
	for _, oid := range e.Domains {
		w.coerce(oid)
	}
	for _, oid := range e.Parsed {
		w.coerce(oid)
		if w.holds(oid, dateCategory) {
			w.useClock(textToDate)
		}
	}
}
