package query

import (
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// operand is an argument of a utility statement: a word of the shape, or a literal of the text.
type operand struct {
	// word is the whole argument, or the sign of the literal.
	word      string
	isLiteral bool
	literal   int32
}

func (o operand) in(t *Text) string {
	if o.isLiteral {
		return o.word + string(t.Literal(int(o.literal)).Value)
	}
	return o.word
}

// switchForm is a Switch whose value is still to be taken from a text.
type switchForm struct {
	Switch
	args []operand
}

// Switches returns every SET and RESET of t, which has the shape s, in order.
// Special forms go by the name of their setting: role, session_authorization, timezone and so on.
func (s *Shape) Switches(t *Text) []Switch {
	var switches []Switch
	for _, form := range s.switches {
		values := make([]string, len(form.args))
		for i, arg := range form.args {
			values[i] = arg.in(t)
		}
		form.Value = strings.Join(values, ", ")
		switches = append(switches, form.Switch)
	}
	return switches
}

func (s *Shape) noteSet(tree *Tree, n *pg.VariableSetStmt) {
	if n.Kind == pg.VariableSetKind_VAR_SET_MULTI {
		s.noteSetModes(n)
		return
	}
	form := switchForm{Switch: Switch{Name: strings.ToLower(n.Name), Local: n.IsLocal}}
	switch n.Kind {
	case pg.VariableSetKind_VAR_SET_CURRENT:
		return
	case pg.VariableSetKind_VAR_SET_VALUE:
		for _, arg := range n.Args {
			form.args = append(form.args, setArgument(tree, arg))
		}
	default:
		form.Reset = true
	}
	// The level may be in a literal, so any level counts.
	s.Isolated = s.Isolated || form.Name == "transaction_isolation"
	s.switches = append(s.switches, form)
}

// noteSetModes handles SET TRANSACTION and SET SESSION CHARACTERISTICS.
func (s *Shape) noteSetModes(n *pg.VariableSetStmt) {
	isolated, _ := transactionModes(n.Args)
	s.Isolated = s.Isolated || isolated || n.Name == "TRANSACTION SNAPSHOT"
	for _, arg := range n.Args {
		mode := arg.GetDefElem()
		if mode == nil {
			continue
		}
		form := switchForm{
			Switch: Switch{Name: mode.Defname, Local: n.IsLocal || n.Name == "TRANSACTION"},
			args:   []operand{{word: keywordValue(mode.Arg.GetAConst())}},
		}
		if n.Name != "TRANSACTION" {
			form.Name = "default_" + form.Name
		}
		s.switches = append(s.switches, form)
	}
}

func setArgument(tree *Tree, arg *pg.Node) operand {
	if cast := arg.GetTypeCast(); cast != nil { // SET TIME ZONE INTERVAL '...'
		arg = cast.Arg
	}
	c := arg.GetAConst()
	if c == nil {
		return operand{}
	}
	indexes, negated := tree.Literals(c)
	switch {
	case indexes == nil:
		return operand{word: keywordValue(c)}
	case negated:
		return operand{word: "-", isLiteral: true, literal: indexes[0]}
	}
	return operand{isLiteral: true, literal: indexes[0]}
}

func keywordValue(c *pg.A_Const) string {
	if n := c.GetIval(); n != nil {
		return strconv.Itoa(int(n.Ival))
	}
	return c.GetSval().GetSval()
}

// Databases returns the databases that t, which has the shape s, needs to itself.
func (s *Shape) Databases(t *Text) []string {
	var names []string
	for _, database := range s.databases {
		names = append(names, database.in(t))
	}
	return names
}

// releasedDatabase returns the database that a statement drops, renames, copies or moves.
func releasedDatabase(tree *Tree, node *pg.Node) (operand, bool) {
	switch n := node.Node.(type) {
	case *pg.Node_DropdbStmt:
		return operand{word: n.DropdbStmt.Dbname}, true
	case *pg.Node_RenameStmt:
		return operand{word: n.RenameStmt.Subname}, n.RenameStmt.RenameType == pg.ObjectType_OBJECT_DATABASE
	case *pg.Node_AlterDatabaseStmt:
		return operand{word: n.AlterDatabaseStmt.Dbname}, findOption(n.AlterDatabaseStmt.Options, "tablespace") != nil
	case *pg.Node_CreatedbStmt:
		template := findOption(n.CreatedbStmt.Options, "template")
		name := template.GetArg().GetString_()
		if name == nil {
			return operand{word: "template1"}, true
		}
		// A name cannot be empty, so this is the placeholder of a string.
		if i, _ := tree.siteFrom(template.Location); name.Sval == "" && i < len(tree.values) {
			return operand{isLiteral: true, literal: tree.values[i].refs[0]}, true
		}
		return operand{word: name.Sval}, true
	}
	return operand{}, false
}

func findOption(options []*pg.Node, name string) *pg.DefElem {
	for _, option := range options {
		if def := option.GetDefElem(); def.GetDefname() == name {
			return def
		}
	}
	return nil
}
