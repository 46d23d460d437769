package catalog

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// Expression is what an expression or query that Postgres stores parsed can reach. Its names are already resolved.
type Expression struct {
	Relations, Functions, Types []OID
	// Written are the targets of the writes in it.
	Written []OID
	// Settings are the constant names passed to current_setting. Those calls are not among Functions.
	Settings []string
	// Parsed are the types that it converts text to at run time.
	Parsed []OID
	// Domains are those whose checks it runs.
	Domains []OID
	// Clock is set by CURRENT_DATE and its kin, Locks by FOR UPDATE and its kin.
	Clock, Locks, Samples, SystemColumns bool
	// Unknown names a construct that is not understood.
	Unknown string
}

// inertNodes do nothing beyond what their children and their function and type fields say.
var inertNodes = strings.Fields(`AGGREF ALIAS ARRAY ARRAYCOERCEEXPR ARRAYEXPR BOOLEANTEST BOOLEXPR CASE CASEEXPR
	CASETESTEXPR CASEWHEN COALESCE COALESCEEXPR COERCETODOMAINVALUE COLLATE COLLATEEXPR COMMONTABLEEXPR
	CONST CONVERTROWTYPEEXPR CTECYCLECLAUSE CTESEARCHCLAUSE DISTINCTEXPR FIELDSELECT FIELDSTORE FROMEXPR GROUPINGFUNC
	GROUPINGSET INFERENCEELEM JOINEXPR JSONBEHAVIOR JSONCONSTRUCTOREXPR JSONEXPR JSONFORMAT JSONISPREDICATE JSONRETURNING
	JSONTABLEPATH JSONTABLEPATHSCAN JSONTABLESIBLINGJOIN JSONVALUEEXPR MINMAX MINMAXEXPR NAMEDARGEXPR NULLIFEXPR NULLTEST
	ONCONFLICTEXPR OPEXPR PARAM RANGETBLFUNCTION RANGETBLREF RELABELTYPE ROW ROWEXPR RTEPERMISSIONINFO SCALARARRAYOPEXPR
	SETOPERATIONSTMT SETTODEFAULT SORTGROUPCLAUSE SUBLINK SUBSCRIPTINGREF TABLEFUNC TARGETENTRY WHEN WINDOWCLAUSE
	WINDOWFUNC XMLEXPR ROWCOMPARE ROWCOMPAREEXPR NOTIFY NOTIFYSTMT`)

var (
	functionFields = []string{":funcid", ":opfuncid", ":aggfnoid", ":winfnoid"}
	typeFields     = []string{":vartype", ":consttype", ":funcresulttype", ":opresulttype", ":resulttype", ":aggtype",
		":wintype", ":paramtype", ":casetype", ":coalescetype", ":minmaxtype", ":refrestype", ":typeId"}
	currentSetting = []OID{2077, 3294}
)

// UnmarshalJSON reads a pg_node_tree from a JSON string.
func (e *Expression) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	*e = summarize(text)
	return nil
}

func summarize(text string) (e Expression) {
	tree, ok := parseTree(text)
	if !ok {
		return Expression{Unknown: "an unreadable definition"}
	}
	e.visit(tree)
	for _, oids := range []*[]OID{&e.Relations, &e.Functions, &e.Types, &e.Written, &e.Parsed, &e.Domains} {
		slices.Sort(*oids)
		*oids = slices.Compact(*oids)
	}
	return e
}

func (e *Expression) visit(n node) {
	switch n.kind {
	case "":
	case "QUERY":
		tables := n.value(":rtable").items
		if target := int(n.value(":resultRelation").oid()); target > 0 && target <= len(tables) {
			e.Written = append(e.Written, tables[target-1].value(":relid").oid())
		}
	case "RTE", "RANGETBLENTRY":
		if relation := n.value(":relid").oid(); relation != 0 {
			e.Relations = append(e.Relations, relation)
		}
	case "VAR":
		e.SystemColumns = e.SystemColumns || strings.HasPrefix(n.value(":varattno").token, "-")
	case "ROWMARKCLAUSE":
		e.Locks = true
	case "TABLESAMPLECLAUSE":
		e.Samples = true
	case "SQLVALUEFUNCTION":
		e.Clock = e.Clock || n.value(":type").oid() != pgtype.NameOID
	case "COERCEVIAIO":
		e.Parsed = append(e.Parsed, n.value(":resulttype").oid())
	case "COERCETODOMAIN":
		e.Domains = append(e.Domains, n.value(":resulttype").oid())
	case "FUNCEXPR":
		if name, ok := settingName(n); ok {
			e.Settings = append(e.Settings, name)
			e.visit(n.value(":args"))
			return
		}
	default:
		if !slices.Contains(inertNodes, n.kind) {
			e.Unknown = n.kind
		}
	}
	for i, item := range n.items {
		switch {
		case item.token == "":
			e.visit(item)
		case n.kind == "" || i+1 == len(n.items) || n.items[i+1].oid() == 0:
		case slices.Contains(functionFields, item.token):
			e.Functions = append(e.Functions, n.items[i+1].oid())
		case slices.Contains(typeFields, item.token):
			e.Types = append(e.Types, n.items[i+1].oid())
		}
	}
}

// settingName returns the name in a call of current_setting with a constant.
func settingName(call node) (string, bool) {
	args := call.value(":args").items
	if !slices.Contains(currentSetting, call.value(":funcid").oid()) || len(args) == 0 || args[0].kind != "CONST" {
		return "", false
	}
	// The value is written as: length [ four bytes of header, the text ]
	const before = 6
	datum := args[0].field(":constvalue")
	if len(datum) <= before {
		return "", false
	}
	var name []byte
	for _, item := range datum[before : len(datum)-1] {
		b, err := strconv.ParseInt(item.token, 10, 16)
		if err != nil {
			return "", false
		}
		name = append(name, byte(b))
	}
	return string(name), true
}

func (n node) oid() OID {
	oid, err := strconv.ParseUint(n.token, 10, 32)
	if err != nil {
		return 0
	}
	return OID(oid)
}
