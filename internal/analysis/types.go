package analysis

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
)

const (
	dateCategory   = "D"
	stringCategory = "S"
	pseudoCategory = "P"

	textToDate = "a cast from text, which may say 'now'"
)

// catalogTypes, and arrays of them, are read and written by looking up names: regclass and its kin, and aclitem.
// regconfig and regdictionary are not among them, since the catalog watches every one.
var catalogTypes = map[catalog.OID]bool{
	24: true, 1008: true, 2202: true, 2203: true, 2204: true, 2205: true, 2206: true, 2207: true, 2208: true,
	2209: true, 2210: true, 2211: true, 4089: true, 4090: true, 4096: true, 4097: true, 4191: true, 4192: true,
	pgtype.ACLItemOID: true, pgtype.ACLItemArrayOID: true,
}

// typeUse stands in for type inference: an operator or a cast that a user made
// is taken to run if its types occur anywhere in the statement.
type typeUse struct {
	present map[catalog.OID]bool
	// operators and castTargets say, for each that is used, whether that is within a policy.
	operators   map[string]bool
	castTargets map[catalog.OID]bool
}

func newTypeUse() typeUse {
	return typeUse{
		present: map[catalog.OID]bool{},
		// Sorting, grouping, USING and CASE compare without naming an operator.
		operators:   map[string]bool{"=": false, "<": false},
		castTargets: map[catalog.OID]bool{},
	}
}

func (w *walker) typeOf(oid catalog.OID) *catalog.Type {
	if t := load(w, func() (*catalog.Type, error) { return w.catalog.Type(w.ctx, oid) }); t != nil {
		return t
	}
	w.giveUp(ReasonUnknownName, "a dropped type")
	return &catalog.Type{}
}

func (w *walker) useColumns(r *catalog.Relation) {
	for _, column := range r.Columns {
		w.useType(column.Type)
	}
	w.markPresent(r.RowType)
}

// useType notes that values of a type occur.
func (w *walker) useType(oid catalog.OID) {
	if !w.firstVisit("type", oid) {
		return
	}
	t := w.typeOf(oid)
	w.markPresent(oid)
	w.markPresent(t.Array)
	w.plan.dated = w.plan.dated || t.Category == dateCategory
	if catalogTypes[oid] {
		w.refuse(ReasonSystemCatalog, t.Name)
	}
	for _, part := range t.Parts {
		w.useType(part)
	}
}

func (w *walker) markPresent(oid catalog.OID) {
	if !catalog.BuiltIn(oid) && !w.types.present[oid] {
		w.types.present[oid] = true
		w.plan.userTypes = append(w.plan.userTypes, oid)
	}
}

// coerce notes that values are converted to a type, which runs the checks of any domain in it.
func (w *walker) coerce(oid catalog.OID) {
	w.useType(oid)
	if catalog.BuiltIn(oid) || !w.firstVisit("coercion", oid) {
		return
	}
	t := w.typeOf(oid)
	for _, check := range t.Checks {
		w.expression(check)
	}
	for _, part := range t.Parts {
		w.coerce(part)
	}
}

// holds reports whether a type is of a category, or is made of one that is.
func (w *walker) holds(oid catalog.OID, category string) bool {
	t := w.typeOf(oid)
	return t.Category == category || slices.ContainsFunc(t.Parts, func(part catalog.OID) bool { return w.holds(part, category) })
}

// typeName takes in a type that values are converted to, and returns what it may be.
func (w *walker) typeName(n *pg.TypeName) []catalog.OID {
	schema, name := splitName(n.GetNames())
	oids := w.typesNamed(schema, name)
	if len(oids) == 0 {
		w.giveUp(ReasonUnknownName, name)
	}
	for _, oid := range oids {
		w.castTo(oid)
	}
	return oids
}

