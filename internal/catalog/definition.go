package catalog

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgmemo/pgmemo/internal/slot"
)

// OID identifies a row of a system catalog.
type OID = uint32

// BuiltIn reports whether an object was made by initdb.
func BuiltIn(oid OID) bool { return oid < 16384 }

// Globals are the definitions that can bear on a statement that does not name them.
type Globals struct {
	Schemas map[string]OID
	// RoleSchemas are those that "$user" can stand for.
	RoleSchemas []string
	// Operators and Casts leave out the built-in ones.
	Operators []Operator
	Casts     []Cast
	// EventTriggers is set if any DDL may run a trigger.
	EventTriggers bool
}

// Operator is a row of pg_operator.
type Operator struct {
	Name                          string
	Schema, Left, Right, Function OID
}

// Cast is a cast that calls a function.
type Cast struct {
	Source, Target, Function OID
	// Explicit is set if it applies only where it is written out.
	Explicit bool
}

// Meaning is what a name stands for in one schema. Zero is nothing.
type Meaning struct{ Relation, Type OID }

// Type is a data type.
type Type struct {
	OID  OID
	Name string
	// Category is as in pg_type: "S" for strings, "D" for dates and times, "P" for pseudo-types.
	Category string
	Array    OID
	// Parts are the types it is made of: its base, element, subtype or fields.
	Parts []OID
	// Checks and Default are a domain's.
	Checks  []*Expression
	Default *Expression
}

// Function is a function, aggregate or procedure.
type Function struct {
	OID, SchemaOID OID
	Schema, Name   string
	// Kind and Volatility are the letters of pg_proc.
	Kind, Volatility string
	Language         string
	// Library is the shared library of a C function.
	Library          string
	Arguments        []OID
	Optional         int
	Variadic         bool
	Result           OID
	ReturnsSet       bool
	SecurityDefiner  bool
	Config           []string
	ArgumentDefaults *Expression
	// Parameters lists input and output parameters alike.
	Parameters []Parameter
	// Source is the body as text. Body is set instead if Postgres stores it parsed.
	Source string
	Body   *Expression
	// Steps are the functions that an aggregate is made of.
	Steps []OID
}

// Parameter is one of a function's parameters. Mode is the letter of pg_proc.
type Parameter struct {
	Name, Mode string
	Type       OID
}

// The kinds of relation, as in pg_class.
const (
	Table            = "r"
	PartitionedTable = "p"
	View             = "v"
	MaterializedView = "m"
	ForeignTable     = "f"
	Sequence         = "S"
)

// Event is a set of kinds of statement, with the bits of pg_trigger.
type Event uint8

// The events.
const (
	Insert Event = 4 << iota
	Delete
	Update
	Truncate
	Select
)

// Relation is a table, a view or one of their kin. It is immutable.
type Relation struct {
	OID          OID
	Schema, Name string
	Kind         string
	RowType      OID
	Temporary    bool
	// Fed is set if the change feed reports every change to its rows.
	Fed   bool
	Slots *slot.Table `json:"-"`

	Columns                []Column
	Indexes                []Index
	Ancestors, Descendants []OID
	// PartitionKey names the columns that route rows; an expression is "".
	PartitionKey []string
	// Constraints are the expressions of checks, indexes and the partition key.
	Constraints []*Expression
	// Referrers are the foreign keys that point here.
	Referrers []ForeignKey
	Triggers  []Trigger
	// Rules include a view's definition, as its Select rule.
	Rules []Rule
	// Policies is empty unless RowSecurity is on.
	Policies    []Policy
	RowSecurity bool
	// FullIdentity is set for REPLICA IDENTITY FULL.
	FullIdentity bool
	// MixedIdentity is set if a descendant may have another replica identity.
	MixedIdentity bool

	ownSlots []*slot.Table
}

// Column is a column that has not been dropped.
type Column struct {
	Name string
	Type OID
	// Default is also the expression of a generated column.
	Default                      *Expression
	Identity, Generated, Virtual bool
	// Bytewise is set if equal strings have equal bytes in UTF-8.
	Bytewise bool
}

// Index is a valid index.
type Index struct {
	Name string
	// Columns are the key columns; an expression is "".
	Columns []string
	// Unique is set if the columns are unique over all rows at all times.
	Unique, Primary bool
	// Identity is set for the effective replica identity.
	Identity bool
	// Loose is set if it is unique under some other equality than that of its columns.
	Loose bool
}

// ForeignKey is a reference from the Columns of Table to the Referenced columns of another.
type ForeignKey struct {
	OID, Table          OID
	Columns, Referenced []string
	// OnDelete and OnUpdate are the letters of pg_constraint.
	OnDelete, OnUpdate string
}

// Trigger is a trigger that a user made, enabled or not.
type Trigger struct {
	Events   Event
	Function OID
	// BeforeRow is set if it can change the row that is written.
	BeforeRow     bool
	FirstArgument string
	When          *Expression
}

// Rule is a rewrite rule.
type Rule struct {
	Event        Event
	When, Action *Expression
}

// Policy is a row security policy.
type Policy struct {
	// Reads is set if it applies to SELECT.
	Reads        bool
	Using, Check *Expression
}

// ClassOf returns the class of a type whose values can pin rows, or 0.
func ClassOf(typ OID) slot.Class {
	switch typ {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID:
		return slot.Integer
	case pgtype.UUIDOID:
		return slot.UUID
	case pgtype.TextOID, pgtype.VarcharOID:
		return slot.Text
	}
	return 0
}

// Column returns the column with that name, or nil.
func (r *Relation) Column(name string) *Column {
	for i := range r.Columns {
		if r.Columns[i].Name == name {
			return &r.Columns[i]
		}
	}
	return nil
}

// Unique reports whether no two rows, those of descendants included, can share a value of the column.
func (r *Relation) Unique(column string) bool {
	return (r.Kind == PartitionedTable || len(r.Descendants) == 0) &&
		r.indexed(column, func(i *Index) bool { return i.Unique && len(i.Columns) == 1 })
}

func (r *Relation) indexed(column string, accept func(*Index) bool) bool {
	for i := range r.Indexes {
		if index := &r.Indexes[i]; slices.Contains(index.Columns, column) && accept(index) {
			return true
		}
	}
	return false
}

func (r *Relation) nameSlots(db slot.Database) {
	var keys []slot.Key
	primary := -1
	for _, column := range r.Columns {
		class := ClassOf(column.Type)
		indexed := r.indexed(column.Name, func(*Index) bool { return true })
		// The feed reports a virtual generated column as null.
		if class == 0 || column.Virtual || class == slot.Text && (!column.Bytewise || !indexed) {
			continue
		}
		if r.Unique(column.Name) && r.indexed(column.Name, func(i *Index) bool { return i.Primary && i.Unique && len(i.Columns) == 1 }) {
			primary = len(keys)
		}
		identity := r.FullIdentity || r.indexed(column.Name, func(i *Index) bool { return i.Identity })
		keys = append(keys, slot.Key{Name: column.Name, Class: class, Identity: identity && !r.MixedIdentity})
	}
	r.Slots = slot.NewTable(db, r.OID, keys, primary)
	r.ownSlots = []*slot.Table{r.Slots}
}
