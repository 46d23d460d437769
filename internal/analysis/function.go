package analysis

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
)

const (
	immutable = "i"
	volatile  = "v"
)

func (w *walker) candidates(call *pg.FuncCall) []*catalog.Function {
	schema, name := splitName(call.Funcname)
	arguments := len(call.Args)
	if call.AggWithinGroup {
		arguments += len(call.AggOrder)
	}
	return w.functionsNamed(schema, name, arguments)
}

func (w *walker) funcCall(call *pg.FuncCall, l *level) {
	schema, name := splitName(call.Funcname)
	functions := w.candidates(call)
	var types []catalog.OID
	if len(call.Args) == 1 {
		// A type's name can be called like a function, to cast.
		types = w.typesNamed(schema, name)
		for _, oid := range types {
			w.castTo(oid)
		}
		w.cast(types, call.Args[0], l)
	}
	// In FROM, unnest of several arrays is syntax for several calls.
	if len(functions) == 0 && name == "unnest" {
		functions = w.functionsNamed(systemSchema, name, 1)
	}
	if len(functions)+len(types) == 0 {
		w.giveUp(ReasonFunction, name)
	}
	for _, f := range functions {
		w.noteFold(f)
		if !catalog.BuiltIn(f.OID) {
			w.noteResolved()
		} else if w.settingCall(name, call) {
			continue
		}
		w.call(f)
	}
}

// settingCall takes in a call of current_setting or set_config if it can tell the setting's name.
func (w *walker) settingCall(function string, call *pg.FuncCall) bool {
	if function != "current_setting" && function != "set_config" || len(call.Args) == 0 {
		return false
	}
	o, ok := w.operand(call.Args[0], textKey)
	if !ok || len(o.refs) != 1 || o.param && (w.inBody || function == "current_setting") {
		return false
	}
	if function == "set_config" && !w.inBody {
		w.refuse(ReasonVolatile, function)
		w.setSetting("")
		w.plan.sets.given = append(w.plan.sets.given, o)
		return true
	}
	index := int(o.refs[0])
	literal := w.text.Literal(index)
	switch name := string(literal.Value); {
	case !literal.Exact:
		return false
	case function == "set_config":
		w.refuse(ReasonVolatile, function)
		w.setSetting(name)
	default:
		w.readSetting(name)
		if !w.inBody {
			w.plan.fixed = append(w.plan.fixed, fixedLiteral{index, name})
		}
	}
	return true
}

// attributeCall takes in value.name where name is no known column, and so may be a function of the value.
func (w *walker) attributeCall(name string) {
	for _, f := range w.functionsNamed("", name, 1) {
		w.noteFold(f)
		if !catalog.BuiltIn(f.OID) {
			w.noteResolved()
		} else if f.Volatility == immutable || isKeyed(name) {
			// Columns are often named like these: age, date, length.
			continue
		}
		w.call(f)
	}
}

func (w *walker) noteFold(f *catalog.Function) {
	if !w.inBody && (f.Kind == "a" || f.Kind == "w") {
		w.narrowing.folds = true
	}
}

func (w *walker) function(oid catalog.OID) *catalog.Function {
	f := load(w, func() (*catalog.Function, error) { return w.catalog.Function(w.ctx, oid) })
	if f == nil {
		w.giveUp(ReasonFunction, "a dropped function")
	}
	return f
}

func (w *walker) callOID(oid catalog.OID) {
	if f := w.function(oid); f != nil {
		w.call(f)
	}
}

func (w *walker) call(f *catalog.Function) {
	if !w.firstVisit("call", f.OID) {
		return
	}
	defer w.enter()()
	allowed := w.allowed(f)
	w.computes = w.computes || allowed || !catalog.BuiltIn(f.OID) || f.ReturnsSet
	w.vouched = w.vouched || allowed
	name := qualified(f.Schema, f.Name)
	switch compiled := f.Language == "c" || f.Language == "internal"; {
	case catalog.BuiltIn(f.OID):
		w.callBuiltIn(f)
	case f.Kind == "a":
		for _, step := range f.Steps {
			w.callOID(step)
		}
	case compiled && f.Volatility == immutable:
	case compiled && inHarmlessLibrary(f):
		w.callHarmless(f)
	case f.Body != nil:
		w.path, w.inBody = w.pathIn(f), true
		w.expression(f.Body)
	case f.Language == "sql":
		w.path = w.pathIn(f)
		w.body(f.Source, name)
	case f.Language == "plpgsql":
		w.plpgsql(f)
	default:
		w.giveUp(ReasonFunction, name)
	}
	w.expression(f.ArgumentDefaults)
	w.coerce(f.Result)
	for _, p := range f.Parameters {
		w.coerce(p.Type)
	}
}

func (w *walker) allowed(f *catalog.Function) bool {
	return slices.ContainsFunc(w.scope.analyzer.allowed, func(name string) bool {
		return strings.EqualFold(name, f.Name) || strings.EqualFold(name, qualified(f.Schema, f.Name))
	})
}

// body walks SQL that is part of a function.
func (w *walker) body(sql, function string) {
	defer w.enter()()
	w.inBody, w.text = true, new(query.Text)
	w.text.Lex([]byte(sql), query.Dialect{UTF8: true})
	var err error
	if w.tree, err = query.Parse(w.text); err != nil {
		w.giveUp(ReasonFunction, function)
		return
	}
	if literalNamesClock(w.text) {
		w.useClock(function)
	}
	w.statements()
}
