package slot

import "slices"

// maxPerTable bounds the slots that one Set keeps for a table before it widens to the table.
const maxPerTable = 4096

// Known is what a write knows of one key column over the rows it touches.
type Known struct {
	// OK says that each row's value is NULL or among Values.
	OK     bool
	Values []Value
}

// Arrival is a key value that a write may add to a table, for the absent-key filters.
type Arrival struct {
	Table *Table
	Key   int
	Known
}

// Set gathers the slots that a transaction disturbs, in bounded memory. The zero Set is empty.
// Slices of Known have one element for each of the table's Keys, and are not kept.
type Set struct {
	// OnArrival, if set, hears of every key value that may be new, even after
	// the set has widened. Values is valid only during the call.
	OnArrival func(Arrival)

	tables []tableSlots
}

type tableSlots struct {
	table *Table
	whole bool
	ids   []ID
}

// Insert records new rows.
func (s *Set) Insert(t *Table, rows []Known) {
	ts := s.of(t)
	for key, known := range rows {
		s.arrive(t, key, known)
		ts.values(key, known)
		if !known.OK {
			ts.add(t.Inserted(key))
		}
	}
}

// Delete records removed rows.
func (s *Set) Delete(t *Table, rows []Known) {
	s.of(t).leave(rows)
}

// Update records an update statement. before is what its WHERE clause proves,
// assigned names every column that it, a trigger or a generation expression may
// set, and after has the new values of the keys among those.
func (s *Set) Update(t *Table, before, after []Known, assigned []string) {
	ts := s.of(t)
	ts.leave(before)
	for _, column := range assigned {
		ts.add(t.Assigned(column))
		key := t.KeyIndex(column)
		if key < 0 {
			continue
		}
		s.arrive(t, key, after[key])
		ts.values(key, after[key])
		if !after[key].OK {
			ts.add(t.Moved(key))
		}
	}
}

// Replace records an update as the feed reports it: the new row is known, but not which columns changed.
func (s *Set) Replace(t *Table, before, after []Known) {
	ts := s.of(t)
	ts.leave(before)
	for key, known := range after {
		s.arrive(t, key, known)
		ts.values(key, known)
		if !known.OK {
			ts.add(t.Moved(key))
			ts.add(t.Strayed(key))
		}
	}
}

// Widen records a write that may have done anything to the table's rows.
func (s *Set) Widen(t *Table) {
	for key := range t.Keys {
		s.arrive(t, key, Known{})
	}
	s.of(t).widen()
}

// Empty reports whether nothing has been recorded.
func (s *Set) Empty() bool { return len(s.tables) == 0 }

// Tables calls visit for each table written.
func (s *Set) Tables(visit func(*Table)) {
	for i := range s.tables {
		visit(s.tables[i].table)
	}
}

// AppendTo appends the slots to ids. Some may repeat.
func (s *Set) AppendTo(ids []ID) []ID {
	for i := range s.tables {
		if ts := &s.tables[i]; ts.whole {
			ids = append(ids, ts.table.Whole())
		} else {
			ids = append(append(ids, ts.table.Any()), ts.ids...)
		}
	}
	return ids
}

// Reset empties the set and keeps its memory.
func (s *Set) Reset() { s.tables = s.tables[:0] }

func (s *Set) arrive(t *Table, key int, known Known) {
	if s.OnArrival != nil {
		s.OnArrival(Arrival{Table: t, Key: key, Known: known})
	}
}

func (s *Set) of(t *Table) *tableSlots {
	for i := len(s.tables) - 1; i >= 0; i-- {
		if s.tables[i].table == t {
			return &s.tables[i]
		}
	}
	s.tables = slices.Grow(s.tables, 1)[:len(s.tables)+1]
	ts := &s.tables[len(s.tables)-1]
	*ts = tableSlots{table: t, ids: ts.ids[:0]}
	return ts
}

// leave records that rows stop being as they were.
func (ts *tableSlots) leave(rows []Known) {
	t := ts.table
	located := t.Primary >= 0 && rows[t.Primary].OK
	for key, known := range rows {
		ts.values(key, known)
		if known.OK {
			continue
		}
		ts.add(t.Moved(key))
		if !located {
			ts.add(t.Strayed(key))
		}
	}
}

func (ts *tableSlots) values(key int, known Known) {
	if !known.OK {
		return
	}
	for _, v := range known.Values {
		ts.add(ts.table.Value(key, v))
	}
}

func (ts *tableSlots) add(id ID) {
	if ts.whole {
		return
	}
	ts.ids = append(ts.ids, id)
	if len(ts.ids) < 2*maxPerTable {
		return
	}
	slices.Sort(ts.ids)
	if ts.ids = slices.Compact(ts.ids); len(ts.ids) > maxPerTable {
		ts.widen()
	}
}

func (ts *tableSlots) widen() { ts.whole, ts.ids = true, nil }
