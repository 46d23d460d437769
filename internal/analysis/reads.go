package analysis

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// Every hit checks each of its slots, so past these limits a read depends on fewer and broader ones.
const (
	maxPinnedValues = 256
	maxTrackedRows  = 256
	maxSlots        = 1024
)

// read is one use of a table.
type read struct {
	relation *catalog.Relation
	// pins are alternatives: the first whose values can be read is used.
	pins []pin
	// required is set if each row of the result is made from one of the table's.
	required bool
	tracking *tracking
}

type pin struct {
	key    int
	values *values
	unique bool
	// position is the key's place in the result, or -1.
	position int
}

// tracking lets a read depend on the rows in its result, by their primary key.
type tracking struct {
	position int
	// assigned are the slots of the columns that decide which rows are in the result.
	assigned []slot.ID
	// offset must be zero, or deleting a skipped row would change the result.
	offset *values
}

// Reads appends the slots that the answer to this call depends on. rows has
// the answer's DataRow messages; if it is nil, the slots hold for any answer.
func (p *Plan) Reads(a *Args, rows []byte, dst []slot.ID) []slot.ID {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	start := len(dst)
	for i := range p.reads {
		r := &p.reads[i]
		t := r.relation.Slots
		dst = append(dst, t.Whole())
		if pin := r.choose(a, s); pin != nil && len(dst)-start < maxSlots {
			dst = r.appendPinned(dst, pin, a, rows, s)
		} else {
			dst = append(dst, t.Any())
		}
	}
	slices.Sort(dst[start:])
	return dst[:start+len(slices.Compact(dst[start:]))]
}

// choose returns the pin to use, with its values in s, or nil.
func (r *read) choose(a *Args, s *scratch) *pin {
	for i := range r.pins {
		var ok bool
		if s.values, ok = r.pins[i].values.appendTo(s.values[:0], a); ok && len(s.values) <= maxPinnedValues {
			return &r.pins[i]
		}
	}
	return nil
}

func (r *read) appendPinned(dst []slot.ID, p *pin, a *Args, rows []byte, s *scratch) []slot.ID {
	t, wanted := r.relation.Slots, s.values
	for _, v := range wanted {
		dst = append(dst, t.Value(p.key, v))
	}
	if !r.allFound(p, wanted, a, rows, s) {
		dst = append(dst, t.Inserted(p.key))
	}
	if rows == nil || r.tracking == nil || p.key == t.Primary || !r.tracking.fromStart(a) {
		return append(dst, t.Moved(p.key))
	}
	var ok bool
	if s.values, ok = appendColumn(s.values[:0], rows, r.tracking.position, t.Keys[t.Primary].Class, a); !ok {
		return append(dst, t.Moved(p.key))
	}
	for _, v := range s.values {
		dst = append(dst, t.Value(t.Primary, v))
	}
	return append(append(dst, t.Strayed(p.key)), r.tracking.assigned...)
}

// allFound reports whether the result proves that each wanted value of a unique key is taken.
func (r *read) allFound(p *pin, wanted []slot.Value, a *Args, rows []byte, s *scratch) bool {
	if !p.unique || !r.required || len(rows) == 0 || rows[0] != dataRow {
		return false
	}
	if len(wanted) == 1 {
		return true
	}
	// Texts that differ in trailing spaces have one Value, so finding one says nothing of the other.
	if p.position < 0 || p.values.class == slot.Text {
		return false
	}
	var ok bool
	s.values, ok = appendColumn(s.values, rows, p.position, p.values.class, a)
	found := s.values[len(wanted):]
	return ok && !slices.ContainsFunc(wanted, func(v slot.Value) bool { return !slices.Contains(found, v) })
}

func (t *tracking) fromStart(a *Args) bool {
	if t.offset == nil {
		return true
	}
	offset, ok := t.offset.appendTo(make([]slot.Value, 0, 1), a)
	return ok && (len(offset) == 0 || offset[0] == 0)
}

const dataRow = 'D'

// appendColumn appends the values in one column of DataRow messages, unless there are too many.
func appendColumn(dst []slot.Value, rows []byte, position int, class slot.Class, a *Args) ([]slot.Value, bool) {
	const header = 1 + 4 + 2
	if class == slot.Text && !a.Dialect.UTF8 {
		return dst, false
	}
	for count := 0; len(rows) > 0; count++ {
		if count == maxTrackedRows || len(rows) < header || rows[0] != dataRow {
			return dst, false
		}
		size := 1 + int(binary.BigEndian.Uint32(rows[1:]))
		if size < header || size > len(rows) {
			return dst, false
		}
		field, rest, ok := []byte(nil), rows[header:size], true
		for i := 0; i <= position && ok; i++ {
			field, rest, ok = cutField(rest)
		}
		value, ok := decode(class, field, isBinary(a.ResultFormats, position))
		if field == nil || !ok {
			return dst, false
		}
		dst, rows = append(dst, value), rows[size:]
	}
	return dst, true
}

// Pins describes, for each use of a table, the rows that this call depends on.
func (p *Plan) Pins(a *Args) (lines []string) {
	for i := range p.reads {
		r := &p.reads[i]
		if len(r.pins) == 0 {
			continue
		}
		// With no values bound, the pin that would be tried first is shown.
		chosen := r.choose(a, new(scratch))
		if chosen == nil && len(a.Params) == 0 && slices.ContainsFunc(r.pins[0].values.operands, func(o operand) bool { return o.param }) {
			chosen = &r.pins[0]
		}
		if chosen != nil {
			table := qualified(r.relation.Schema, r.relation.Name)
			lines = append(lines, qualified(table, r.relation.Slots.Keys[chosen.key].Name)+" = "+chosen.values.describe(a))
		}
	}
	return lines
}

func (v *values) describe(a *Args) string {
	var words []string
	for _, o := range v.operands {
		for _, ref := range o.refs {
			switch d, _ := o.datum(a, ref); {
			case o.param:
				words = append(words, fmt.Sprint("$", ref))
			case o.negated:
				words = append(words, "-"+string(d.data))
			case d.typ == 0:
				words = append(words, "'"+strings.ReplaceAll(string(d.data), "'", "''")+"'")
			default:
				words = append(words, string(d.data))
			}
		}
	}
	if len(words) == 0 {
		return "NULL"
	}
	return strings.Join(words, " or ")
}
