package analysis

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

var elementTypes = map[catalog.OID]catalog.OID{
	pgtype.Int2ArrayOID: pgtype.Int2OID, pgtype.Int4ArrayOID: pgtype.Int4OID, pgtype.Int8ArrayOID: pgtype.Int8OID,
	pgtype.UUIDArrayOID: pgtype.UUIDOID, pgtype.TextArrayOID: pgtype.TextOID, pgtype.VarcharArrayOID: pgtype.VarcharOID,
}

// datum is one literal or parameter of a call.
type datum struct {
	data []byte
	// typ is 0 if the context decides it.
	typ          catalog.OID
	null, binary bool
	// exact is set if any text in data is UTF-8.
	exact bool
}

// datum returns one of an operand's values, unless the call lacks it.
func (o *operand) datum(a *Args, ref int32) (datum, bool) {
	if !o.param {
		literal := a.Text.Literal(int(ref))
		d := datum{data: literal.Value, exact: literal.Exact}
		if literal.Class == query.Int4 || literal.Class == query.Int8 {
			d.typ, d.exact = pgtype.Int8OID, true
		}
		return d, d.typ != 0 || literal.Class == query.String
	}
	i := int(ref) - 1
	if i < 0 || i >= len(a.Params) {
		return datum{}, false
	}
	d := datum{data: a.Params[i], null: a.Params[i] == nil, binary: isBinary(a.Formats, i)}
	if i < len(a.Types) && a.Types[i] != pgtype.UnknownOID {
		d.typ = a.Types[i]
	}
	d.exact = a.Dialect.UTF8 || !slices.ContainsFunc(d.data, func(c byte) bool { return c >= 0x80 })
	return d, d.typ != 0 || !o.usedElsewhere
}

func isBinary(formats []int16, i int) bool {
	if len(formats) == 1 {
		i = 0
	}
	return i < len(formats) && formats[i] != 0
}

// appendTo appends the call's values to dst. ok is false if any is not understood, or v is nil.
func (v *values) appendTo(dst []slot.Value, a *Args) (_ []slot.Value, ok bool) {
	if v == nil {
		return dst, false
	}
	for i := range v.operands {
		o := &v.operands[i]
		for _, ref := range o.refs {
			d, ok := o.datum(a, ref)
			switch {
			case !ok || v.class == slot.Text && !d.exact:
				return dst, false
			case d.null:
				continue
			case o.array:
				dst, ok = appendArray(dst, v.class, d)
			default:
				var value slot.Value
				value, ok = o.scalar(v.class, d)
				dst = append(dst, value)
			}
			if !ok {
				return dst, false
			}
		}
	}
	return dst, true
}

func (o *operand) scalar(class slot.Class, d datum) (slot.Value, bool) {
	switch own := catalog.ClassOf(d.typ); {
	case d.typ == 0 && d.binary && o.cast == 0 && o.casts > 0:
		return 0, false
	case d.typ == 0 || own == class:
	case own == slot.Text && o.cast != 0:
		d.binary = false
	case d.typ != pgtype.NumericOID || class != slot.Integer || d.binary:
		return 0, false
	}
	value, ok := decode(class, d.data, d.binary)
	if o.negated {
		value = -value
	}
	return value, ok
}

func decode(class slot.Class, data []byte, isBinary bool) (slot.Value, bool) {
	if isBinary {
		return class.FromBinary(data)
	}
	return class.FromText(data)
}

func appendArray(dst []slot.Value, class slot.Class, d datum) ([]slot.Value, bool) {
	switch {
	case d.typ != 0 && catalog.ClassOf(elementTypes[d.typ]) != class:
		return dst, false
	case d.binary:
		return appendBinaryArray(dst, class, d.data)
	}
	return appendTextArray(dst, class, d.data)
}

func appendBinaryArray(dst []slot.Value, class slot.Class, data []byte) ([]slot.Value, bool) {
	const header, perDimension = 12, 8
	if len(data) < header {
		return dst, false
	}
	dimensions := binary.BigEndian.Uint32(data)
	start := header + perDimension*int(min(dimensions, 1))
	if dimensions > 1 || len(data) < start || catalog.ClassOf(binary.BigEndian.Uint32(data[8:])) != class {
		return dst, false
	}
	for data = data[start:]; len(data) > 0; {
		element, rest, ok := cutField(data)
		if ok && element != nil {
			var value slot.Value
			value, ok = class.FromBinary(element)
			dst = append(dst, value)
		}
		if !ok {
			return dst, false
		}
		data = rest
	}
	return dst, true
}

// cutField splits off a value that follows its length, as in arrays and rows. NULL is nil.
func cutField(data []byte) (field, rest []byte, ok bool) {
	if len(data) < 4 {
		return nil, nil, false
	}
	length, rest := int(int32(binary.BigEndian.Uint32(data))), data[4:]
	switch {
	case length < 0:
		return nil, rest, true
	case length > len(rest):
		return nil, nil, false
	}
	return rest[:length], rest[length:], true
}

// appendTextArray reads an array of one dimension, in the spellings that drivers use.
func appendTextArray(dst []slot.Value, class slot.Class, text []byte) ([]slot.Value, bool) {
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' || bytes.IndexByte(text, '\\') >= 0 {
		return dst, false
	}
	for rest, more := text[1:len(text)-1], len(text) > 2; more; {
		var element []byte
		if rest = bytes.TrimLeft(rest, " "); len(rest) > 0 && rest[0] == '"' {
			var closed bool
			if element, rest, closed = bytes.Cut(rest[1:], []byte(`"`)); !closed {
				return dst, false
			}
			if rest, more = bytes.CutPrefix(rest, []byte(",")); !more && len(rest) > 0 {
				return dst, false
			}
		} else {
			element, rest, more = bytes.Cut(rest, []byte(","))
			if element = bytes.TrimRight(element, " "); bytes.ContainsAny(element, "\"{}\t\n\r\v\f") {
				return dst, false
			}
			// Without array_nulls the word is text, and a value too many costs nothing.
			if class != slot.Text && bytes.EqualFold(element, []byte("null")) {
				continue
			}
		}
		value, ok := class.FromText(element)
		if !ok {
			return dst, false
		}
		dst = append(dst, value)
	}
	return dst, true
}
