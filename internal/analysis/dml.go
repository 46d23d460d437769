package analysis

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
)

// target resolves the table of a write, and adds it to l.
func (w *walker) target(name *pg.RangeVar, l *level) (*item, []*catalog.Relation) {
	w.refuse(ReasonWrite, name.Relname)
	relations := w.relationsNamed(name)
	it := w.relationItem(name, relations)
	l.items = append(l.items, it)
	return it, relations
}

func (w *walker) insert(s *pg.InsertStmt, outer *level) {
	l := w.withClause(s.WithClause, outer)
	w.node(s.SelectStmt, l.outer)
	_, relations := w.target(s.Relation, l)
	w.children(s, l, "with_clause", "relation", "select_stmt", "on_conflict_clause")
	conflict := s.OnConflictClause
	if conflict != nil {
		l.items = append(l.items, &item{alias: "excluded"})
		w.children(conflict, l)
	}
	for _, r := range relations {
		inserted := w.modify(w.insertion(r, s))
		if conflict.GetAction() == pg.OnConflictAction_ONCONFLICT_UPDATE {
			c := w.assignment(r, conflict.TargetList, inserted)
			c.before = conflictKey(r, conflict.Infer, inserted)
			w.modify(c)
		}
	}
}

func (w *walker) insertion(r *catalog.Relation, s *pg.InsertStmt) change {
	c := change{relation: r, events: catalog.Insert, after: map[string]*values{}, given: map[string]bool{}}
	source := s.SelectStmt.GetSelectStmt()
	rows := source.GetValuesLists()
	if source != nil && rows == nil {
		return c
	}
	listed := map[string]bool{}
	for i := 0; len(rows) > 0 && i < len(rows[0].GetList().GetItems()); i++ {
		var name string
		switch {
		case i < len(s.Cols):
			name = s.Cols[i].GetResTarget().Name
		case i < len(r.Columns):
			name = r.Columns[i].Name
		}
		var cells []*pg.Node
		for _, row := range rows {
			items := row.GetList().GetItems()
			// A star spreads over several columns, so positions no longer tell.
			if i >= len(items) || spreads(items[i]) {
				return change{relation: r, events: catalog.Insert}
			}
			cells = append(cells, items[i])
		}
		listed[name] = true
		c.given[name] = !slices.ContainsFunc(cells, func(n *pg.Node) bool { return n.GetSetToDefault() != nil })
		// OVERRIDING USER VALUE discards what is given for an identity column.
		if s.Override != pg.OverridingKind_OVERRIDING_USER_VALUE {
			c.after[name] = w.valuesOf(columnKeyType(r.Column(name)), cells...)
		}
	}
	for i := range r.Columns {
		if column := &r.Columns[i]; !listed[column.Name] && column.Default == nil && !column.Identity {
			c.after[column.Name] = w.valuesOf(columnKeyType(column))
		}
	}
	return c
}

func spreads(n *pg.Node) bool {
	isStar := func(n *pg.Node) bool { return n.GetAStar() != nil }
	return slices.ContainsFunc(n.GetColumnRef().GetFields(), isStar) || slices.ContainsFunc(n.GetAIndirection().GetIndirection(), isStar)
}

// conflictKey returns what a row must have in common with an inserted one to conflict with it.
func conflictKey(r *catalog.Relation, infer *pg.InferClause, inserted map[string]*values) map[string]*values {
	var columns []string
	for _, element := range infer.GetIndexElems() {
		columns = append(columns, element.GetIndexElem().GetName())
	}
	for _, index := range r.Indexes {
		if index.Loose {
			return nil
		}
		if index.Unique && index.Name == infer.GetConname() {
			columns = index.Columns
		}
	}
	key := map[string]*values{}
	for _, name := range columns {
		key[name] = inserted[name]
	}
	return key
}

// assignment describes a SET list. excluded has the values of EXCLUDED, in an upsert.
func (w *walker) assignment(r *catalog.Relation, targets []*pg.Node, excluded map[string]*values) change {
	c := change{relation: r, events: catalog.Update, assigned: []string{}, after: map[string]*values{}, given: map[string]bool{}}
	for _, n := range targets {
		target := n.GetResTarget()
		name := target.Name
		c.assigned = append(c.assigned, name)
		c.given[name] = target.Val.GetSetToDefault() == nil && target.Val.GetMultiAssignRef() == nil
		c.after[name] = w.valuesOf(columnKeyType(r.Column(name)), target.Val)
		if qualifier, source := splitName(target.Val.GetColumnRef().GetFields()); qualifier == "excluded" && source == name {
			c.after[name] = excluded[name]
		}
	}
	return c
}

func (w *walker) update(s *pg.UpdateStmt, outer *level) {
	l := w.withClause(s.WithClause, outer)
	it, relations := w.target(s.Relation, l)
	w.from(s.FromClause, l)
	w.pin(s.WhereClause, l, l.items)
	w.children(s, l, "with_clause", "relation", "from_clause")
	for _, r := range relations {
		c := w.assignment(r, s.TargetList, nil)
		c.before = it.pinned()
		w.modify(c)
	}
}

func (w *walker) delete(s *pg.DeleteStmt, outer *level) {
	l := w.withClause(s.WithClause, outer)
	it, relations := w.target(s.Relation, l)
	w.from(s.UsingClause, l)
	w.pin(s.WhereClause, l, l.items)
	w.children(s, l, "with_clause", "relation", "using_clause")
	for _, r := range relations {
		w.modify(change{relation: r, events: catalog.Delete, before: it.pinned()})
	}
}

// pinned returns the item's pins as a map that will also get those carried to it later.
func (it *item) pinned() map[string]*values {
	if it.pins == nil {
		it.pins = map[string]*values{}
	}
	return it.pins
}

func (w *walker) merge(s *pg.MergeStmt, outer *level) {
	l := w.withClause(s.WithClause, outer)
	_, relations := w.target(s.Relation, l)
	w.fromItem(s.SourceRelation, l)
	w.children(s, l, "with_clause", "relation", "source_relation")
	var events catalog.Event
	for _, clause := range s.MergeWhenClauses {
		switch clause.GetMergeWhenClause().GetCommandType() {
		case pg.CmdType_CMD_INSERT:
			events |= catalog.Insert
		case pg.CmdType_CMD_UPDATE:
			events |= catalog.Update
		case pg.CmdType_CMD_DELETE:
			events |= catalog.Delete
		}
	}
	for _, r := range relations {
		w.modify(change{relation: r, events: events})
	}
}

func (w *walker) copy(s *pg.CopyStmt) {
	w.refuse(ReasonNotARead, "COPY")
	if s.IsProgram {
		w.affect(unknownEffects)
	}
	l := &level{}
	switch {
	case s.Relation == nil:
		w.node(s.Query, l)
	case !s.IsFrom:
		w.rangeVar(s.Relation, l)
	default:
		_, relations := w.target(s.Relation, l)
		w.node(s.WhereClause, l)
		for _, r := range relations {
			w.modify(change{relation: r, events: catalog.Insert, wide: true})
		}
	}
}

func (w *walker) truncate(s *pg.TruncateStmt) {
	for _, n := range s.Relations {
		_, relations := w.target(n.GetRangeVar(), &level{})
		for _, r := range relations {
			w.modify(change{relation: r, events: catalog.Truncate, cascade: s.Behavior == pg.DropBehavior_DROP_CASCADE})
		}
	}
}
