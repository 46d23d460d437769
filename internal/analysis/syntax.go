package analysis

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// inertSyntax does nothing beyond what its children do. Anything that is neither here nor in visit is refused.
var inertSyntax = strings.Fields(`Node List String Integer Float Boolean BitString A_Const A_Star A_Indices A_ArrayExpr
	Alias BoolExpr BooleanTest CaseExpr CaseWhen CoalesceExpr CollateClause ColumnDef GroupingFunc GroupingSet IndexElem
	InferClause MinMaxExpr MultiAssignRef NamedArgExpr NullTest ResTarget RowExpr SetToDefault WindowDef XmlExpr
	XmlSerialize CurrentOfExpr MergeWhenClause MergeSupportFunc CTESearchClause CTECycleClause RangeFunction
	RangeTableFuncCol JsonFormat JsonReturning JsonValueExpr JsonKeyValue JsonObjectConstructor JsonArrayConstructor
	JsonArrayQueryConstructor JsonObjectAgg JsonArrayAgg JsonIsPredicate JsonParseExpr JsonScalarExpr JsonSerializeExpr
	JsonOutput JsonArgument JsonBehavior JsonTablePathSpec JsonTableColumn`)

var systemColumns = []string{"ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"}

func (w *walker) node(n *pg.Node, l *level) {
	if n != nil {
		w.children(n, l)
	}
}

// children visits every message in m's fields but those named, in a fixed order.
func (w *walker) children(m proto.Message, l *level, except ...protoreflect.Name) {
	r := m.ProtoReflect()
	if _, ok := m.(*pg.Node); ok {
		if field := r.WhichOneof(r.Descriptor().Oneofs().Get(0)); field != nil {
			w.visit(r.Get(field).Message().Interface(), l)
		}
		return
	}
	fields := r.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Message() == nil || !r.Has(field) || slices.Contains(except, field.Name()):
		case field.IsList():
			list := r.Get(field).List()
			for j := range list.Len() {
				w.visit(list.Get(j).Message().Interface(), l)
			}
		default:
			w.visit(r.Get(field).Message().Interface(), l)
		}
	}
}

func (w *walker) visit(m proto.Message, l *level) {
	switch n := m.(type) {
	case *pg.SelectStmt:
		w.selectStatement(n, l)
	case *pg.InsertStmt:
		w.insert(n, l)
	case *pg.UpdateStmt:
		w.update(n, l)
	case *pg.DeleteStmt:
		w.delete(n, l)
	case *pg.MergeStmt:
		w.merge(n, l)
	case *pg.ColumnRef:
		w.columnRef(n, l)
	case *pg.TypeCast:
		w.node(n.Arg, l)
		w.cast(w.typeName(n.TypeName), n.Arg, l)
	case *pg.TypeName:
		w.typeName(n)
	case *pg.LockingClause:
		w.refuse(ReasonLocking, "")
	default:
		w.inspect(m, l)
		w.children(m, l)
	}
}

// inspect takes in what a node does by itself.
func (w *walker) inspect(m proto.Message, l *level) {
	switch n := m.(type) {
	case *pg.FuncCall:
		w.funcCall(n, l)
	case *pg.ParamRef:
		w.countParam(n)
	case *pg.A_Expr:
		if _, name := splitName(n.Name); strings.Contains(name, "BETWEEN") {
			w.useOperator("<", "<=", ">", ">=")
		} else {
			w.useOperator(name)
		}
	case *pg.SubLink:
		_, name := splitName(n.OperName)
		w.useOperator(name)
	case *pg.SortBy:
		_, name := splitName(n.UseOp)
		w.useOperator(name)
	case *pg.A_Indirection:
		for _, step := range n.Indirection {
			if field := step.GetString_(); field != nil {
				w.field(field.Sval)
			}
		}
	case *pg.SQLValueFunction:
		if n.Op < pg.SQLValueFunctionOp_SVFOP_CURRENT_ROLE {
			w.plan.dated = true
			w.useClock(strings.TrimSuffix(strings.TrimPrefix(n.Op.String(), "SVFOP_"), "_N"))
		}
	case *pg.JsonAggConstructor:
		w.narrowing.folds = true
	case *pg.JsonFuncExpr, *pg.JsonTable, *pg.RangeTableFunc:
		if !w.vouched {
			w.parser = "a conversion from JSON or XML"
		}
	default:
		if name := string(m.ProtoReflect().Descriptor().Name()); !slices.Contains(inertSyntax, name) {
			w.giveUp(ReasonSyntax, name)
		}
	}
}

func (w *walker) columnRef(ref *pg.ColumnRef, l *level) {
	qualifier, name := splitName(ref.Fields)
	_, known := l.column(ref)
	if !w.inBody {
		w.narrowing.mention(ref, known)
	}
	switch {
	case qualifier == "" && slices.Contains(systemColumns, name):
		w.refuse(ReasonSystemColumn, name)
	case qualifier != "" && name != "" && !known:
		w.field(name)
	}
}

// field takes in a name after a dot that is not known to be an ordinary column.
func (w *walker) field(name string) {
	if slices.Contains(systemColumns, name) {
		w.refuse(ReasonSystemColumn, name)
	}
	w.attributeCall(name)
}
