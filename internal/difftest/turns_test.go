package difftest

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	// onlooker reads while the others are in the middle of a transaction. No DDL touches its table.
	onlooker = "o"

	randomSetup = `setup: CREATE TABLE t (id int PRIMARY KEY, v int); CREATE SCHEMA other;
 CREATE TABLE u (id int); CREATE TABLE other.u (id int); INSERT INTO other.u VALUES (7);
 CREATE FUNCTION bump() RETURNS int LANGUAGE plpgsql AS $$BEGIN EXECUTE 'UPDATE t SET v = v + 100'; RETURN 1; END$$;
 CREATE PROCEDURE half() LANGUAGE plpgsql AS $$BEGIN UPDATE t SET v = v + 1000; COMMIT; RAISE 'half done'; END$$`
	randomReset = `DELETE FROM t; INSERT INTO t VALUES (1, 10), (2, 20), (3, 30);
		DELETE FROM u; ALTER TABLE u DROP COLUMN IF EXISTS extra; INSERT INTO u VALUES (1)`
)

// In these statements, $1 is a parameter or becomes a literal.
var (
	rowReads = []string{"SELECT v FROM t WHERE id = $1", "SELECT id, v FROM t ORDER BY id", "SELECT sum(v) FROM t"}
	reads    = append([]string{
		"SELECT * FROM u", "SELECT 6 / ($1 - 2)", "SELECT 1 / 3::float8",
		"SELECT current_setting('app.tenant', true)", "SELECT current_user", "SELECT now() IS NULL",
	}, rowReads...)
	// spelled are never parsed: pgmemo may read their literals later than Postgres would, under other settings.
	spelled = []string{"SELECT '01/02/2020'::date", `SELECT 'a\tb'`, "SELECT 'é'"}
	writes  = []string{
		"UPDATE t SET v = v + 1 WHERE id = $1", "UPDATE t SET v = v + 1 WHERE id = $1 RETURNING v", "DELETE FROM t WHERE id = $1",
		"INSERT INTO t VALUES ($1, 0)", "UPDATE t SET v = v + 1",
	}
	controls = []string{"BEGIN", "BEGIN", "COMMIT", "COMMIT", "ROLLBACK"}
	others   = []string{
		"SAVEPOINT x", "ROLLBACK TO x", "RELEASE x", "COMMIT AND CHAIN", "ROLLBACK AND CHAIN",
		"BEGIN READ ONLY", "BEGIN ISOLATION LEVEL REPEATABLE READ", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
		"SET search_path = other, public", "SET LOCAL search_path = other, public", "RESET ALL",
		"SET extra_float_digits = -3", "SET LOCAL extra_float_digits = -5", "SET DateStyle = 'ISO, DMY'",
		"SET app.tenant = '1'", "SET LOCAL app.tenant = '2'", "SELECT set_config('app.tenant', '3', false)",
		"SET ROLE pg_read_all_data", "SET LOCAL ROLE pg_monitor", "RESET ROLE", "SHOW search_path",
		"ALTER TABLE public.u ADD COLUMN extra int", "ALTER TABLE public.u DROP COLUMN extra",
		"DEALLOCATE s", "DEALLOCATE ALL", "DISCARD ALL", "PREPARE s AS SELECT 5", "EXECUTE s",
		"SELECT name FROM pg_prepared_statements WHERE length(name) = 1 ORDER BY 1",
		"DECLARE p CURSOR FOR SELECT id FROM t ORDER BY id", "FETCH p", "CLOSE p",
		"DECLARE p CURSOR WITH HOLD FOR SELECT id FROM t ORDER BY id", "SELECT v FROM t WHERE id = 3 FOR UPDATE",
		"CREATE TEMP TABLE u AS SELECT 'temporary'::text", "DISCARD TEMP", "LISTEN news", "NOTIFY news",
		"SET standard_conforming_strings = off", "SET client_encoding = 'LATIN1'", "SET application_name = 'x'",
		"SET default_transaction_isolation = 'repeatable read'", "SET default_transaction_read_only = on",
		"SET SESSION AUTHORIZATION pg_read_all_data", "CALL half()", "COPY (TABLE t ORDER BY id) TO STDOUT",
		"SELECT bump()", "SELEC", "SELECT * FROM missing", "",
	}
)

