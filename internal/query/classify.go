package query

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

const (
	// unknown is what code that nobody has read may do.
	unknown = Opaque | Settings | Pins | Sequences
	// anything adds what only a statement of its own would do.
	anything = unknown | Schema | Cluster
	// definition is the effect of DDL, which may also rename or drop what the path and temporary objects resolve to.
	definition = Schema | Settings
	// temporary is the effect of making a temporary object.
	temporary = Settings | Pins
)

// Classify tells what the syntax of one statement proves.
func Classify(node *pg.Node) Statement {
	switch n := node.GetNode().(type) {
	case *pg.Node_SelectStmt:
		return classifySelect(n.SelectStmt)
	case *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt:
		return Statement{Kind: Write, NeedsPlan: true, Effects: unknown}
	case *pg.Node_CopyStmt, *pg.Node_TruncateStmt, *pg.Node_DeclareCursorStmt:
		return Statement{Kind: Utility, NeedsPlan: true, Effects: unknown}
	case *pg.Node_ExplainStmt:
		return classifyExplain(n.ExplainStmt)
	case *pg.Node_TransactionStmt:
		return classifyTransaction(n.TransactionStmt)
	case *pg.Node_VariableSetStmt:
		return Statement{Kind: Set, Effects: Settings}
	case *pg.Node_VariableShowStmt:
		return Statement{Kind: Show}
	case *pg.Node_DiscardStmt:
		if n.DiscardStmt.Target == pg.DiscardMode_DISCARD_ALL {
			return Statement{Kind: DiscardAll, Effects: Settings}
		}
	}
	effects := utilityEffects(node)
	if effects == temporary && node.GetLoadStmt() == nil {
		// It changes nothing for others, unless an event trigger does.
		return Statement{Kind: Utility, NeedsPlan: true, Effects: effects | Opaque}
	}
	return Statement{Kind: Utility, Effects: effects}
}

func classifySelect(n *pg.SelectStmt) Statement {
	if onlyReleasesLocks(n) {
		return Statement{Kind: Utility}
	}
	first := n
	for first.Larg != nil {
		first = first.Larg
	}
	if into := first.IntoClause; into != nil {
		return Statement{Kind: Utility, Effects: unknown | creation(into.Rel)}
	}
	return Statement{Kind: Select, NeedsPlan: true, Effects: unknown}
}

// onlyReleasesLocks recognises the SELECT pg_advisory_unlock_all() of a pool's reset.
func onlyReleasesLocks(n *pg.SelectStmt) bool {
	if len(n.TargetList) != 1 {
		return false
	}
	target := n.TargetList[0].GetResTarget()
	call := target.GetVal().GetFuncCall()
	name := call.GetFuncname()
	if len(name) == 2 && name[0].GetString_().GetSval() == "pg_catalog" {
		name = name[1:]
	}
	if len(name) != 1 || name[0].GetString_().GetSval() != "pg_advisory_unlock_all" {
		return false
	}
	return proto.Equal(call, &pg.FuncCall{Funcname: call.Funcname, Funcformat: call.Funcformat, Location: call.Location}) &&
		proto.Equal(n, &pg.SelectStmt{TargetList: n.TargetList, LimitOption: n.LimitOption, Op: n.Op})
}

func classifyExplain(n *pg.ExplainStmt) Statement {
	// The option's value may be a literal, so ANALYZE false counts too.
	// The arguments of EXECUTE are evaluated either way.
	if findOption(n.Options, "analyze") == nil && len(n.Query.GetExecuteStmt().GetParams()) == 0 {
		return Statement{Kind: Utility}
	}
	inner := Classify(n.Query)
	inner.Kind = Utility
	return inner
}

func classifyTransaction(n *pg.TransactionStmt) Statement {
	switch kind := n.Kind; {
	case kind == pg.TransactionStmtKind_TRANS_STMT_BEGIN, kind == pg.TransactionStmtKind_TRANS_STMT_START:
		return Statement{Kind: Begin}
	case kind == pg.TransactionStmtKind_TRANS_STMT_COMMIT && !n.Chain:
		return Statement{Kind: Commit}
	case kind == pg.TransactionStmtKind_TRANS_STMT_ROLLBACK && !n.Chain:
		return Statement{Kind: Rollback}
	case kind == pg.TransactionStmtKind_TRANS_STMT_COMMIT_PREPARED:
		return Statement{Kind: Utility, Effects: Cluster | Schema | Opaque}
	}
	return Statement{Kind: Utility}
}

