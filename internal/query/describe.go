package query

import (
	"strings"
	"weak"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// newShape works out everything that a Text's Shape bytes tell.
func newShape(text []byte) *Shape {
	var tree *Tree
	tokens, err := boundedTokens(text)
	if err == nil {
		tree, err = parseTokens(tokens)
	}
	general := generalize(tokens)
	s := &Shape{Fingerprint: fingerprint(general)}
	if err != nil {
		s.Display = display(safePrefix(general), true)
		s.Kind, s.Effects = Unparsed, anything
		s.Controls, s.Isolated, s.MayCopyIn = true, true, true
		return s
	}

	s.Display, s.tree = display(general, false), weak.Make(tree)
	s.Statements = make([]Statement, len(tree.Stmts))
	for i, raw := range tree.Stmts {
		statement := Classify(raw.Stmt)
		s.Statements[i] = statement
		s.Kind = statement.Kind
		s.Effects |= statement.Effects
		s.NeedsPlan = s.NeedsPlan || statement.NeedsPlan
		s.note(tree, raw.Stmt)
	}
	if len(tree.Stmts) > 0 {
		s.ProbeSafe = takesSnapshot(tree.Stmts[0].Stmt)
	}
	if len(tree.Stmts) > 1 {
		s.Kind, s.BeginTag, s.Deferrable = Multi, "", false
	}
	if s.NeedsPlan && mentionsSessionViews(general) {
		s.Effects |= Introspects
	}
	return s
}

// note records what the protocol must know of one statement.
func (s *Shape) note(tree *Tree, node *pg.Node) {
	switch n := node.Node.(type) {
	case *pg.Node_TransactionStmt:
		s.noteTransaction(n.TransactionStmt)
	case *pg.Node_VariableSetStmt:
		s.noteSet(tree, n.VariableSetStmt)
	case *pg.Node_CallStmt, *pg.Node_DoStmt:
		s.Controls = true
	case *pg.Node_CopyStmt:
		s.MayCopyIn = s.MayCopyIn || n.CopyStmt.IsFrom
	case *pg.Node_PrepareStmt:
		s.Prepared = append(s.Prepared, n.PrepareStmt.Name)
	case *pg.Node_ExecuteStmt:
		s.Prepared = append(s.Prepared, n.ExecuteStmt.Name)
	case *pg.Node_ExplainStmt:
		s.note(tree, n.ExplainStmt.Query)
	case *pg.Node_CreateTableAsStmt:
		s.note(tree, n.CreateTableAsStmt.Query)
	case *pg.Node_DeallocateStmt:
		if name := n.DeallocateStmt.Name; name == "" {
			s.ForgetsAll = true
		} else {
			s.Prepared, s.Forgets = append(s.Prepared, name), append(s.Forgets, name)
		}
	case *pg.Node_DiscardStmt:
		s.ForgetsAll = s.ForgetsAll || n.DiscardStmt.Target == pg.DiscardMode_DISCARD_ALL
	default:
		if database, ok := releasedDatabase(tree, node); ok {
			s.databases = append(s.databases, database)
			s.Effects |= ReleasesDatabase
		}
	}
}

func (s *Shape) noteTransaction(n *pg.TransactionStmt) {
	s.Controls = true
	switch n.Kind {
	case pg.TransactionStmtKind_TRANS_STMT_BEGIN:
		s.BeginTag = "BEGIN"
	case pg.TransactionStmtKind_TRANS_STMT_START:
		s.BeginTag = "START TRANSACTION"
	default:
		return
	}
	isolated, readWrite := transactionModes(n.Options)
	s.Isolated = s.Isolated || isolated
	// A standby refuses READ WRITE and SERIALIZABLE.
	s.Deferrable = !isolated && !readWrite
}

func transactionModes(options []*pg.Node) (isolated, readWrite bool) {
	for _, option := range options {
		mode := option.GetDefElem()
		switch value := mode.GetArg().GetAConst(); mode.GetDefname() {
		case "transaction_isolation":
			isolated = isolated || !strings.HasPrefix(value.GetSval().GetSval(), "read ")
		case "transaction_read_only":
			readWrite = readWrite || value.GetIval().GetIval() == 0
		}
	}
	return isolated, readWrite
}

// takesSnapshot reports whether a statement is sure to take the transaction's snapshot, and may run in a block.
func takesSnapshot(node *pg.Node) bool {
	switch node.Node.(type) {
	case *pg.Node_SelectStmt, *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt,
		*pg.Node_CopyStmt, *pg.Node_TruncateStmt, *pg.Node_ExplainStmt, *pg.Node_DeclareCursorStmt:
		return true
	}
	return false
}

func mentionsSessionViews(tokens []token) bool {
	for _, t := range tokens {
		if t.text = strings.Trim(t.text, `"`); t.is("pg_prepared_statements", "pg_cursors") {
			return true
		}
	}
	return false
}
