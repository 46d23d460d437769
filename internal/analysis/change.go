package analysis

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
)

// change is a write to one relation. What it leaves out is not known.
type change struct {
	relation *catalog.Relation
	events   catalog.Event
	// before and after have, by column, the values of the rows as they were and as they are written.
	before, after map[string]*values
	// assigned are the columns that an update sets, or nil for any.
	assigned []string
	// given are the columns that get a value without their default.
	given map[string]bool
	// wide is set if nothing is gained by recording more than the table.
	wide bool
	// cascade is set for TRUNCATE CASCADE.
	cascade bool
}

// modify takes in a write and all that follows from it, and returns the values that are really written.
func (w *walker) modify(c change) (after map[string]*values) {
	defer w.enter()()
	// Nobody can vouch for a write.
	w.vouched = false
	r := c.relation
	w.refuse(ReasonWrite, r.Name)
	if len(c.before)+len(c.after) == 0 && (c.before == nil || w.inBody) &&
		!w.firstVisit(fmt.Sprint("write", c.events, c.assigned == nil, c.assigned, c.cascade), r.OID) {
		return nil
	}
	family := append([]*catalog.Relation{r}, w.relations(r.Descendants...)...)
	c.after = maps.Clone(c.after)
	c.assigned = slices.Clone(c.assigned)
	for _, member := range family {
		w.rewriteRow(&c, member)
	}
	if c.events&catalog.Update != 0 && slices.ContainsFunc(family, c.movesRows) {
		// Postgres deletes the row from one partition and inserts it into another.
		c.events |= catalog.Insert | catalog.Delete
		for _, member := range family {
			w.rewriteRow(&c, member)
		}
	}
	for _, member := range family {
		w.runAttached(&c, member)
	}
	w.record(c, family)
	followed := map[string]bool{}
	for _, member := range family {
		for _, key := range member.Referrers {
			// Each partition has a copy of a key that points at its parent.
			if id := fmt.Sprint(key.Table, key.Columns, key.Referenced, key.OnDelete, key.OnUpdate); !followed[id] {
				followed[id] = true
				w.follow(&c, key)
			}
		}
	}
	return c.after
}

func (c *change) sets(column string) bool {
	return c.assigned == nil || slices.Contains(c.assigned, column)
}

func (c *change) movesRows(r *catalog.Relation) bool {
	return slices.ContainsFunc(r.PartitionKey, func(column string) bool { return column == "" || c.sets(column) })
}

// override notes that a column may end up with any value.
func (c *change) override(column string) {
	delete(c.after, column)
	if !c.sets(column) {
		c.assigned = append(c.assigned, column)
	}
}

// rewriteRow walks the triggers and generated columns of one table, and takes what they set into c.
func (w *walker) rewriteRow(c *change, r *catalog.Relation) {
	for _, t := range r.Triggers {
		if t.Events&c.events == 0 {
			continue
		}
		w.expression(t.When)
		set := w.trigger(t)
		if t.BeforeRow && set.all {
			c.after, c.assigned = nil, nil
		}
		for i := 0; t.BeforeRow && i < len(set.columns); i++ {
			c.override(set.columns[i])
		}
	}
	for _, column := range r.Columns {
		if column.Generated {
			c.override(column.Name)
		}
	}
}

func (w *walker) trigger(t catalog.Trigger) assignments {
	f := w.function(t.Function)
	switch {
	case f == nil:
	case f.Language == "plpgsql":
		return w.triggerBody(f)
	case f.Language != "c" && f.Language != "internal":
	case f.Source == "suppress_redundant_updates_trigger":
		return assignments{}
	case f.Source == "moddatetime", f.Source == "tsvector_update_trigger_byid", f.Source == "tsvector_update_trigger_bycolumn":
		return assignments{columns: []string{t.FirstArgument}}
	}
	w.affect(unknownEffects)
	return assignments{all: true}
}