func utilityEffects(node *pg.Node) Effects {
	switch n := node.GetNode().(type) {
	case *pg.Node_VacuumStmt, *pg.Node_CheckPointStmt, *pg.Node_ReindexStmt, *pg.Node_NotifyStmt, *pg.Node_UnlistenStmt,
		*pg.Node_LockStmt, *pg.Node_FetchStmt, *pg.Node_ClosePortalStmt, *pg.Node_DeallocateStmt, *pg.Node_ConstraintsSetStmt:
		return 0
	case *pg.Node_ListenStmt, *pg.Node_PrepareStmt:
		return Pins
	case *pg.Node_DiscardStmt:
		if n.DiscardStmt.Target == pg.DiscardMode_DISCARD_TEMP {
			return Settings
		}
		return 0
	case *pg.Node_ExecuteStmt, *pg.Node_CallStmt:
		return unknown
	case *pg.Node_LoadStmt:
		return Settings | Pins
	case *pg.Node_DoStmt, *pg.Node_CreateExtensionStmt, *pg.Node_AlterExtensionStmt:
		return anything
	case *pg.Node_CreateRoleStmt, *pg.Node_AlterRoleStmt, *pg.Node_AlterRoleSetStmt, *pg.Node_DropRoleStmt,
		*pg.Node_GrantRoleStmt, *pg.Node_ReassignOwnedStmt, *pg.Node_DropOwnedStmt,
		*pg.Node_CreatedbStmt, *pg.Node_DropdbStmt, *pg.Node_AlterDatabaseStmt, *pg.Node_AlterDatabaseSetStmt,
		*pg.Node_AlterDatabaseRefreshCollStmt, *pg.Node_AlterSystemStmt:
		return Cluster | definition
	case *pg.Node_GrantStmt:
		return definition | sharedObject(n.GrantStmt.Objtype)
	case *pg.Node_RenameStmt:
		return definition | sharedObject(n.RenameStmt.RenameType)
	case *pg.Node_AlterOwnerStmt:
		return definition | sharedObject(n.AlterOwnerStmt.ObjectType)
	}
	return creationEffects(node)
}

func sharedObject(kind pg.ObjectType) Effects {
	switch kind {
	case pg.ObjectType_OBJECT_ROLE, pg.ObjectType_OBJECT_DATABASE, pg.ObjectType_OBJECT_TABLESPACE, pg.ObjectType_OBJECT_PARAMETER_ACL:
		return Cluster
	}
	return 0
}

// creationEffects covers the remaining DDL, some of which makes temporary objects or runs a query.
func creationEffects(node *pg.Node) Effects {
	switch n := node.GetNode().(type) {
	case *pg.Node_CreateStmt:
		// The rows of a child show in its parent.
		if len(n.CreateStmt.InhRelations) > 0 {
			return creation(n.CreateStmt.Relation) | Schema
		}
		return creation(n.CreateStmt.Relation)
	case *pg.Node_CreateTableAsStmt:
		return creation(n.CreateTableAsStmt.Into.GetRel()) | unknown
	case *pg.Node_CreateSeqStmt:
		return creation(n.CreateSeqStmt.Sequence)
	case *pg.Node_ViewStmt:
		// A view of a temporary table is temporary without saying so, but that table has pinned the session.
		return creation(n.ViewStmt.View)
	case *pg.Node_CompositeTypeStmt:
		return creation(n.CompositeTypeStmt.Typevar)
	case *pg.Node_CreateFunctionStmt:
		return definition | inTempSchema(n.CreateFunctionStmt.Funcname)
	case *pg.Node_CreateEnumStmt:
		return definition | inTempSchema(n.CreateEnumStmt.TypeName)
	case *pg.Node_CreateRangeStmt:
		return definition | inTempSchema(n.CreateRangeStmt.TypeName)
	case *pg.Node_CreateDomainStmt:
		return definition | inTempSchema(n.CreateDomainStmt.Domainname)
	case *pg.Node_DefineStmt:
		return definition | inTempSchema(n.DefineStmt.Defnames)
	}
	return definition
}

func creation(relation *pg.RangeVar) Effects {
	if relation.GetRelpersistence() == "t" || relation.GetSchemaname() == "pg_temp" {
		return temporary
	}
	return definition
}

func inTempSchema(name []*pg.Node) Effects {
	if slices.ContainsFunc(name, func(part *pg.Node) bool { return part.GetString_().GetSval() == "pg_temp" }) {
		return temporary
	}
	return 0
}
