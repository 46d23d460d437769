package analysis

import (
	"path"
	"slices"
	"strings"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
)

var (
	// keyedFunctions are marked stable in some form, but depend only on settings that are part of every key.
	keyedFunctions = strings.Fields(`age anytextcat array_to_json array_to_string concat concat_ws convert convert_from
		convert_to current_database current_schema current_schemas current_user date enum_first enum_last enum_range extract
		format generate_series get_current_ts_config in_range interval_pl_timestamptz json_agg json_agg_strict
		json_build_array json_build_object json_object_agg json_object_agg_strict json_object_agg_unique
		json_object_agg_unique_strict json_to_tsvector jsonb_agg jsonb_agg_strict jsonb_build_array jsonb_build_object
		jsonb_object_agg jsonb_object_agg_strict jsonb_object_agg_unique jsonb_object_agg_unique_strict jsonb_to_tsvector
		length make_timestamptz money numeric overlaps phraseto_tsquery plainto_tsquery quote_literal quote_nullable
		row_to_json session_user textanycat time timestamp timestamptz timezone to_char to_date to_json to_jsonb to_number
		to_timestamp to_tsquery to_tsvector ts_headline ts_match_tq ts_match_tt websearch_to_tsquery xml xml_is_well_formed`)
	// keyedPrefixes cover the arithmetic and comparisons of dates and times, and date_trunc and date_part.
	keyedPrefixes = []string{"date_", "timestamp_", "timestamptz_"}
	// parsers are keyed too, but turn text from anywhere into any type.
	parsers = strings.Fields(`json_populate_record json_populate_recordset json_to_record json_to_recordset
		jsonb_populate_record jsonb_populate_recordset jsonb_to_record jsonb_to_recordset`)
	clocks = strings.Fields(`now transaction_timestamp statement_timestamp clock_timestamp timeofday timetz`)
	// selectors return one of their arguments.
	selectors = strings.Fields(`min max lag lead first_value last_value any_value`)
	// runners run a query that is given as text, or a whole view.
	runners = strings.Fields(`query_to_xml query_to_xmlschema query_to_xml_and_xmlschema cursor_to_xml table_to_xml
		table_to_xml_and_xmlschema schema_to_xml schema_to_xml_and_xmlschema database_to_xml database_to_xml_and_xmlschema
		ts_stat ts_rewrite`)
	// harmlessLibraries are extensions none of whose functions writes a row.
	harmlessLibraries = strings.Fields(`uuid-ossp pgcrypto pg_trgm unaccent citext hstore ltree fuzzystrmatch _int
		pg_stat_statements`)

	sessionEffects = map[string]query.Effects{
		"nextval": query.Sequences, "currval": query.Sequences, "lastval": query.Sequences, "setval": query.Sequences,
		"pg_advisory_lock": query.Pins, "pg_advisory_lock_shared": query.Pins,
		"pg_try_advisory_lock": query.Pins, "pg_try_advisory_lock_shared": query.Pins,
		"setseed": query.Pins, "pg_backup_start": query.Pins, "pg_start_backup": query.Pins,
		"pg_replication_origin_session_setup": query.Pins, "pg_create_logical_replication_slot": query.Pins,
		"pg_create_physical_replication_slot": query.Pins, "set_limit": query.Settings | query.Pins,
		"pg_prepared_statement": query.Introspects, "pg_cursor": query.Introspects,
	}
)

// callBuiltIn takes in a function that comes with Postgres. None writes a row of a user's table by itself.
func (w *walker) callBuiltIn(f *catalog.Function) {
	name := f.Name
	switch {
	case f.Volatility == immutable:
	case slices.Contains(clocks, name), name == "age" && len(f.Arguments) == 1:
		w.useClock(name)
	case slices.Contains(parsers, name):
		if w.parser == "" && !w.vouched {
			w.parser = name
		}
	case isKeyed(name):
	case slices.Contains(runners, name):
		w.giveUp(ReasonVolatile, name)
	case name == "current_setting":
		w.refuse(ReasonSetting, "a name that is not constant")
	case name == "set_config":
		w.refuse(ReasonVolatile, name)
		w.setSetting("")
		w.plan.sets.unknown = true
	default:
		w.callHarmless(f)
	}
}

func isKeyed(name string) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return slices.Contains(keyedFunctions, name) || slices.ContainsFunc(keyedPrefixes, hasPrefix) && !strings.HasSuffix(name, "_in")
}

// callHarmless takes in a function whose result cannot be kept, but which writes no row.
func (w *walker) callHarmless(f *catalog.Function) {
	w.refuse(ReasonVolatile, f.Name)
	w.affect(sessionEffects[f.Name])
}

func inHarmlessLibrary(f *catalog.Function) bool {
	return slices.Contains(harmlessLibraries, path.Base(f.Library))
}

// readSetting notes that the answer depends on a setting. Only custom ones are taken into keys on demand.
func (w *walker) readSetting(name string) {
	if !strings.Contains(name, ".") {
		w.refuse(ReasonSetting, "not a custom setting")
		return
	}
	w.plan.Settings = append(w.plan.Settings, strings.ToLower(name))
}
