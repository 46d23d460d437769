package feed

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/pgmemo/pgmemo/internal/slot"
)

// transaction is what one commit disturbs. Its size grows with the tables written, not the rows.
type transaction struct {
	xid uint32
	// serial counts the transactions of a stream, from 1.
	serial   uint64
	received time.Time
	set      slot.Set
	// tables is keyed by the schema and the name, with a zero byte between.
	tables map[string][]*slot.Table
	// anything is set when a change could not be put down to a table.
	anything bool
}

var transactions = sync.Pool{New: func() any { return &transaction{tables: map[string][]*slot.Table{}} }}

func (t *transaction) recycle() {
	t.set.Reset()
	clear(t.tables)
	t.anything = false
	transactions.Put(t)
}

// apply reports a transaction that is visible. Its tables are looked up again because:
//
//  1. the change is decoded while nobody has loaded its table;
//  2. a reader loads the table, and reads the old row;
//  3. the commit becomes visible.
//
// A reader that loads the table later than this call reads the new row.
func (t *transaction) apply(o *Options) {
	for key, decoded := range t.tables {
		for _, table := range resolve(o, key) {
			if !slices.Contains(decoded, table) {
				t.set.Widen(table)
			}
		}
	}
	if t.anything {
		o.ApplyAll()
	}
	if !t.set.Empty() {
		o.Apply(&t.set)
	}
}

func resolve(o *Options, key string) []*slot.Table {
	schema, name, _ := strings.Cut(key, "\x00")
	return o.Resolve(schema, name)
}

// decoder turns changes into slots.
type decoder struct {
	options *Options
	// utf8 says that the database is in UTF-8. The plugin converts nothing, so otherwise only ASCII can be read.
	utf8 bool

	key           []byte
	before, after keyValues
}

func (d *decoder) record(t *transaction, c *change) {
	for _, name := range c.tables {
		for _, table := range d.tables(t, name) {
			switch c.action {
			case actInsert:
				t.set.Insert(table, d.read(&d.after, table, c.new))
			case actDelete:
				t.set.Delete(table, d.read(&d.before, table, c.old))
			case actUpdate:
				d.update(t, table, c)
			default:
				t.set.Widen(table)
			}
		}
	}
}

func (d *decoder) tables(t *transaction, name tableName) []*slot.Table {
	d.key = append(append(append(d.key[:0], unquote(name.schema, '"')...), 0), unquote(name.name, '"')...)
	if !d.readable(d.key) {
		t.anything = true
		return nil
	}
	tables, ok := t.tables[string(d.key)]
	if !ok {
		key := string(d.key)
		tables = resolve(d.options, key)
		t.tables[key] = tables
	}
	return tables
}

func (d *decoder) update(t *transaction, table *slot.Table, c *change) {
	before, after := d.read(&d.before, table, c.old), d.read(&d.after, table, c.new)
	for i, key := range table.Keys {
		switch {
		case !c.hasOld && key.Identity:
			// The old identity is left out only when it has not changed.
			before[i] = after[i]
		case string(valueOf(c.new, key.Name)) == unchangedToast:
			after[i] = before[i]
		}
	}
	t.set.Replace(table, before, after)
}

const unchangedToast = "unchanged-toast-datum"

// keyValues is reusable room for the keys of one row.
type keyValues struct {
	known  []slot.Known
	values []slot.Value
}

// read returns what the columns say of each key. A key that is not among them is unknown.
func (d *decoder) read(room *keyValues, table *slot.Table, columns []column) []slot.Known {
	n := len(table.Keys)
	room.known, room.values = slices.Grow(room.known[:0], n)[:n], slices.Grow(room.values[:0], n)[:n]
	for i, key := range table.Keys {
		known := slot.Known{}
		switch value := valueOf(columns, key.Name); {
		case string(value) == "null":
			known.OK = true
		case value != nil && string(value) != unchangedToast && d.readable(value):
			if room.values[i], known.OK = key.Class.FromText(unquote(value, '\'')); known.OK {
				known.Values = room.values[i : i+1]
			}
		}
		room.known[i] = known
	}
	return room.known
}

func valueOf(columns []column, name string) []byte {
	for _, c := range columns {
		if string(unquote(c.name, '"')) == name {
			return c.value
		}
	}
	return nil
}

func (d *decoder) readable(text []byte) bool {
	return d.utf8 || !bytes.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}
