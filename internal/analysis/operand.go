package analysis

import (
	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/slot"
)

// keyType is a type whose equality is reproduced exactly. Any other has the zero keyType.
type keyType struct {
	oid   catalog.OID
	class slot.Class
}

var textKey = keyType{pgtype.TextOID, slot.Text}

func keyTypeOf(c column) keyType {
	if c.item.relation == nil {
		return keyType{}
	}
	return columnKeyType(c.item.relation.Column(c.name))
}

func columnKeyType(c *catalog.Column) keyType {
	if c == nil {
		return keyType{}
	}
	class := catalog.ClassOf(c.Type)
	if class == 0 || class == slot.Text && !c.Bytewise {
		return keyType{}
	}
	return keyType{c.Type, class}
}

// values stands for the values that each call gives to a key. NULL is not among them.
type values struct {
	keyType
	operands []operand
}

// operand is a set of literals, by index, or of parameters, by number.
type operand struct {
	refs           []int32
	param, negated bool
	// array is set if each is an array of values.
	array bool
	// cast is the type that each is first cast to, or 0, and casts is how many follow one another.
	cast  catalog.OID
	casts int
	// usedElsewhere is set if another use may decide the type of an undeclared parameter.
	usedElsewhere bool
}

// valuesOf returns the values of expressions as a key's type, or nil if any is more than a constant.
func (w *walker) valuesOf(key keyType, nodes ...*pg.Node) *values {
	if key.class == 0 || w.inBody {
		return nil
	}
	v := &values{keyType: key}
	for _, n := range nodes {
		o, ok := w.operand(n, key)
		if !ok {
			return nil
		}
		v.operands = append(v.operands, o)
	}
	return w.register(v)
}

// elementsOf is valuesOf for the elements of an array.
func (w *walker) elementsOf(key keyType, array *pg.Node) *values {
	var cast catalog.OID
	if c := array.GetTypeCast(); c != nil {
		if cast = w.keyCast(c, key); cast == 0 || len(c.TypeName.ArrayBounds) == 0 {
			return nil
		}
		array = c.Arg
	}
	if list := array.GetAArrayExpr(); list != nil {
		v := w.valuesOf(key, list.Elements...)
		for i := 0; v != nil && i < len(v.operands); i++ {
			// With no cast, ARRAY makes text of whatever has no type of its own.
			o := &v.operands[i]
			if o.casts++; o.cast == 0 {
				o.cast = cast
			}
		}
		return v
	}
	if array.GetTypeCast() != nil {
		return nil
	}
	v := w.valuesOf(key, array)
	if v != nil {
		v.operands[0].array, v.operands[0].cast = true, cast
	}
	return v
}

func (w *walker) register(v *values) *values {
	w.narrowing.values = append(w.narrowing.values, v)
	for _, o := range v.operands {
		for i := 0; o.param && i < len(o.refs); i++ {
			w.narrowing.keyUses[keyUse{o.refs[i], v.class}]++
		}
	}
	return v
}

func (w *walker) operand(node *pg.Node, key keyType) (o operand, ok bool) {
	for c := node.GetTypeCast(); c != nil; c = node.GetTypeCast() {
		if o.cast = w.keyCast(c, key); o.cast == 0 || len(c.TypeName.ArrayBounds) > 0 {
			return o, false
		}
		node, o.casts = c.Arg, o.casts+1
	}
	if p := node.GetParamRef(); p != nil {
		o.refs, o.param = w.tree.Params(p), true
		return o, true
	}
	constant := node.GetAConst()
	if constant == nil {
		return o, false
	}
	o.refs, o.negated = w.tree.Literals(constant)
	return o, o.refs != nil || constant.Isnull
}

// keyCast returns the target of a cast that keeps a value of the key's class as it is, or 0.
func (w *walker) keyCast(c *pg.TypeCast, key keyType) catalog.OID {
	oids := w.typesNamed(splitName(c.TypeName.GetNames()))
	if len(oids) != 1 || catalog.ClassOf(oids[0]) != key.class || len(c.TypeName.Typmods) > 0 {
		return 0
	}
	return oids[0]
}
