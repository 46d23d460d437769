package wire

import "bytes"

// The decoders return slices of the message, which last as long as it does.

// maxName is how many bytes of a statement's or portal's name Postgres tells apart.
const maxName = 63

func (c *cursor) name() []byte {
	name := c.text()
	return name[:min(len(name), maxName)]
}

// DecodeQuery returns the text of a Query.
func DecodeQuery(m Message) ([]byte, error) {
	c := cursor{rest: m.Body()}
	sql := c.text()
	return sql, c.end()
}

// DecodeParse returns the fields of a Parse. types is the count and the OIDs as they were sent.
func DecodeParse(m Message) (name, sql, types []byte, err error) {
	c := cursor{rest: m.Body()}
	name, sql = c.name(), c.text()
	types = c.rest
	c.take(4 * int(c.uint16()))
	return name, sql, types, c.end()
}

// AppendOIDs decodes the types of a Parse, or the body of a ParameterDescription.
func AppendOIDs(dst []uint32, types []byte) []uint32 {
	c := cursor{rest: types}
	for n := c.uint16(); n > 0 && !c.broken; n-- {
		dst = append(dst, c.uint32())
	}
	return dst
}

// DecodeBind returns the names in a Bind, and the rest undecoded.
func DecodeBind(m Message) (portal, statement, arguments []byte, err error) {
	c := cursor{rest: m.Body()}
	portal, statement = c.name(), c.name()
	arguments = c.take(len(c.rest))
	return portal, statement, arguments, c.end()
}

// Arguments is the part of a Bind after its names.
type Arguments struct {
	Formats       []int16
	Values        [][]byte
	ResultFormats []int16
}

// Decode fills a, reusing its slices.
func (a *Arguments) Decode(arguments []byte) error {
	c := cursor{rest: arguments}
	a.Formats = c.formats(a.Formats[:0])
	a.Values = a.Values[:0]
	for n := c.uint16(); n > 0 && !c.broken; n-- {
		a.Values = append(a.Values, c.value())
	}
	a.ResultFormats = c.formats(a.ResultFormats[:0])
	return c.end()
}

func (c *cursor) formats(dst []int16) []int16 {
	for n := c.uint16(); n > 0 && !c.broken; n-- {
		dst = append(dst, int16(c.uint16()))
	}
	return dst
}

// DecodeTarget returns what a Describe or Close refers to.
func DecodeTarget(m Message) (kind byte, name []byte, err error) {
	c := cursor{rest: m.Body()}
	kind, name = c.uint8(), c.name()
	return kind, name, c.end()
}

// DecodeExecute returns the portal and the row limit, which is zero for none.
func DecodeExecute(m Message) (portal []byte, limit uint32, err error) {
	c := cursor{rest: m.Body()}
	portal, limit = c.name(), c.uint32()
	return portal, limit, c.end()
}

// DecodeParameterStatus returns a setting's name and value.
func DecodeParameterStatus(m Message) (name, value string) {
	c := cursor{rest: m.Body()}
	return string(c.text()), string(c.text())
}

// Tag returns the tag of a CommandComplete.
func Tag(m Message) []byte {
	c := cursor{rest: m.Body()}
	return c.text()
}

// FirstColumn returns the first value of a DataRow.
func FirstColumn(m Message) []byte {
	c := cursor{rest: m.Body()}
	c.uint16()
	return c.value()
}

// The fields of an ErrorResponse that pgmemo reads.
const (
	SeverityField = 'V'
	CodeField     = 'C'
	WhereField    = 'W'
	MessageField  = 'M'
)

// ErrorField returns one field of an ErrorResponse.
func ErrorField(m Message, field byte) string {
	c := cursor{rest: m.Body()}
	for kind := c.uint8(); kind != 0; kind = c.uint8() {
		if value := c.text(); kind == field {
			return string(value)
		}
	}
	return ""
}

// SameRowType reports whether two RowDescription or NoData messages agree in
// what Postgres compares when it plans a prepared statement again: names, types and modifiers.
func SameRowType(a, b Message) bool {
	const originSize, typeSize, formatSize = 6, 10, 2
	x, y := cursor{rest: a.Body()}, cursor{rest: b.Body()}
	columns := x.uint16()
	if a.Type() != b.Type() || columns != y.uint16() {
		return false
	}
	for range columns {
		sameName := bytes.Equal(x.text(), y.text())
		x.take(originSize)
		y.take(originSize)
		if !sameName || !bytes.Equal(x.take(typeSize), y.take(typeSize)) {
			return false
		}
		x.take(formatSize)
		y.take(formatSize)
	}
	return true
}
