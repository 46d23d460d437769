package analysis

import (
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
)

// level is what column names can refer to at one depth of a query. A nil level has nothing.
type level struct {
	outer *level
	items []*item
	// ctes has the columns of each WITH query, as in item.textual.
	ctes map[string]map[string]bool
	// merges is set if USING or NATURAL joins columns into one, and skewed if such a column may not be the left one.
	merges, skewed bool
}

// item is one entry of a FROM clause.
type item struct {
	alias string
	// textual has the known columns, and says of each whether it may hold text.
	textual map[string]bool
	// relation is set if the columns are exactly a relation's.
	relation *catalog.Relation
	// nullable is set on the side of an outer join that may be filled with nulls.
	nullable bool
	// pins limits, by column, the rows that matter to the statement.
	pins map[string]*values
}

type column struct {
	item *item
	name string
}

// with returns a level like l that has other items.
func (l *level) with(items []*item) *level {
	narrowed := *l
	narrowed.items = items
	return &narrowed
}

func (l *level) cte(name *pg.RangeVar) (columns map[string]bool, ok bool) {
	for ; l != nil && name.Schemaname == "" && !ok; l = l.outer {
		columns, ok = l.ctes[name.Relname]
	}
	return columns, ok
}

// column resolves a reference, if it is certain what it refers to.
func (l *level) column(ref *pg.ColumnRef) (column, bool) {
	qualifier, name := splitName(ref.GetFields())
	if name == "" || len(ref.Fields) > 3 {
		return column{}, false
	}
	if qualifier == "" {
		return l.unqualified(name)
	}
	it := l.item(qualifier)
	if it == nil {
		return column{}, false
	}
	if len(ref.Fields) == 3 && (it.relation == nil || it.relation.Name != qualifier ||
		it.relation.Schema != ref.Fields[0].GetString_().GetSval()) {
		return column{}, false
	}
	_, ok := it.textual[name]
	return column{it, name}, ok
}

// item returns the innermost item with an alias, or nil if there is none or several.
func (l *level) item(alias string) (found *item) {
	for ; l != nil && found == nil; l = l.outer {
		for _, it := range l.items {
			if it.alias == alias && found != nil {
				return nil
			}
			if it.alias == alias {
				found = it
			}
		}
	}
	return found
}

func (l *level) unqualified(name string) (column, bool) {
	for ; l != nil; l = l.outer {
		incomplete := false
		for _, it := range l.items {
			// In a valid statement, only a merged column has the same name in several items.
			if _, ok := it.textual[name]; ok {
				return column{it, name}, !l.merges || !l.skewed && !incomplete
			}
			incomplete = incomplete || it.relation == nil
		}
		if incomplete {
			break
		}
	}
	return column{}, false
}
