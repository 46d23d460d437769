package analysis

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// Plan is what holds for every statement of one shape, whoever runs it. Apart from Memo it is immutable.
type Plan struct {
	// Bypass is the reason why answers are not cached, or "". Detail names the object at fault.
	Bypass, Detail string
	// Clock is set if the clock is the only obstacle.
	Clock bool
	// Effects replaces the shape's. It has Rows if Writes has anything to say.
	Effects query.Effects
	// Tables are the tables read, a parent standing for its descendants.
	// Named are the relations that the text, or a function that it calls, names.
	Tables, Named []*catalog.Relation
	// Fed is set if the change feed reports every change to Tables.
	Fed bool
	// Settings are the custom settings that the answer depends on.
	Settings []string
	// Memo is the caller's.
	Memo atomic.Value

	reads        []read
	writes       []write
	policyTables []*slot.Table
	lookup       *lookup
	// dated is set if a string might be read as a date or time.
	dated bool
	// userTypes are the types, not built in, whose operators and casts were considered.
	userTypes []catalog.OID
	// fixed are the literals that must be as they were when the plan was made.
	fixed []fixedLiteral
	sets  settingNames
}

// Args are the values of one call. Types, Formats and Params are as the client sent them, right or wrong.
type Args struct {
	Text          *query.Text
	Types         []uint32
	Formats       []int16
	Params        [][]byte
	ResultFormats []int16
	Dialect       query.Dialect
}

type fixedLiteral struct {
	index int
	value string
}

// settingNames are the settings that a plan may change.
type settingNames struct {
	constant []string
	given    []operand
	unknown  bool
}

// Refuses returns the reason why the answer to this call must not be cached, or "".
func (p *Plan) Refuses(a *Args, allowClock bool) string {
	if p.Bypass != "" && (!p.Clock || !allowClock) {
		return p.Bypass
	}
	for _, f := range p.fixed {
		if string(a.Text.Literal(f.index).Value) != f.value {
			return ReasonSetting
		}
	}
	dated := p.dated
	for _, typ := range a.Types {
		if catalogTypes[typ] || !catalog.BuiltIn(typ) && !slices.Contains(p.userTypes, typ) {
			return ReasonParameterType
		}
		dated = dated || typ != 0 && typ != pgtype.BoolOID && catalog.ClassOf(typ) == 0
	}
	if dated && !allowClock && (slices.ContainsFunc(a.Params, namesClock) || literalNamesClock(a.Text)) {
		return ReasonClock
	}
	return ""
}

func literalNamesClock(t *query.Text) bool {
	for i := 0; t.HasStrings && i < t.NumLiterals(); i++ {
		if t.Class(i) == query.String && namesClock(t.Literal(i).Value) {
			return true
		}
	}
	return false
}

// namesClock reports whether text has a word that, read as a date, depends on the clock.
// Quotes and backslashes may be in the middle of a word of an array, range or record.
func namesClock(text []byte) bool {
	word := make([]byte, 0, len("yesterday")+1)
	for i := 0; i <= len(text); i++ {
		var c byte
		if i < len(text) {
			c = text[i]
		}
		switch lower := c | 0x20; {
		case c == '"' || c == '\\':
		case 'a' <= lower && lower <= 'z':
			if len(word) < cap(word) {
				word = append(word, lower)
			}
		default:
			switch string(word) {
			case "now", "today", "tomorrow", "yesterday":
				return true
			}
			word = word[:0]
		}
	}
	return false
}

// SetNames returns the names, in lower case, of the settings that set_config
// or a function may change. ok is false if there may be others.
func (p *Plan) SetNames(a *Args) (names []string, ok bool) {
	names, ok = slices.Clone(p.sets.constant), !p.sets.unknown
	for _, o := range p.sets.given {
		for _, ref := range o.refs {
			d, known := o.datum(a, ref)
			ok = ok && known && d.exact
			if known && d.exact && !d.null {
				names = append(names, string(bytes.ToLower(d.data)))
			}
		}
	}
	return names, ok
}

// Guards appends the slots that no rule relaxes.
func (p *Plan) Guards(dst []slot.ID) []slot.ID {
	for _, t := range p.Tables {
		dst = append(dst, t.Slots.Purged())
	}
	for _, t := range p.policyTables {
		dst = append(dst, t.Whole(), t.Any())
	}
	return dst
}

// HasPolicyTables reports whether a policy that applies reads a table.
func (p *Plan) HasPolicyTables() bool { return len(p.policyTables) > 0 }

// size estimates the memory that p keeps alive, its shape included.
func (p *Plan) size(t *query.Text) int64 {
	size := 1536 + 2*len(t.Shape) + 256*len(p.reads)
	for _, w := range p.writes {
		size += 128 + 16*len(w.table.Keys)
	}
	return int64(size)
}

func qualified(schema, name string) string { return schema + "." + name }
