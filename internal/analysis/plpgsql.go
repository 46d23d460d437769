package analysis

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
)

const (
	maxProcedureBytes = 64 << 10
	maxRowVariables   = 8

	triggerType catalog.OID = 2279
	voidType    catalog.OID = 2278

	errorLevel = 21
	// The parse modes of an embedded piece of SQL; those above are assignments.
	statementMode  = 0
	expressionMode = 2
)

// plainParts run nothing but the SQL that they hold.
var plainParts = strings.Fields(`function var rec recfield row exception_block exception condition if_elsif case_when
	raise_option diag_item stmt_block stmt_assign stmt_if stmt_case stmt_loop stmt_while stmt_fori stmt_fors
	stmt_foreach_a stmt_exit stmt_return stmt_return_next stmt_return_query stmt_raise stmt_assert stmt_execsql
	stmt_perform stmt_getdiag type expr`)

// object is a part of a PL/pgSQL parse tree.
type object = map[string]any

// assignments are the columns that a trigger may set in the row being written.
type assignments struct {
	columns []string
	all     bool
}

// procedure walks one PL/pgSQL function.
type procedure struct {
	*walker
	name     string
	datums   []any
	assigned assignments
}

// plpgsql walks a PL/pgSQL function and returns what it may set, were it a trigger.
func (w *walker) plpgsql(f *catalog.Function) assignments {
	defer w.enter()()
	p := procedure{walker: w, name: qualified(f.Schema, f.Name)}
	tree, ok := parseProcedure(f)
	p.datums, _ = child(tree, "PLpgSQL_function")["datums"].([]any)
	if !ok || initializesRecord(f.Source, p.datums) {
		w.giveUp(ReasonFunction, p.name)
		return assignments{all: true}
	}
	// Assignments convert through text unseen, so the author's own doubt counts.
	if f.Volatility == volatile {
		w.refuse(ReasonVolatile, p.name)
	}
	w.path = w.pathIn(f)
	p.visit(tree)
	return p.assigned
}

// header declares f to the parser, which knows no types. It takes a type with a schema for a record.
func header(f *catalog.Function, records []string) string {
	var parameters []string
	for _, p := range f.Parameters {
		words := []string{"", "", "text"}
		if p.Mode == "o" || p.Mode == "b" || p.Mode == "t" {
			words[0] = "out"
		}
		if p.Name != "" {
			words[1] = pgx.Identifier{p.Name}.Sanitize()
		}
		parameters = append(parameters, strings.Join(words, " "))
	}
	for _, name := range records {
		parameters = append(parameters, pgx.Identifier{name}.Sanitize()+" some_schema.some_type")
	}
	result := "text"
	switch {
	case f.ReturnsSet:
		result = "setof record"
	case f.Result == triggerType:
		result = "trigger"
	case f.Result == voidType:
		result = "void"
	}
	return "create function f(" + strings.Join(parameters, ",") + ") returns " + result
}

var unknownField = regexp.MustCompile(`^"([^.]+)\.[^.]+" is not a known variable`)

// parseProcedure parses f's body. The parser takes a variable of a table's type for a scalar, and refuses
// to assign to its fields until it finds a record of that name among the parameters.
func parseProcedure(f *catalog.Function) (object, bool) {
	if len(f.Source) > maxProcedureBytes {
		return nil, false
	}
	body := " language plpgsql as '" + strings.ReplaceAll(f.Source, "'", "''") + "'"
	var records []string
	text, err := pg.ParsePlPgSqlToJSON(header(f, nil) + body)
	for err != nil && len(records) < maxRowVariables && unknownField.MatchString(err.Error()) {
		records = append(records, unknownField.FindStringSubmatch(err.Error())[1])
		text, err = pg.ParsePlPgSqlToJSON(header(f, records) + body)
	}
	var functions []object
	if err != nil || json.Unmarshal([]byte(text), &functions) != nil || len(functions) != 1 {
		return nil, false
	}
	return functions[0], true
}

