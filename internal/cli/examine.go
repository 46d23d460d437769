package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/fleet"
	"github.com/pgmemo/pgmemo/internal/rules"
)

const (
	oldestPostgres, newestPostgres = 14, 18
	examineTimeout                 = 30 * time.Second
)

// examination gathers the findings of check, one database at a time.
type examination struct {
	*settings
	findings []finding

	database string
	conn     *pgconn.PgConn
	// fed says that the database can have a change feed.
	fed bool
}

func (e *examination) note(check, status, detail, remedy string) {
	e.findings = append(e.findings, finding{check, e.database, status, detail, remedy})
}

// errHopeless ends the examination of an upstream for which further findings would mislead.
var errHopeless = errors.New("pgmemo cannot cache this upstream")

// examineDatabase reports whether the server is worth examining further. What concerns the whole server is checked with the first database.
func (e *examination) examineDatabase(ctx context.Context, own *pgconn.Config, first bool) bool {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	e.database, e.fed = own.Database, false
	var err error
	if e.conn, err = connect(ctx, own); err != nil {
		e.note("login", failed, err.Error(), loginRemedy(err))
		return false
	}
	defer e.conn.Close(ctx)
	e.note("login", passed, fmt.Sprintf("to database %s as %s at %s", own.Database, own.User, e.conn.Conn().RemoteAddr()), "")

	checks := []func(context.Context) error{e.feed, e.ruleTables, e.filters, e.strangers}
	if first {
		checks = slices.Insert(checks, 0, e.version, e.pooler)
	}
	for _, check := range checks {
		if err := check(ctx); errors.Is(err, errHopeless) {
			return false
		} else if err != nil {
			e.note("catalog", failed, err.Error(), "Let pgmemo's role read pg_catalog, as every role may by default.")
			break
		}
	}
	return true
}

func loginRemedy(err error) string {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return "Check the upstream's host, port and sslmode, and that Postgres is running and listens there."
	}
	switch refusal.Code {
	case "28P01":
		return "Give the role's password in the upstream URL, in PGPASSWORD or in ~/.pgpass."
	case "28000":
		return "Create the role with LOGIN, and admit it from this host in pg_hba.conf."
	case "3D000":
		return "Correct the database's name, in the upstream URL or wherever the config file gives it."
	case "42501":
		return "GRANT CONNECT on the database to pgmemo's role."
	}
	return "Postgres refused the login; its log has the details."
}

func (e *examination) version(ctx context.Context) error {
	rows, err := ask(ctx, e.conn, "SELECT current_setting('server_version_num')::int / 10000, split_part(current_setting('server_version'), ' ', 1)")
	if err != nil {
		return err
	}
	supported := fmt.Sprintf("Use Postgres %d to %d.", oldestPostgres, newestPostgres)
	switch major, _ := strconv.Atoi(rows[0][0]); {
	case major < oldestPostgres:
		e.note("version", failed, "Postgres "+rows[0][1]+" is too old", supported)
		return errHopeless
	case major > newestPostgres:
		e.note("version", warned, "Postgres "+rows[0][1]+" is newer than this pgmemo knows", supported+" Or upgrade pgmemo.")
	default:
		e.note("version", passed, "Postgres "+rows[0][1], "")
	}
	return nil
}

// pooler knows a pooler by the process ID that it makes up for its clients.
func (e *examination) pooler(ctx context.Context) error {
	rows, err := ask(ctx, e.conn, "SELECT pg_backend_pid()")
	if err != nil {
		return err
	}
	if rows[0][0] != fmt.Sprint(e.conn.PID()) {
		e.note("pooler", failed, "the upstream is a pooler or a proxy, so nothing would be cached",
			`Point the upstream at Postgres itself. Put the pooler in front of pgmemo, or use [pool] mode = "transaction".`)
		return errHopeless
	}
	e.note("pooler", passed, "none between pgmemo and Postgres", "")
	return nil
}

func (e *examination) feed(ctx context.Context) error {
	without := "writes around pgmemo show within " + e.unfedLife().String()
	if !e.wantsFeed(e.database) {
		e.note("feed", passed, "switched off; "+without, "")
		return nil
	}
	reason, remedy, err := feed.Diagnose(ctx, e.conn)
	switch {
	case err != nil:
		return err
	case reason == "":
		e.fed = true
		e.note("feed", passed, "available; writes around pgmemo show within milliseconds", "")
	case e.Feed.Mode == config.FeedOn:
		e.note("feed", failed, reason+`; with [feed] mode = "on", pgmemo would not start`, remedy)
	default:
		e.note("feed", warned, reason+"; without the change feed, "+without, remedy)
	}
	return nil
}

