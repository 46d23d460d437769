package analysis

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var defaultPath = []string{"pg_catalog", "public"}

// fixture is a database with a schema, and a scope in it.
type fixture struct {
	t        testing.TB
	conn     *pgx.Conn
	catalog  *catalog.Catalog
	analyzer *Analyzer
	scope    *Scope
	shapes   *query.Shapes
}

func newFixture(t testing.TB, schema string, allowed ...string) *fixture {
	server := pgtest.Shared(t)
	database := pgtest.NewDatabase(t, server)
	url := server.URL(localpg.Superuser, database)
	f := &fixture{t: t, conn: pgtest.Connect(t, url), shapes: query.NewShapes(16 << 20)}
	pgtest.Exec(t, f.conn, schema)
	f.catalog = must(catalog.Open(t.Context(), must(pgconn.ParseConfig(url)), catalog.Options{}))
	t.Cleanup(f.catalog.Close)
	f.analyzer = New(f.catalog, allowed, 16<<20)
	f.scope = f.analyzer.Scope(Env{Path: defaultPath})
	return f
}

// call is a statement with its values.
type call struct {
	*Plan
	Args
	sql   string
	shape *query.Shape
}

// call plans a statement whose parameters are in text format and of no declared type.
func (f *fixture) call(sql string, params ...string) *call {
	c := &call{sql: sql, Args: Args{Text: new(query.Text), Dialect: query.Dialect{UTF8: true}}}
	for _, param := range params {
		c.Params = append(c.Params, []byte(param))
	}
	c.Text.Lex([]byte(sql), c.Dialect)
	c.shape = f.shapes.Lookup(c.Text)
	c.Plan = must(f.scope.Plan(f.t.Context(), c.shape, c.Text))
	return c
}

// run returns a call's DataRow messages.
func (f *fixture) run(c *call) ([]byte, error) {
	result := f.conn.PgConn().ExecParams(f.t.Context(), c.sql, c.Params, c.Types, c.Formats, c.ResultFormats).Read()
	rows := []byte{}
	for _, row := range result.Rows {
		rows = must((&pgproto3.DataRow{Values: row}).Encode(rows))
	}
	return rows, result.Err
}

// disturbs reports whether c would evict an entry that depends on the slots.
func (c *call) disturbs(slots []slot.ID) bool {
	var set slot.Set
	c.Writes(&c.Args, &set)
	return c.Effects&query.Opaque != 0 ||
		slices.ContainsFunc(set.AppendTo(nil), func(id slot.ID) bool { return slices.Contains(slots, id) })
}

func names(relations []*catalog.Relation) (list []string) {
	for _, r := range relations {
		list = append(list, r.Name)
	}
	slices.Sort(list)
	return list
}