// initialized matches, in a shape in lower case, the name of a variable that is declared with a value.
var initialized = regexp.MustCompile(`; ("[^"]*"|[^ ;]+) [^;.:=[][^;]* (?::=|=|default) `)

// initializesRecord reports whether a record is declared with a value, which the parse tree leaves out.
func initializesRecord(source string, datums []any) bool {
	var text query.Text
	text.Lex([]byte(source), query.Dialect{UTF8: true})
	names := map[string]bool{}
	statements := strings.ReplaceAll(" "+strings.ToLower(string(text.Shape)), " declare ", " ; ")
	for _, match := range initialized.FindAllStringSubmatch(statements, -1) {
		names[strings.Trim(match[1], `"`)] = true
	}
	return slices.ContainsFunc(datums, func(datum any) bool {
		name, _ := child(datum, "PLpgSQL_rec")["refname"].(string)
		return names[strings.ToLower(name)]
	})
}

func child(value any, key string) object {
	parent, _ := value.(object)
	found, _ := parent[key].(object)
	return found
}

func (p *procedure) visit(value any) {
	switch v := value.(type) {
	case []any:
		for _, element := range v {
			p.visit(element)
		}
	case object:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if kind, ok := strings.CutPrefix(key, "PLpgSQL_"); ok {
				p.part(kind, child(v, key))
			}
			p.visit(v[key])
		}
	}
}

func (p *procedure) part(kind string, fields object) {
	if !slices.Contains(plainParts, kind) || fields["dynquery"] != nil || fields["cursor_explicit_expr"] != nil {
		p.giveUp(ReasonFunction, p.name)
		p.assigned.all = true
	}
	switch kind {
	case "expr":
		p.sql(fields)
	case "type":
		// A type that is copied from a column has a percent sign, and those that the parser adds are built in.
		name, _ := fields["typname"].(string)
		if !strings.Contains(name, "%") && !strings.HasPrefix(name, systemSchema+".") && name != "UNKNOWN" {
			p.body("select null::"+name, p.name)
		}
	case "var":
		if name := fields["refname"]; name == "new" || name == "old" {
			p.assigned.all = true
		}
	case "stmt_raise":
		if level, _ := fields["elog_level"].(float64); level < errorLevel {
			p.refuse(ReasonVolatile, p.name)
		}
	case "stmt_assign", "stmt_foreach_a":
		p.assignDatum(fields["varno"])
	case "diag_item":
		p.assignDatum(fields["target"])
	case "stmt_execsql":
		p.assign(fields["target"])
	case "stmt_fors":
		p.assign(fields["var"])
	case "stmt_return":
		result, _ := child(fields["expr"], "PLpgSQL_expr")["query"].(string)
		switch strings.ToLower(strings.TrimSpace(result)) {
		case "", "new", "old", "null":
		default:
			p.assigned.all = true
		}
	}
}

func (p *procedure) sql(expr object) {
	sql, _ := expr["query"].(string)
	switch mode, _ := expr["parseMode"].(float64); mode {
	case statementMode:
	case expressionMode:
		sql = "select " + sql
	default:
		target, value, _ := strings.Cut(sql, "=")
		sql = "select " + strings.TrimSuffix(target, ":") + ", " + value
	}
	p.body(sql, p.name)
}

func (p *procedure) assignDatum(number any) {
	// Zero is left out of the tree.
	if n, _ := number.(float64); int(n) < len(p.datums) {
		p.assign(p.datums[int(n)])
	}
}

// assign notes an assignment. Any record counts as the row being written if it has the name of one.
func (p *procedure) assign(datum any) {
	if name, ok := child(datum, "PLpgSQL_recfield")["fieldname"].(string); ok {
		p.assigned.columns = append(p.assigned.columns, name)
	}
	if name := child(datum, "PLpgSQL_rec")["refname"]; name == "new" || name == "old" {
		p.assigned.all = true
	}
	fields, _ := child(datum, "PLpgSQL_row")["fields"].([]any)
	for _, field := range fields {
		if f, ok := field.(object); ok {
			p.assignDatum(f["varno"])
		}
	}
}