func (e *examination) unfedLife() time.Duration {
	if e.Cache.TTL > 0 {
		return e.Cache.TTL
	}
	return rules.UnvouchedLife
}

func (e *examination) ruleTables(ctx context.Context) error {
	relations, err := ask(ctx, e.conn, `SELECT nspname, relname FROM pg_catalog.pg_class c
		JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f')`)
	if err != nil {
		return err
	}
	named, before := 0, len(e.findings)
	for _, r := range e.Rules {
		if r.Database != "" && r.Database != e.database {
			continue
		}
		for _, name := range r.Tables {
			named++
			table, _ := rules.ParseTable(name) // load has accepted it
			if !slices.ContainsFunc(relations, func(row []string) bool { return table.Matches(row[0], row[1]) }) {
				e.note("rules", warned, fmt.Sprintf("the rule at line %d names %s, which is no table or view here", r.Line, name),
					`Correct the name, or give the rule a database = "..." if it is meant for another.`)
			}
		}
	}
	if named > 0 && len(e.findings) == before {
		e.note("rules", passed, "every table that they name exists", "")
	}
	return nil
}

func (e *examination) filters(ctx context.Context) error {
	for _, f := range e.Filters {
		if f.Database != "" && f.Database != e.database {
			continue
		}
		columns, err := ask(ctx, e.conn, `SELECT nspname, relname,
				has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, attnum, 'SELECT'), row_security_active(c.oid)
			FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid
			JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
			WHERE relkind IN ('r', 'p') AND lower(attname) = lower($1)`, f.Column)
		if err != nil {
			return err
		}
		table, _ := rules.ParseTable(f.Table) // a malformed name matches nothing
		name := f.Table + "." + f.Column
		switch i := slices.IndexFunc(columns, func(row []string) bool { return table.Matches(row[0], row[1]) }); {
		case i < 0:
			e.note("filter", warned, "there is no column "+name, `Correct the name, or give the filter a database = "..." if it is meant for another.`)
		case columns[i][2] != "t":
			e.note("filter", warned, "pgmemo's role may not read "+name, "GRANT it SELECT on the column and USAGE on the schema.")
		case columns[i][3] == "t":
			e.note("filter", warned, "row security hides keys of "+name+" from pgmemo's role", "Give the role BYPASSRLS, or remove the filter.")
		case !e.fed:
			e.note("filter", warned, name+" needs the change feed", "Turn the feed on, or remove the filter.")
		default:
			e.note("filter", passed, name+" can be scanned", "")
		}
	}
	return nil
}

func (e *examination) strangers(ctx context.Context) error {
	id := fleet.Solo()
	if e.Fleet.Redis != "" {
		id = fleet.Member(e.Fleet.Name)
	}
	strangers, err := id.Strangers(ctx, e.conn)
	if err != nil {
		return err
	}
	var nodes []string
	for _, s := range strangers {
		nodes = append(nodes, strings.TrimSuffix(s.Node+" at "+s.Address, " at "))
	}
	const remedy = "Nodes that share no fleet see each other's writes as outside changes. Give them all the same [fleet] redis and name."
	switch {
	case len(nodes) == 0:
		e.note("nodes", passed, "no other pgmemo caches this database, outside a shared fleet", "")
	case len(nodes) == 1 && e.Fleet.Redis == "":
		// It may well be the node whose settings are being checked.
		e.note("nodes", passed, "one pgmemo is running ("+nodes[0]+"); a second one beside it would need [fleet]", "")
	default:
		e.note("nodes", warned, "pgmemo nodes outside this fleet cache the database: "+strings.Join(nodes, ", "), remedy)
	}
	return nil
}

func (e *examination) redis(ctx context.Context) {
	if e.Fleet.Redis == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := fleet.Ping(ctx, e.Fleet.Redis); err != nil {
		e.note("redis", failed, err.Error(), "Check [fleet] redis, and that the server is running. Without it a node serves no hits.")
	} else {
		e.note("redis", passed, "answers", "")
	}
}
