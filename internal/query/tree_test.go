package query

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func repeat(element, separator string, n int) string {
	return strings.Join(slices.Repeat([]string{element}, n), separator)
}

func sequence(format, separator string, n int) string {
	elements := make([]string, n)
	for i := range elements {
		elements[i] = fmt.Sprintf(format, i+1)
	}
	return strings.Join(elements, separator)
}

// valuesOf lists, for each constant and parameter node, what it stands for.
func valuesOf(t *testing.T, sql string) (nodes []string) {
	t.Helper()
	text := lex(sql)
	tree, err := shapeOf(sql).Parse(text)
	if err != nil {
		t.Fatalf("%.60s: %v", sql, err)
	}
	err = protorange.Options{Stable: true}.Range(tree.Stmts[0].ProtoReflect(), func(path protopath.Values) error {
		message, ok := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok {
			return nil
		}
		var values []string
		switch n := message.Interface().(type) {
		case *pg.A_Const:
			indexes, negated := tree.Literals(n)
			for _, i := range indexes {
				values = append(values, map[bool]string{true: "-"}[negated]+string(text.Literal(int(i)).Value))
			}
		case *pg.ParamRef:
			for _, number := range tree.Params(n) {
				values = append(values, fmt.Sprint("$", number))
			}
		default:
			return nil
		}
		nodes = append(nodes, strings.Join(values, " "))
		return nil
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return nodes
}

func TestNodesStandForTheirValues(t *testing.T) {
	const n = 10_000
	numbers := sequence("%d", " ", n)
	for sql, want := range map[string][]string{
		"select 7, -8, -(9.5), - -3, 4 - 5, 'a', $2, date 'b'":        {"7", "-8", "-9.5", "3", "4", "5", "a", "$2", "b"},
		"select true, null, extract(year from 'a') limit all":         {"", "", "", "a", ""},
		"select a in (1, 2, 3)":                                       {"1", "2", "3"},
		"select 0, a in (" + sequence("%d", ",", n) + ", null), 'z'":  {"0", numbers, "", "z"},
		"select array[" + sequence("$%d::int", ",", n) + "]":          {sequence("$%d", " ", n)},
		"select a in (" + sequence("%[1]d,-%[1]d", ",", n) + ")":      {numbers, sequence("-%d", " ", n)},
		"values " + sequence("(%[1]d,'%[1]d')", ",", n) + ",(0,null)": {numbers, numbers, "0", ""},
		"select a in (select " + repeat("1", ",", 20) + ")":           slices.Repeat([]string{"1"}, 20),
		"select s.values" + repeat("(1)", ",", 20):                    slices.Repeat([]string{"1"}, 20),
	} {
		if got := valuesOf(t, sql); !slices.Equal(got, want) {
			t.Errorf("%.60s: %.40q, want %.40q", sql, got, want)
		}
	}
}

func TestDeepStatementsNeverReachTheParser(t *testing.T) {
	chain := repeat("1", "+", 1000)
	for name, sql := range map[string]string{
		"sum":          "select " + repeat("1", "+", 90_000),
		"casts":        "select 1" + repeat("::int", "", 90_000),
		"negations":    "select " + repeat("not", " ", 90_000) + " true",
		"brackets":     "select " + repeat("(", "", 50_000) + "1" + repeat(")", "", 50_000),
		"unions":       repeat("select 1, 2", " union ", 30_000),
		"joins":        "select from a " + repeat("join b on c and d", " ", 30_000),
		"betweens":     "select 1 " + repeat("between 1 and 2 is true", " ", 30_000),
		"cases":        "select " + repeat(chain+"+case when a and b then 1 end", "+", 80),
		"nested sums":  "select " + repeat("f(1,", "", 80) + "1" + repeat(")+"+chain, "", 80),
		"labels":       repeat("select 1 case union "+repeat("select", " union ", 1000)+" 1 end", " union ", 80),
		"in a list":    "select a in (" + repeat("1", ",", 20) + "," + repeat("1", "+", 90_000) + ")",
		"deep and big": "select f(" + repeat("a", ",", 90_000) + ")+" + chain,
		"huge":         "select a in (" + repeat("1", ",", maxShapeBytes/4) + ")",
	} {
		if _, err := Parse(lex(sql)); err != errTooLarge { //nolint:errorlint // the parser's own errors are wrapped
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLargeFlatStatementsAreParsed(t *testing.T) {
	for name, sql := range map[string]string{
		"ors":    "select from t where " + repeat("a = 1 and b between 1 and 2", " or ", 2000),
		"whens":  "update t set a = case " + repeat("when id = 1 then 2", " ", 2000) + " end",
		"unions": repeat("select 1, 2", " union all ", 500),
		"script": repeat("insert into t values (1)", ";", 2000),
		"sum":    "select " + repeat("1", "+", maxDepth/2-1),
	} {
		if _, err := Parse(lex(sql)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
