package analysis

import (
	"sync"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// write is a change in terms of one table's keys.
type write struct {
	table *slot.Table
	// event is 0 if the whole table is disturbed.
	event         catalog.Event
	before, after []*values
	assigned      []string
}

func (w *walker) compileWrites() {
	for _, c := range w.changes {
		t := c.relation.Slots
		compiled := write{table: t}
		if !c.wide {
			compiled = write{t, c.events, byKey(t, c.before), byKey(t, c.after), c.assigned}
		}
		w.plan.writes = append(w.plan.writes, compiled)
		w.plan.Effects |= query.Rows
	}
}

func byKey(t *slot.Table, byColumn map[string]*values) []*values {
	list := make([]*values, len(t.Keys))
	for i, key := range t.Keys {
		list[i] = byColumn[key.Name]
	}
	return list
}

// scratch is the memory in which one write's values are worked out.
type scratch struct {
	known  []slot.Known
	values []slot.Value
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *scratch) evaluate(keys []*values, a *Args) []slot.Known {
	first := len(s.known)
	for _, v := range keys {
		start, ok := len(s.values), false
		s.values, ok = v.appendTo(s.values, a)
		s.known = append(s.known, slot.Known{OK: ok, Values: s.values[start:]})
	}
	return s.known[first:]
}

// Writes adds to set the slots that this call disturbs.
func (p *Plan) Writes(a *Args, set *slot.Set) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	for i := range p.writes {
		s.known, s.values = s.known[:0], s.values[:0]
		switch w := &p.writes[i]; w.event {
		case catalog.Insert:
			set.Insert(w.table, s.evaluate(w.after, a))
		case catalog.Delete:
			set.Delete(w.table, s.evaluate(w.before, a))
		case catalog.Update:
			set.Update(w.table, s.evaluate(w.before, a), s.evaluate(w.after, a), w.assigned)
		default:
			set.Widen(w.table)
		}
	}
}
