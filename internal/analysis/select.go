package analysis

import (
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
)

// selectStatement walks a query and returns the level of its FROM clause.
func (w *walker) selectStatement(s *pg.SelectStmt, outer *level) *level {
	l := w.withClause(s.WithClause, outer)
	if s.Larg != nil {
		// Its own clauses see only the output columns, which are not known.
		w.selectStatement(s.Larg, l)
		w.selectStatement(s.Rarg, l)
		l.items = []*item{{}}
	}
	w.from(s.FromClause, l)
	w.pin(s.WhereClause, l, l.items)
	if outer == nil && !w.inBody {
		w.narrowing.noteOutputs(s)
	}
	w.children(s, l, "with_clause", "from_clause", "larg", "rarg")
	return l
}

// withClause walks the WITH queries and returns an empty level that can see them.
func (w *walker) withClause(with *pg.WithClause, outer *level) *level {
	named := &level{outer: outer, ctes: map[string]map[string]bool{}}
	for _, n := range with.GetCtes() {
		if with.Recursive {
			named.ctes[n.GetCommonTableExpr().Ctename] = nil
		}
	}
	for _, n := range with.GetCtes() {
		cte := n.GetCommonTableExpr()
		columns := w.subquery(cte.Ctequery, named)
		if len(cte.Aliascolnames) > 0 {
			columns = nil
		}
		named.ctes[cte.Ctename] = columns
		w.children(cte, named, "ctequery")
	}
	return &level{outer: named}
}

// subquery walks a query and returns those of its output columns that it can name, as in item.textual.
func (w *walker) subquery(query *pg.Node, outer *level) map[string]bool {
	s := query.GetSelectStmt()
	if s == nil {
		w.node(query, outer)
		return nil
	}
	l := w.selectStatement(s, outer)
	columns := map[string]bool{}
	for _, n := range s.TargetList {
		target := n.GetResTarget()
		qualifier, name := splitName(target.Val.GetColumnRef().GetFields())
		switch {
		case target.Name != "":
			columns[target.Name] = w.mayBeText(target.Val, l)
		case name != "":
			columns[name] = w.mayBeText(target.Val, l)
		case target.Val.GetColumnRef() != nil:
			for _, it := range l.items {
				if qualifier == "" || qualifier == it.alias {
					maps.Copy(columns, it.textual)
				}
			}
		}
	}
	return columns
}

func (w *walker) from(clause []*pg.Node, l *level) {
	for _, n := range clause {
		w.fromItem(n, l)
	}
}

// fromItem adds the items of one entry to l. Those already there are what LATERAL can see.
func (w *walker) fromItem(node *pg.Node, l *level) {
	it, alias := &item{}, (*pg.Alias)(nil)
	switch n := node.Node.(type) {
	case *pg.Node_JoinExpr:
		w.join(n.JoinExpr, l)
		return
	case *pg.Node_RangeTableSample:
		w.refuse(ReasonSample, "")
		w.fromItem(n.RangeTableSample.Relation, l)
		w.children(n.RangeTableSample, l, "relation")
		return
	case *pg.Node_RangeVar:
		w.rangeVar(n.RangeVar, l)
		return
	case *pg.Node_RangeSubselect:
		visible := l.outer
		if n.RangeSubselect.Lateral {
			visible = l
		}
		it.textual, alias = w.subquery(n.RangeSubselect.Subquery, visible), n.RangeSubselect.Alias
	case *pg.Node_RangeFunction:
		w.node(node, l)
		l.items = append(l.items, w.functionItem(n.RangeFunction, l))
		return
	case *pg.Node_RangeTableFunc:
		w.node(node, l)
		alias = n.RangeTableFunc.Alias
	default:
		w.node(node, l)
		alias = node.GetJsonTable().GetAlias()
	}
	l.items = append(l.items, it.as(alias))
}

// as applies an alias. Renamed columns are no longer known.
func (it *item) as(alias *pg.Alias) *item {
	if alias != nil {
		it.alias = alias.Aliasname
	}
	if len(alias.GetColnames()) > 0 {
		it.textual, it.relation = nil, nil
	}
	return it
}

func (w *walker) functionItem(f *pg.RangeFunction, l *level) *item {
	w.computes = true
	first := f.Functions[0].GetList().GetItems()[0]
	_, name := splitName(first.GetFuncCall().GetFuncname())
	it := (&item{alias: name}).as(f.Alias)
	if name == "generate_series" {
		column := it.alias
		if renamed := f.Alias.GetColnames(); len(renamed) > 0 {
			_, column = splitName(renamed[:1])
		}
		it.textual = map[string]bool{column: w.mayBeText(first, l)}
	}
	return it
}

func (w *walker) rangeVar(name *pg.RangeVar, l *level) {
	if columns, ok := l.cte(name); ok {
		l.items = append(l.items, (&item{alias: name.Relname, textual: columns}).as(name.Alias))
		return
	}
	relations := w.relationsNamed(name)
	it := w.relationItem(name, relations)
	l.items = append(l.items, it)
	for _, r := range relations {
		if it.relation == nil || w.inBody {
			w.readAll(r)
		} else if w.readRelation(r) {
			w.narrowing.scans = append(w.narrowing.scans, it)
		}
	}
}

func (w *walker) relationItem(name *pg.RangeVar, relations []*catalog.Relation) *item {
	it := &item{alias: name.Relname}
	if len(relations) == 1 {
		it.relation, it.textual = relations[0], map[string]bool{}
		for _, c := range it.relation.Columns {
			it.textual[c.Name] = w.holds(c.Type, stringCategory)
		}
	}
	return it.as(name.Alias)
}

func (w *walker) join(j *pg.JoinExpr, l *level) {
	start := len(l.items)
	w.fromItem(j.Larg, l)
	middle := len(l.items)
	w.fromItem(j.Rarg, l)
	both := slices.Clone(l.items[start:])
	left, right := both[:middle-start], both[middle-start:]

	// The condition limits only the side whose unmatched rows are dropped.
	var limited, nullable []*item
	switch j.Jointype {
	case pg.JoinType_JOIN_INNER:
		limited = both
	case pg.JoinType_JOIN_LEFT:
		limited, nullable = right, right
	case pg.JoinType_JOIN_RIGHT:
		limited, nullable = left, left
	default:
		nullable = both
	}
	for _, it := range nullable {
		it.nullable = true
	}
	for _, n := range j.UsingClause {
		name := n.GetString_().GetSval()
		w.narrowing.deciding[name] = true
		a, okLeft := (&level{items: left, merges: l.merges, skewed: l.skewed}).unqualified(name)
		b, okRight := (&level{items: right, merges: l.merges, skewed: l.skewed}).unqualified(name)
		if okLeft && okRight {
			w.equate(a, b, limited)
		}
		l.skewed = l.skewed || !okLeft || !okRight || keyTypeOf(a).class != keyTypeOf(b).class
	}
	if j.IsNatural || len(j.UsingClause) > 0 {
		l.merges = true
		l.skewed = l.skewed || j.IsNatural || j.Jointype != pg.JoinType_JOIN_INNER && j.Jointype != pg.JoinType_JOIN_LEFT
		w.narrowing.allDecide = w.narrowing.allDecide || j.IsNatural
	}
	w.pin(j.Quals, l.with(both), limited)
	w.node(j.Quals, l.with(both))

	if j.Alias != nil {
		l.items = append(l.items[:start], (&item{}).as(j.Alias))
	} else if j.JoinUsingAlias != nil {
		l.items = append(l.items, (&item{}).as(j.JoinUsingAlias))
	}
}