// author makes up one conversation from a few statements, so that they meet often.
type author struct {
	*rand.Rand
	statements []string
	// parsed has the text last given to each connection's statement names.
	parsed map[string]string
	// alwaysSyncs is set if a statement must be the first of its batch, which a hit does not open.
	alwaysSyncs bool
}

func (a *author) pick(from ...string) string { return from[a.IntN(len(from))] }

// randomTurns makes up a conversation. With mixed, a Query may come in the middle of a batch.
func randomTurns(seed uint64, mixed bool) (turns []turn) {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 0)), parsed: map[string]string{}}
	for _, kind := range [][]string{reads, reads, rowReads, writes, controls, controls, others, others, others, others} {
		a.statements = append(a.statements, a.pick(kind...))
	}
	a.statements = append(append(a.statements, a.statements[:3]...), "BEGIN", "COMMIT", "ROLLBACK")
	all := strings.Join(a.statements, ";")
	a.alwaysSyncs = strings.Contains(all, "ISOLATION") || strings.Contains(all, "DISCARD ALL")
	inBatch := false
	for range 100 {
		t := turn{connection: a.pick("a", "a", "a", "b", onlooker)}
		if t.connection == onlooker {
			t.parts = []string{a.query(a.pick(rowReads...))}
		} else {
			for more := true; more; more = a.IntN(2) == 0 {
				request := a.request(t.connection)
				isQuery := request[0] == 'Q'
				if isQuery && inBatch && !mixed {
					request = "S | " + request
				}
				t.parts, inBatch = append(t.parts, request), !isQuery && !strings.HasSuffix(request, "| S")
			}
		}
		turns = append(turns, t)
	}
	return turns
}

func (a *author) query(sql string) string {
	return fmt.Sprintf("Q %q", strings.ReplaceAll(sql, "$1", a.pick("1", "2")))
}

// request returns messages as a driver would group them, or a stray one.
func (a *author) request(connection string) string {
	var parts []string
	sql, name, portal := a.pick(a.statements...), a.pick("", "", "s", "r"), a.pick("", "", "", "", "p")
	parse := func() {
		a.parsed[connection+name] = sql
		parts = append(parts, fmt.Sprintf("P %s %q", name, sql))
	}
	execute := "E " + portal + a.pick("", "", "", "", " limit=1")
	bindAndExecute := func() {
		bind := "B " + name
		if portal != "" {
			bind += " portal=" + portal
		}
		if strings.Contains(a.parsed[connection+name], "$1") {
			bind += a.pick(` "1"`, ` "2"`)
		}
		parts = append(parts, bind+a.pick("", "", "", "", "", "", "", " results=1"))
		if a.IntN(4) == 0 {
			parts = append(parts, "Dp "+portal)
		}
		if a.IntN(12) > 0 {
			parts = append(parts, execute)
		}
		if a.IntN(12) == 0 {
			parts = append(parts, a.pick(execute, "Dp "+portal))
		}
	}
	switch n := a.IntN(40); {
	case n < 2:
		return a.query(a.pick(spelled...))
	case n < 10:
		return a.query(sql)
	case n < 12:
		return a.query(sql + "; " + a.pick(a.statements...))
	case n < 13:
		return `Q "COPY t FROM STDIN" | d "` + a.pick("2", "4") + `\t5\n" | ` + a.pick("c", "c", `f "no"`)
	case n < 22:
		name = ""
		parse()
		bindAndExecute()
	case n < 26:
		if a.IntN(4) > 0 {
			parts = append(parts, "Cs "+name)
		}
		parse()
		parts = append(parts, "Ds "+name)
	case n < 35 && a.parsed[connection+name] == "":
		parse()
	case n < 35:
		bindAndExecute()
	default:
		// Not the unnamed portal: Postgres can crash on one that a failed Query has left behind.
		parts = append(parts, a.pick("E p", "E p limit=1", "Dp p", "Ds "+name, "Cs "+name, "Cp "+portal, "H"))
	}
	if a.IntN(4) > 0 || a.alwaysSyncs {
		parts = append(parts, "S")
	}
	return strings.Join(parts, " | ")
}