// triggerBody walks a trigger's function once. A trigger that fires itself is taken to set anything.
func (w *walker) triggerBody(f *catalog.Function) assignments {
	if w.firstVisit("trigger", f.OID) {
		w.triggers[f.OID] = w.plpgsql(f)
	}
	set, finished := w.triggers[f.OID]
	set.all = set.all || !finished
	return set
}

// runAttached walks all else that writing to one relation runs.
func (w *walker) runAttached(c *change, r *catalog.Relation) {
	if catalog.BuiltIn(r.OID) || r.Kind == catalog.ForeignTable {
		w.affect(unknownEffects)
		return
	}
	w.useColumns(r)
	for _, policy := range r.Policies {
		w.expression(policy.Using)
		w.expression(policy.Check)
	}
	for _, rule := range r.Rules {
		if rule.Event&(c.events|catalog.Select) != 0 {
			w.expression(rule.When)
			w.expression(rule.Action)
		}
		if rule.Event == catalog.Select {
			// Which of a view's tables takes the write is not worked out.
			for _, base := range w.relations(rule.Action.Relations...) {
				w.modify(change{relation: base, events: c.events})
			}
		}
	}
	if c.events&(catalog.Insert|catalog.Update) == 0 {
		return
	}
	for _, constraint := range r.Constraints {
		w.expression(constraint)
	}
	for _, column := range r.Columns {
		if c.events&catalog.Insert == 0 && !c.sets(column.Name) {
			continue
		}
		w.coerce(column.Type)
		if !c.given[column.Name] {
			w.expression(column.Default)
			w.expression(w.typeOf(column.Type).Default)
			if column.Identity {
				w.affect(query.Sequences)
			}
		}
	}
}

// follow takes in what a foreign key's actions do when the rows that it points at change.
func (w *walker) follow(c *change, key catalog.ForeignKey) {
	var actions []change
	act := func(action string, cascaded change) {
		switch action {
		case "c":
			actions = append(actions, cascaded)
		case "n", "d":
			actions = append(actions, change{events: catalog.Update, assigned: key.Columns})
		}
	}
	if c.cascade {
		actions = append(actions, change{events: catalog.Truncate, cascade: true})
	}
	if c.events&catalog.Delete != 0 {
		act(key.OnDelete, change{events: catalog.Delete})
	}
	if c.events&catalog.Update != 0 && slices.ContainsFunc(key.Referenced, c.sets) {
		given := map[string]bool{}
		for _, column := range key.Columns {
			given[column] = true
		}
		act(key.OnUpdate, change{events: catalog.Update, assigned: key.Columns, given: given})
	}
	for _, action := range actions {
		for _, r := range w.relations(key.Table) {
			action.relation = r
			// A row that points at its own table, or a cycle of keys, must come to an end.
			if w.firstVisit(fmt.Sprint("follow", len(w.narrowing.values), action.events), key.OID) {
				action.before = referringValues(c.before, key, r)
				if action.given != nil {
					action.after = referringValues(c.after, key, r)
				}
			}
			w.modify(action)
		}
	}
}

// referringValues returns what is known of the rows that point at rows with the given values.
func referringValues(referenced map[string]*values, key catalog.ForeignKey, r *catalog.Relation) (referring map[string]*values) {
	for i, name := range key.Columns {
		if v := referenced[key.Referenced[i]]; v != nil && v.class == columnKeyType(r.Column(name)).class {
			if referring == nil {
				referring = map[string]*values{}
			}
			referring[name] = v
		}
	}
	return referring
}

// record keeps the change for each table whose readers see the family's rows.
func (w *walker) record(c change, family []*catalog.Relation) {
	c.wide = c.wide || c.events != catalog.Insert && c.events != catalog.Delete && (c.events != catalog.Update || c.assigned == nil)
	var oids []catalog.OID
	for _, member := range family {
		if member.Kind != catalog.View {
			oids = append(append(oids, member.OID), member.Ancestors...)
		}
	}
	slices.Sort(oids)
	for _, r := range w.relations(slices.Compact(oids)...) {
		c.relation = r
		w.changes = append(w.changes, c)
	}
}
