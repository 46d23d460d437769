package analysis

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// narrowing gathers what the statement's own text proves about the rows that matter.
//
// A pin on an item means: if the item lost all its rows with other values, the statement would do the same.
type narrowing struct {
	// scans are the tables in FROM clauses. unpinned are those read in any other way.
	scans    []*item
	unpinned []*catalog.Relation
	// carries are equalities along which a pin passes.
	carries []carry

	// top is the statement, if it is a query, and topLevel its FROM clause.
	top      *pg.SelectStmt
	topLevel *level
	// folds is set if it has an aggregate or a window function anywhere.
	folds bool
	// outputs are the references that only copy a column into the result.
	outputs map[*pg.ColumnRef]bool
	// deciding has the name in every other reference. With allDecide, any column may matter.
	deciding  map[string]bool
	allDecide bool

	// uses counts each parameter's occurrences, and keyUses those that are compared with or stored in a key.
	uses    map[int32]int
	keyUses map[keyUse]int
	values  []*values
}

type carry struct{ from, to column }

type keyUse struct {
	param int32
	class slot.Class
}

func newNarrowing() narrowing {
	return narrowing{outputs: map[*pg.ColumnRef]bool{}, deciding: map[string]bool{}, uses: map[int32]int{}, keyUses: map[keyUse]int{}}
}

func (n *narrowing) noteOutputs(s *pg.SelectStmt) {
	for _, target := range s.TargetList {
		value := target.GetResTarget().GetVal()
		for value.GetTypeCast() != nil {
			value = value.GetTypeCast().Arg
		}
		if ref := value.GetColumnRef(); ref != nil {
			n.outputs[ref] = true
		}
	}
}

// mention notes a column reference. One that is not known may be to a whole row.
func (n *narrowing) mention(ref *pg.ColumnRef, known bool) {
	if !n.outputs[ref] {
		_, name := splitName(ref.Fields)
		n.deciding[name] = true
		n.allDecide = n.allDecide || !known
	}
}

func (w *walker) countParam(p *pg.ParamRef) {
	if !w.inBody {
		for _, number := range w.tree.Params(p) {
			w.narrowing.uses[number]++
		}
	}
}

// pin takes in a condition that rows of the limited items must meet.
func (w *walker) pin(condition *pg.Node, l *level, limited []*item) {
	if w.inBody {
		return
	}
	if and := condition.GetBoolExpr(); and.GetBoolop() == pg.BoolExprType_AND_EXPR {
		for _, term := range and.Args {
			w.pin(term, l, limited)
		}
		return
	}
	e := condition.GetAExpr()
	if schema, operator := splitName(e.GetName()); operator != "=" || schema != "" && schema != systemSchema {
		return
	}
	left, leftIsColumn := l.column(e.Lexpr.GetColumnRef())
	right, rightIsColumn := l.column(e.Rexpr.GetColumnRef())
	switch plain := e.Kind == pg.A_Expr_Kind_AEXPR_OP; {
	case plain && leftIsColumn && rightIsColumn:
		w.equate(left, right, limited)
	case plain && leftIsColumn:
		w.pinTo(left, w.valuesOf(keyTypeOf(left), e.Rexpr), limited)
	case plain && rightIsColumn:
		w.pinTo(right, w.valuesOf(keyTypeOf(right), e.Lexpr), limited)
	case e.Kind == pg.A_Expr_Kind_AEXPR_IN && leftIsColumn && e.Rexpr.GetList() != nil:
		w.pinTo(left, w.valuesOf(keyTypeOf(left), e.Rexpr.GetList().Items...), limited)
	case e.Kind == pg.A_Expr_Kind_AEXPR_OP_ANY && leftIsColumn:
		w.pinTo(left, w.elementsOf(keyTypeOf(left), e.Rexpr), limited)
	}
}

func (w *walker) pinTo(c column, v *values, limited []*item) {
	if v != nil && slices.Contains(limited, c.item) && w.plainEquality(v.class) {
		c.setPin(v)
	}
}

func (c column) setPin(v *values) bool {
	if c.item.pins[c.name] != nil {
		return false
	}
	if c.item.pins == nil {
		c.item.pins = map[string]*values{}
	}
	c.item.pins[c.name] = v
	return true
}

func (w *walker) equate(a, b column, limited []*item) {
	class := keyTypeOf(a).class
	if w.inBody || class == 0 || class != keyTypeOf(b).class || !w.plainEquality(class) {
		return
	}
	for _, c := range []carry{{a, b}, {b, a}} {
		if slices.Contains(limited, c.to.item) {
			w.narrowing.carries = append(w.narrowing.carries, c)
		}
	}
}

// plainEquality reports whether = between values of a class is certain to be the built-in one.
func (w *walker) plainEquality(class slot.Class) bool {
	return !slices.ContainsFunc(w.globals.Operators, func(o catalog.Operator) bool {
		return o.Name == "=" && catalog.ClassOf(o.Left) == class && catalog.ClassOf(o.Right) == class
	})
}

// settle carries pins as far as they go, and finds the parameters whose type the keys alone decide.
func (n *narrowing) settle() {
	next := map[column][]column{}
	var pinned []column
	for _, c := range n.carries {
		next[c.from] = append(next[c.from], c.to)
		if c.from.item.pins[c.from.name] != nil {
			pinned = append(pinned, c.from)
		}
	}
	for ; len(pinned) > 0; pinned = pinned[1:] {
		from := pinned[0]
		for _, to := range next[from] {
			if to.setPin(from.item.pins[from.name]) {
				pinned = append(pinned, to)
			}
		}
	}
	for _, v := range n.values {
		for i := range v.operands {
			o := &v.operands[i]
			o.usedElsewhere = o.param && slices.ContainsFunc(o.refs, func(p int32) bool { return n.uses[p] != n.keyUses[keyUse{p, v.class}] })
		}
	}
}
