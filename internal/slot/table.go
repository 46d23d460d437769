package slot

import "github.com/cespare/xxhash/v2"

// Table names the slots of one table. It is immutable once shared.
//
// A read of the table depends on Whole, and on one of:
//
//	unpinned              Any
//	pinned by c = v       Value(c, v), Moved(c), Inserted(c)
//	the same, tracked     Value(c, v), Strayed(c), Inserted(c), Value(Primary, k) for each k
//	                      in the result, and Assigned(x) for each x it filters, joins or orders on
//
// A read may be tracked when its result carries the primary key and would not
// change if a row outside it were deleted. It may leave out Inserted(c) when c
// is unique and every v was found.
type Table struct {
	id ID
	// Keys are the columns that can pin rows.
	Keys []Key
	// Primary is the index in Keys of a one-column, non-deferrable primary key, or -1.
	Primary int
}

// Key is a column whose equality pgmemo reproduces exactly.
type Key struct {
	Name  string
	Class Class
	// Identity is set for the columns of the effective replica identity.
	Identity bool
}

// NewTable returns the slots of the relation with that OID.
func NewTable(db Database, oid uint32, keys []Key, primary int) *Table {
	return &Table{id: derive(ID(db), kindTable, uint64(oid)), Keys: keys, Primary: primary}
}

// KeyIndex returns the index in Keys of a column, or -1.
func (t *Table) KeyIndex(column string) int {
	for i := range t.Keys {
		if t.Keys[i].Name == column {
			return i
		}
	}
	return -1
}

// Whole is disturbed by a write that may have touched any row.
func (t *Table) Whole() ID { return derive(t.id, kindWhole, 0) }

// Purged is disturbed by a purge of the table. No rule relaxes it.
func (t *Table) Purged() ID { return derive(t.id, kindPurge, 0) }

// Any is disturbed by every narrowed write.
func (t *Table) Any() ID { return derive(t.id, kindAny, 0) }

// Value is disturbed by a write to a row that has, or had, that value in the key.
func (t *Table) Value(key int, v Value) ID { return derive(t.key(key), kindValue, uint64(v)) }

// Moved is disturbed by an update or delete that does not know the key's values.
func (t *Table) Moved(key int) ID { return derive(t.key(key), kindMoved, 0) }

// Strayed is like Moved, but only when the primary key does not locate the write either.
func (t *Table) Strayed(key int) ID { return derive(t.key(key), kindStrayed, 0) }

// Inserted is disturbed by an insert that does not know the key's value.
func (t *Table) Inserted(key int) ID { return derive(t.key(key), kindInserted, 0) }

// Assigned is disturbed by an update statement that may set the column.
func (t *Table) Assigned(column string) ID {
	return derive(t.id, kindAssigned, xxhash.Sum64String(column))
}

func (t *Table) key(key int) ID {
	return derive(t.id, kindColumn, xxhash.Sum64String(t.Keys[key].Name))
}
