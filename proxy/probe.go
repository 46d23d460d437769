package proxy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/wire"
)

// keyedSettings can change the result of a cacheable read.
var keyedSettings = []string{
	"TimeZone", "DateStyle", "IntervalStyle", "extra_float_digits", "bytea_output", "client_encoding",
	"standard_conforming_strings", "backslash_quote", "array_nulls", "transform_null_equals",
	"default_text_search_config", "lc_monetary", "lc_numeric", "lc_time", "xmlbinary", "xmloption",
	"timezone_abbreviations", "quote_all_identifiers", "row_security", "gin_fuzzy_search_limit",
}

// The probes run under the client's search path, so every name is qualified. They
// answer with JSON in a bytea, which no client encoding touches.
var (
	stateFields = `'PID', pg_catalog.pg_backend_pid(), 'User', current_user, 'SessionUser', session_user,
		'Path', pg_catalog.current_schemas(true), 'SearchPath', pg_catalog.current_setting('search_path'),
		'Isolation', pg_catalog.current_setting('transaction_isolation'),
		'DefaultIsolation', pg_catalog.current_setting('default_transaction_isolation'),
		'StatementTimeout', pg_catalog.current_setting('statement_timeout'),
		'LockTimeout', pg_catalog.current_setting('lock_timeout'),
		'Cache', pg_catalog.current_setting('pgmemo.cache', true),
		'Debug', pg_catalog.current_setting('pgmemo.debug', true),
		'Keyed', array[pg_catalog.current_setting('` + strings.Join(keyedSettings, "'), pg_catalog.current_setting('") + `')]`

	carriedFields = `, 'Role', pg_catalog.current_setting('role'), 'Set', array(
		select array[name, setting] from pg_catalog.pg_settings
		where source operator(pg_catalog.=) 'session' or name operator(pg_catalog.=) 'application_name')`

	tempSQL = asJSON(`'Temp', array(
		select relname from pg_catalog.pg_class where relnamespace operator(pg_catalog.=) pg_catalog.pg_my_temp_schema()
		union select typname from pg_catalog.pg_type where typnamespace operator(pg_catalog.=) pg_catalog.pg_my_temp_schema()
		order by 1), 'TempPlain', ` + analysis.TempPlainSQL)
)

func asJSON(fields string) string {
	return `select pg_catalog.convert_to(pg_catalog.json_build_object(` + fields + `)::pg_catalog.text, 'UTF8')`
}

// report is the probes' answer.
type report struct {
	PID                           uint32
	User, SessionUser, Role       string
	Path, Temp, Keyed             []string
	SearchPath                    string
	TempPlain                     bool
	Isolation, DefaultIsolation   string
	StatementTimeout, LockTimeout string
	Cache, Debug                  string
	Asked                         []*string
	Set                           [][2]string
}

func probeSQL(asked int, carry bool) string {
	var fields strings.Builder
	fields.WriteString(stateFields)
	if carry {
		fields.WriteString(carriedFields)
	}
	separator := ", 'Asked', array["
	for i := range asked {
		fmt.Fprintf(&fields, "%spg_catalog.current_setting(pg_catalog.convert_from($%d, 'UTF8'), true)", separator, i+1)
		separator = ", "
	}
	if asked > 0 {
		fields.WriteString("]")
	}
	return asJSON(fields.String())
}

// probe asks Postgres for the session's state, and with carry also for what rebuilds it.
// It returns no state and no error if the client need not hear that the probe failed.
func (s *session) probe(gen *generation, carry bool) (*state, error) {
	asked := s.settings.asked
	var r report
	ok, err := s.askJSON(probeSQL(len(asked), carry), wire.BinaryArguments(asked...), &r, carry)
	if ok && slices.ContainsFunc(r.Path, isTempSchema) {
		ok, err = s.askJSON(tempSQL, noArguments, &r, carry)
	}
	if !ok || len(r.Asked) != len(asked) {
		return nil, err
	}
	if r.PID != s.link.upstream.Key.PID {
		s.server.foundPooler()
	}
	st := s.newState(gen, &r)
	s.settings.learn(st)
	s.tx.isolated = s.tx.isolated || !s.unengaged() && !isReadCommitted(r.Isolation)
	if carry {
		s.settings.carried, s.settings.uncarried = s.settings.carriedFrom(&r, st), false
	}
	return st, nil
}

func (s *session) askJSON(sql string, arguments []byte, into *report, unprompted bool) (ok bool, err error) {
	a, err := s.ask(func(a *answer) { s.sendOwn(sql, arguments, reply{answer: a}) })
	if err != nil {
		return false, err
	}
	if a.failure != nil {
		code := wire.ErrorField(a.failure, wire.CodeField)
		if !unprompted && (!s.unengaged() || code == codeQueryCanceled) {
			return false, s.refuse(a.failure)
		}
		s.log().Warn("cannot read the session's state", "sqlstate", code)
		return false, nil
	}
	return len(a.data) > 0 && json.Unmarshal(wire.FirstColumn(a.data), into) == nil, nil
}

func (s *session) newState(gen *generation, r *report) *state {
	st := &state{
		spelling:         digestOf(r.Keyed),
		enabled:          r.Cache == "" || isOn(r.Cache),
		debug:            isOn(r.Debug),
		readCommitted:    isReadCommitted(r.DefaultIsolation),
		statementTimeout: parseTimeout(r.StatementTimeout),
		lockTimeout:      parseTimeout(r.LockTimeout),
	}
	// Each session's temporary schema has another number; what matters is where it stands and what it hides.
	if i := slices.IndexFunc(r.Path, isTempSchema); i >= 0 {
		r.Path[i] = "pg_temp"
	}
	st.basis = basis{gen, digestOf([]string{s.db.name, r.User, r.SessionUser, r.SearchPath}, r.Path, r.Temp, r.Keyed)}
	if gen != nil {
		st.scope = gen.analyzer.Scope(analysis.Env{Path: r.Path, SearchPath: r.SearchPath, Temp: r.Temp, TempPlain: r.TempPlain})
	}
	if len(r.Asked) > 0 {
		st.values = make(map[string]*string, len(r.Asked))
		for i, value := range r.Asked {
			st.values[s.settings.asked[i]] = value
		}
	}
	return st
}

// digestOf relies on Postgres's strings holding no zero byte.
func digestOf(lists ...[]string) digest {
	var text []byte
	for _, list := range lists {
		text = fmt.Appendf(text, "%d\x00", len(list))
		for _, item := range list {
			text = append(append(text, item...), 0)
		}
	}
	return sha256.Sum256(text)
}

func isTempSchema(name string) bool { return strings.HasPrefix(name, "pg_temp_") }

func isReadCommitted(level string) bool {
	return level == "read committed" || level == "read uncommitted"
}

func isOn(value string) bool {
	return slices.Contains([]string{"on", "true", "yes", "1"}, strings.ToLower(value))
}

func parseTimeout(shown string) time.Duration {
	timeout, _ := str2duration.ParseDuration(strings.TrimSuffix(shown, "in")) // Postgres writes "min"
	return timeout
}
