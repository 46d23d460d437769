package query

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// longList is the length from which a list is collapsed before it is parsed.
const longList = 16

var (
	errUnreadable = errors.New("the statement cannot be split into tokens")
	errTooLarge   = errors.New("the statement is too large or too deeply nested to parse")
)

// placeholders stand in for literals, so that one tree is true of every text of a shape.
var placeholders = [...]string{Int4: "1", Int8: "4294967296", Numeric: "1.5", String: "''", Bits: "B'0'"}

// Tree is the parse tree of a shape. It is shared and must not be changed.
//
// Its constants are placeholders of the right class, and a long IN, ARRAY or VALUES list has
// only one element of each form. So a constant or parameter node stands for a set of
// values, which Literals and Params give. The sets of one element are parallel.
type Tree struct {
	Stmts []*pg.RawStmt

	sql    string
	values []site
}

// site is a literal or parameter in the text that was parsed.
type site struct {
	location int32
	refs     []int32
}

// Parse parses t, unless that would be unsafe or slow. Its errors quote no literal.
func Parse(t *Text) (*Tree, error) {
	tokens, err := boundedTokens(t.Shape)
	if err != nil {
		return nil, err
	}
	return parseTokens(tokens)
}

// Parse returns the tree of s, given any text of that shape.
func (s *Shape) Parse(t *Text) (*Tree, error) {
	if tree := s.tree.Value(); tree != nil {
		return tree, nil
	}
	return Parse(t)
}

// boundedTokens returns the tokens of a shape. With an error it returns only the first few.
func boundedTokens(shape []byte) ([]token, error) {
	front := func() []token { return tokenize(string(shape[:min(len(shape), maxNesting*2)])) }
	if len(shape) > maxShapeBytes {
		return front(), errTooLarge
	}
	if len(shape) > 0 && shape[len(shape)-2] == unreadable {
		return front(), errUnreadable
	}
	tokens := tokenize(string(shape))
	if nestsTooDeeply(tokens) {
		return front(), errTooLarge
	}
	return tokens, nil
}

func parseTokens(tokens []token) (*Tree, error) {
	c := collapse(tokens, longList, nil)
	if tooLarge(c.tokens) {
		return nil, errTooLarge
	}
	tree := new(Tree)
	var sql strings.Builder
	for i, t := range c.tokens {
		if t.isValue() {
			refs := c.refs[i]
			if refs == nil {
				refs = []int32{t.ref}
			}
			tree.values = append(tree.values, site{int32(sql.Len()), refs})
		}
		if t.isLiteral() {
			t.text = placeholders[t.class()]
		}
		sql.WriteString(t.text)
		sql.WriteByte(' ')
	}
	tree.sql = sql.String()
	result, err := pg.Parse(tree.sql)
	if err != nil {
		return nil, fmt.Errorf("parse: %w", err)
	}
	tree.Stmts = result.Stmts
	return tree, nil
}

// Literals returns the indexes of the literals that c stands for, and whether a minus sign applies to them.
// It returns none for a constant that a keyword made, such as TRUE; that node holds its real value.
func (t *Tree) Literals(c *pg.A_Const) (indexes []int32, negated bool) {
	if c.Location < 0 || c.Isnull || int(c.Location) >= len(t.sql) {
		return nil, false
	}
	// The grammar folds signs into a number, which then starts at the first of them.
	indexes = t.refsAt(int32(len(t.sql) - len(strings.TrimLeft(t.sql[c.Location:], "+-( "))))
	return indexes, indexes != nil && (c.GetIval().GetIval() < 0 || strings.HasPrefix(c.GetFval().GetFval(), "-"))
}

// Params returns the numbers, counted from one, of the parameters that p stands for.
func (t *Tree) Params(p *pg.ParamRef) []int32 {
	if refs := t.refsAt(p.Location); refs != nil {
		return refs
	}
	return []int32{p.Number}
}

func (t *Tree) refsAt(location int32) []int32 {
	if i, found := t.siteFrom(location); found {
		return t.values[i].refs
	}
	return nil
}

// siteFrom finds the first site at or after location.
func (t *Tree) siteFrom(location int32) (i int, found bool) {
	return slices.BinarySearchFunc(t.values, location, func(s site, at int32) int { return cmp.Compare(s.location, at) })
}
