package analysis

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// compileReads turns the scans into reads, using what the form of the result allows.
func (w *walker) compileReads() {
	n := &w.narrowing
	for _, r := range n.unpinned {
		w.plan.reads = append(w.plan.reads, read{relation: r})
	}
	positions := n.positions()
	for _, it := range n.scans {
		if slices.Contains(n.unpinned, it.relation) {
			continue
		}
		r := read{relation: it.relation, pins: rankPins(it, positions), required: n.requires(it)}
		if r.required && len(r.pins) > 0 {
			r.tracking = w.tracking(it, positions)
			if w.plan.lookup == nil {
				w.plan.lookup = n.lookup(it, r.pins[0])
			}
		}
		w.plan.reads = append(w.plan.reads, r)
	}
}

// rankPins returns the pins on an item's keys, the likeliest to single out few rows first.
func rankPins(it *item, positions map[column]int) (pins []pin) {
	r := it.relation
	for key, k := range r.Slots.Keys {
		if v := it.pins[k.Name]; v != nil {
			position, shown := positions[column{it, k.Name}]
			if !shown {
				position = -1
			}
			pins = append(pins, pin{key: key, values: v, unique: r.Unique(k.Name), position: position})
		}
	}
	rank := func(p pin) int {
		name := r.Slots.Keys[p.key].Name
		switch {
		case p.key == r.Slots.Primary:
			return 0
		case p.unique:
			return 1
		// The last column of a composite key tells rows apart; the first is often a tenant.
		case slices.ContainsFunc(r.Indexes, func(i catalog.Index) bool { return i.Unique && i.Columns[len(i.Columns)-1] == name }):
			return 2
		case slices.ContainsFunc(r.Indexes, func(i catalog.Index) bool { return slices.Contains(i.Columns, name) }):
			return 3
		}
		return 4
	}
	slices.SortStableFunc(pins, func(a, b pin) int { return cmp.Compare(rank(a), rank(b)) })
	return pins
}

// requires reports whether each row of the result is made from one row of the item.
func (n *narrowing) requires(it *item) bool {
	return n.top != nil && !n.folds && len(n.top.GroupClause) == 0 && n.top.HavingClause == nil &&
		!it.nullable && slices.Contains(n.topLevel.items, it)
}

// positions finds the columns that are copied into the result, as far as the places can be counted.
func (n *narrowing) positions() map[column]int {
	positions, next := map[column]int{}, 0
	for _, target := range n.top.GetTargetList() {
		value := target.GetResTarget().GetVal()
		if !spreads(value) {
			if c, ok := n.topLevel.column(value.GetColumnRef()); ok {
				positions[c] = next
			}
			next++
			continue
		}
		for _, it := range n.starred(value.GetColumnRef()) {
			if it == nil || it.relation == nil {
				return positions
			}
			for _, c := range it.relation.Columns {
				positions[column{it, c.Name}] = next
				next++
			}
		}
	}
	return positions
}

// starred returns the items that a star spreads, with nil for what is not known.
func (n *narrowing) starred(star *pg.ColumnRef) []*item {
	switch qualifier, _ := splitName(star.GetFields()); {
	case len(star.GetFields()) == 1 && !n.topLevel.merges:
		return n.topLevel.items
	case len(star.GetFields()) == 2:
		return []*item{n.topLevel.item(qualifier)}
	}
	return []*item{nil}
}

// tracking returns how to follow a required item's rows by their primary key, or nil if that cannot be done.
func (w *walker) tracking(it *item, positions map[column]int) *tracking {
	n, r := &w.narrowing, it.relation
	if r.Slots.Primary < 0 || len(n.top.DistinctClause) > 0 {
		return nil
	}
	position, shown := positions[column{it, r.Slots.Keys[r.Slots.Primary].Name}]
	if !shown {
		return nil
	}
	t := &tracking{position: position}
	if n.top.LimitOffset != nil {
		offset, ok := w.operand(n.top.LimitOffset, keyType{class: slot.Integer})
		if !ok {
			return nil
		}
		t.offset = &values{keyType{class: slot.Integer}, []operand{offset}}
	}
	all := n.allDecide || r.RowSecurity || n.sortsByOutput()
	for _, c := range r.Columns {
		if all || n.deciding[c.Name] {
			t.assigned = append(t.assigned, r.Slots.Assigned(c.Name))
		}
	}
	return t
}

// sortsByOutput reports whether ORDER BY has a position, or a name that the result gives to another column.
func (n *narrowing) sortsByOutput() bool {
	renamed := map[string]bool{}
	for _, node := range n.top.TargetList {
		target := node.GetResTarget()
		if _, own := splitName(target.Val.GetColumnRef().GetFields()); target.Name != "" && target.Name != own {
			renamed[target.Name] = true
		}
	}
	return slices.ContainsFunc(n.top.SortClause, func(sort *pg.Node) bool {
		by := sort.GetSortBy().GetNode()
		qualifier, name := splitName(by.GetColumnRef().GetFields())
		return by.GetAConst() != nil || qualifier == "" && renamed[name]
	})
}