func (w *walker) castTo(oid catalog.OID) {
	w.coerce(oid)
	w.types.castTargets[oid] = w.types.castTargets[oid] || w.inPolicy
	t := w.typeOf(oid)
	for _, related := range append([]catalog.OID{t.Array}, t.Parts...) {
		w.types.castTargets[related] = w.types.castTargets[related] || w.inPolicy
	}
	if oid == pgtype.TimetzOID {
		w.useClock("timetz, which takes today's offset")
	}
}

func (w *walker) cast(targets []catalog.OID, value *pg.Node, l *level) {
	if slices.ContainsFunc(targets, func(oid catalog.OID) bool { return w.holds(oid, dateCategory) }) && w.mayBeText(value, l) {
		w.useClock(textToDate)
	}
}

func (w *walker) useOperator(names ...string) {
	for _, name := range names {
		w.types.operators[name] = w.types.operators[name] || w.inPolicy
	}
}

// applyOperatorsAndCasts calls the users' operators and casts that may apply, until those bring in no others.
func (w *walker) applyOperatorsAndCasts() {
	defer w.enter()()
	present := w.types.present
	relevant := func(a, b catalog.OID) bool {
		return present[a] || present[b] || catalog.BuiltIn(a) && catalog.BuiltIn(b)
	}
	for before := -1; before != len(w.visited); {
		before = len(w.visited)
		for _, o := range w.globals.Operators {
			if inPolicy, used := w.types.operators[o.Name]; used && relevant(o.Left, o.Right) {
				w.inPolicy = inPolicy
				w.callOID(o.Function)
			}
		}
		for _, c := range w.globals.Casts {
			inPolicy, written := w.types.castTargets[c.Target]
			if (written || !c.Explicit) && (present[c.Source] || catalog.BuiltIn(c.Source) && relevant(c.Source, c.Target)) {
				w.inPolicy = inPolicy
				w.callOID(c.Function)
			}
		}
	}
}

// mayBeText reports whether an expression may give text that is not simply one of the call's values.
// Cast to a date, such text could say "now".
func (w *walker) mayBeText(node *pg.Node, l *level) bool {
	anyOf := func(nodes ...*pg.Node) bool {
		return slices.ContainsFunc(nodes, func(n *pg.Node) bool { return w.mayBeText(n, l) })
	}
	switch n := node.GetNode().(type) {
	case nil, *pg.Node_AConst, *pg.Node_SqlvalueFunction:
		return false
	case *pg.Node_ParamRef:
		return w.inBody
	case *pg.Node_ColumnRef:
		c, ok := l.column(n.ColumnRef)
		return !ok || c.item.textual[c.name]
	case *pg.Node_TypeCast:
		isText := func(oid catalog.OID) bool { return w.holds(oid, stringCategory) }
		return slices.ContainsFunc(w.typesNamed(splitName(n.TypeCast.TypeName.GetNames())), isText)
	case *pg.Node_AExpr:
		_, operator := splitName(n.AExpr.Name)
		return operator != "+" && operator != "-"
	case *pg.Node_CoalesceExpr:
		return anyOf(n.CoalesceExpr.Args...)
	case *pg.Node_MinMaxExpr:
		return anyOf(n.MinMaxExpr.Args...)
	case *pg.Node_AArrayExpr:
		return anyOf(n.AArrayExpr.Elements...)
	case *pg.Node_CaseExpr:
		return anyOf(n.CaseExpr.Args...) || anyOf(n.CaseExpr.Defresult)
	case *pg.Node_CaseWhen:
		return anyOf(n.CaseWhen.Result)
	case *pg.Node_FuncCall:
		return slices.ContainsFunc(w.candidates(n.FuncCall), func(f *catalog.Function) bool {
			if (catalog.BuiltIn(f.OID) || f.Kind == "a") && slices.Contains(selectors, f.Name) {
				return anyOf(n.FuncCall.Args...)
			}
			return w.typeOf(f.Result).Category == pseudoCategory || w.holds(f.Result, stringCategory)
		})
	}
	return true
}
