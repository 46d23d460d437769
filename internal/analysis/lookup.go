package analysis

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// lookup is a read whose result has no rows if one value is absent from one key.
type lookup struct {
	table *slot.Table
	pin
}

var integerBytes = map[catalog.OID]int{pgtype.Int2OID: 2, pgtype.Int4OID: 4, pgtype.Int8OID: 8}

// lookup returns the lookup that a pin on a required item makes, or nil.
func (n *narrowing) lookup(it *item, p pin) *lookup {
	if len(p.values.operands) != 1 {
		return nil
	}
	o := p.values.operands[0]
	if len(o.refs) != 1 || o.array || o.casts > 1 || o.param && n.uses[o.refs[0]] != 1 {
		return nil
	}
	return &lookup{it.relation.Slots, p}
}

// Lookup returns the key value without which this call's result has no rows.
// ok is false if there is none, or if Postgres might reject the value.
func (p *Plan) Lookup(a *Args) (t *slot.Table, key int, v slot.Value, ok bool) {
	l := p.lookup
	if l == nil {
		return nil, 0, 0, false
	}
	o := &l.values.operands[0]
	d, ok := o.datum(a, o.refs[0])
	if !ok || d.null || l.values.class == slot.Text && !d.exact {
		return nil, 0, 0, false
	}
	if v, ok = o.scalar(l.values.class, d); !ok || !l.values.accepts(o, d, v) {
		return nil, 0, 0, false
	}
	return l.table, l.key, v, true
}

// accepts reports whether Postgres is certain to take d, which has the value v, without an error.
func (k keyType) accepts(o *operand, d datum, v slot.Value) bool {
	sent := cmp.Or(d.typ, o.cast, k.oid)
	raw := d.binary && catalog.ClassOf(sent) != slot.Text
	switch k.class {
	case slot.Text:
		return utf8.Valid(d.data) && bytes.IndexByte(d.data, 0) < 0
	case slot.UUID:
		return raw || len(d.data) == 36 && d.data[8] == '-' && d.data[13] == '-' && d.data[18] == '-' && d.data[23] == '-'
	}
	for _, typ := range []catalog.OID{sent, o.cast} {
		if shift := 64 - 8*integerBytes[typ]; shift < 64 && int64(v)<<shift>>shift != int64(v) {
			return false
		}
	}
	return !raw || len(d.data) == integerBytes[sent]
}

// AppendOthers appends an unambiguous encoding of all in a call but the value that Lookup returns.
func (p *Plan) AppendOthers(a *Args, dst []byte) []byte {
	skipLiteral, skipParam := -1, -1
	if p.lookup != nil {
		if o := &p.lookup.values.operands[0]; o.param {
			skipParam = int(o.refs[0]) - 1
		} else {
			skipLiteral = int(o.refs[0])
		}
	}
	// Values has each literal and a zero byte, and then whatever else tells texts apart.
	rest := a.Text.Values
	for i := range a.Text.NumLiterals() {
		var literal []byte
		if literal, rest, _ = bytes.Cut(rest, []byte{0}); i != skipLiteral {
			dst = appendField(dst, literal)
		}
	}
	dst = binary.AppendUvarint(appendField(dst, rest), uint64(len(a.Params)))
	for i, param := range a.Params {
		if i != skipParam {
			dst = appendField(dst, param)
		}
	}
	return appendNumbers(appendNumbers(appendNumbers(dst, a.Types), a.Formats), a.ResultFormats)
}

func appendField(dst, field []byte) []byte {
	if field == nil {
		return append(dst, 0)
	}
	return append(binary.AppendUvarint(dst, uint64(len(field))+1), field...)
}

func appendNumbers[T int16 | uint32](dst []byte, numbers []T) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(numbers)))
	for _, n := range numbers {
		dst = binary.AppendVarint(dst, int64(n))
	}
	return dst
}
