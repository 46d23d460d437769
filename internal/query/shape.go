// Package query splits a statement into its shape and its literals, and tells
// what the shape's syntax alone proves. It never consults the catalog.
package query

import "weak"

// Kind says what sort of statement a text holds.
type Kind uint8

// The kinds of statement.
const (
	Empty      Kind = iota // only comments and semicolons
	Select                 // SELECT, VALUES or TABLE; its WITH may still write
	Write                  // INSERT, UPDATE, DELETE or MERGE
	Begin                  // BEGIN or START TRANSACTION
	Commit                 // with no chain
	Rollback               // with no chain and no savepoint
	Set                    // SET or RESET
	Show                   // SHOW
	DiscardAll             // DISCARD ALL
	Utility                // any other single statement
	Multi                  // several statements
	Unparsed               // wrong, too new or too large for the parser
)

// Effects is the set of things that running a statement may change.
type Effects uint16

// The effects.
const (
	// Rows changes rows of known tables.
	Rows Effects = 1 << iota
	// Opaque may do anything: change any row, the schema or the session.
	Opaque
	// Schema changes definitions or rights in this database.
	Schema
	// Cluster may change any answer in any database.
	Cluster
	// Settings may change the role, the path, settings or temporary objects.
	Settings
	// Pins may leave state that cannot follow a pooled client.
	Pins
	// Sequences may call nextval, or read currval or lastval.
	Sequences
	// Introspects reads pg_prepared_statements or pg_cursors.
	Introspects
	// ReleasesDatabase fails while anyone else is connected to Shape.Databases.
	ReleasesDatabase
)

// Shape is what all statements that differ only in their literals have in common. It is immutable.
type Shape struct {
	// Fingerprint is the same for literals and parameters, lists of any length and any keyword case.
	Fingerprint uint64
	// Display is the text without any literal, cut short for logs.
	Display string
	Kind    Kind
	// Controls is set if a statement begins, ends or rolls back part of a transaction, or may.
	Controls bool
	// NeedsPlan is set if the effects depend on the catalog.
	NeedsPlan bool
	// ProbeSafe is set if the first statement takes a snapshot, so that another query may run just before it.
	ProbeSafe bool
	// Isolated is set if a statement asks for REPEATABLE READ or SERIALIZABLE.
	Isolated bool
	// Deferrable is set for a Begin that cannot fail.
	Deferrable bool
	// BeginTag is the command tag of a Begin.
	BeginTag string
	// MayCopyIn is set if the server may answer with CopyInResponse.
	MayCopyIn bool
	// Prepared has the names that PREPARE, EXECUTE and DEALLOCATE mention.
	Prepared []string
	// Forgets has the names that DEALLOCATE drops.
	Forgets []string
	// ForgetsAll is set for DEALLOCATE ALL and DISCARD ALL.
	ForgetsAll bool
	// Effects is what syntax alone tells. If NeedsPlan, it is what to assume without a plan.
	Effects Effects
	// Statements has one element for each statement of the parse tree.
	Statements []Statement

	databases []operand
	switches  []switchForm
	// tree spares the analysis that follows a first lookup a second parse, and costs the memo nothing.
	tree weak.Pointer[Tree]
}

// Statement is what syntax tells of a single statement. Its fields mean the same as a Shape's.
type Statement struct {
	Kind      Kind
	NeedsPlan bool
	Effects   Effects
}

// Switch is one SET or RESET statement.
type Switch struct {
	// Name is in lower case, and empty for RESET ALL.
	Name string
	// Value has the arguments, joined by a comma and a space.
	Value string
	// Reset is also set by SET ... TO DEFAULT.
	Reset, Local bool
}
