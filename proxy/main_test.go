package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/goleak"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	patience = 30 * time.Second
	longTTL  = "[cache]\nttl = \"1h\"\n"
	pooled   = "[pool]\nmode = \"transaction\"\n"
	schema   = `create extension pg_stat_statements;
		create table items (id int primary key, name text);
		insert into items select i, 'item ' || i from generate_series(1, 100) i;
		create table others (id int primary key);
		insert into others values (1)`
)

var ctx = context.Background()

func TestMain(m *testing.M) {
	code := pgtest.Run(m)
	if err := goleak.Find(); err != nil && code == 0 {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// rig is a database with the schema above, and pgmemo in front of it.
type rig struct {
	*proxytest.Proxy
	t      *testing.T
	pg     *localpg.Server
	db     string
	direct *pgx.Conn
}

func newRig(t *testing.T, toml string, setup ...string) *rig {
	return newRigOn(t, pgtest.Shared(t), toml, setup...)
}

func newRigOn(t *testing.T, pg *localpg.Server, toml string, setup ...string) *rig {
	t.Helper()
	r := &rig{t: t, pg: pg, db: pgtest.NewDatabase(t, pg)}
	r.direct = pgtest.Connect(t, pg.URL(localpg.Superuser, r.db))
	r.outside(append([]string{schema}, setup...)...)
	r.Proxy = proxytest.Start(t, pg.URL(localpg.Superuser, r.db), toml)
	return r
}

// outside runs statements straight on Postgres.
func (r *rig) outside(statements ...string) {
	r.t.Helper()
	for _, sql := range statements {
		pgtest.Exec(r.t, r.direct, sql)
	}
}

func (r *rig) count(sql string, args ...any) (n int) {
	r.t.Helper()
	if err := r.direct.QueryRow(ctx, sql, args...).Scan(&n); err != nil {
		r.t.Fatalf("%s: %v", sql, err)
	}
	return n
}

// executions counts the runs on Postgres of statements that mention marker.
func (r *rig) executions(marker string) int {
	r.t.Helper()
	return r.count(`select coalesce(sum(calls), 0)::int from pg_stat_statements s join pg_database d on d.oid = s.dbid
		where datname = current_database() and strpos(query, $1) > 0`, marker)
}

// lock makes reads of a table wait on Postgres, until the returned function is called.
func (r *rig) lock(table string) (unlock func()) {
	holder := pgtest.Connect(r.t, r.pg.URL(localpg.Superuser, r.db))
	pgtest.Exec(r.t, holder, "begin; lock table "+table)
	return func() { pgtest.Exec(r.t, holder, "commit") }
}

func (r *rig) awaitBlocked(n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " statements wait for a lock"), func() bool {
		return r.count(`select count(*)::int from pg_stat_activity where datname = current_database()
			and wait_event_type = 'Lock' and backend_type = 'client backend'`) == n
	})
}

func (r *rig) awaitWaiters(n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " reads wait for a flight"), func() bool { return r.Server.Waiters() == n })
}

func (r *rig) awaitFeed() {
	r.t.Helper()
	eventually(r.t, "the feed streams", func() bool {
		databases := r.Server.Health().Databases
		return len(databases) > 0 && databases[0].Feed.State == "streaming"
	})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

type client struct {
	*pgconn.PgConn
	r       *rig
	notices []string
}

func (r *rig) client() *client { return r.clientAs(localpg.Superuser, "") }

func (r *rig) clientAs(user, params string) *client {
	r.t.Helper()
	c, err := r.connect(user, params)
	if err != nil {
		r.t.Fatalf("connecting: %v", err)
	}
	r.t.Cleanup(func() { _ = c.Conn().Close() })
	return c
}

func (r *rig) connect(user, params string) (*client, error) {
	c := &client{r: r}
	cfg, err := pgconn.ParseConfig(r.URL(user, r.db) + params)
	if err != nil {
		return nil, err
	}
	cfg.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { c.notices = append(c.notices, n.Message) }
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	c.PgConn, err = pgconn.ConnectConfig(ctx, cfg)
	return c, err
}

// answer is the last result's values joined by commas, or the SQLSTATE of an error.
func answer(result *pgconn.Result, err error) string {
	if refusal := (*pgconn.PgError)(nil); errors.As(err, &refusal) {
		return "error " + refusal.Code
	} else if err != nil {
		return "error: " + err.Error()
	}
	var values []string
	for _, row := range result.Rows {
		for _, value := range row {
			if value == nil {
				value = []byte("null")
			}
			values = append(values, string(value))
		}
	}
	return strings.Join(values, ",")
}

func (c *client) query(sql string) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	results, err := c.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return answer(&pgconn.Result{}, err)
	}
	return answer(results[len(results)-1], nil)
}

func (c *client) extended(sql string) string {
	result := c.ExecParams(ctx, sql, nil, nil, nil, nil).Read()
	return answer(result, result.Err)
}

func (c *client) prepared(name string, params ...[]byte) string {
	result := c.ExecPrepared(ctx, name, params, nil, nil).Read()
	return answer(result, result.Err)
}

func (c *client) expect(sql, want string) {
	c.r.t.Helper()
	if got := c.query(sql); got != want {
		c.r.t.Fatalf("%s gave %.200q, want %.200q", sql, got, want)
	}
}

// expectAs also checks what became of the statement. No other client may be at work.
func (c *client) expectAs(outcome stats.Outcome, sql, want string) {
	c.r.t.Helper()
	before := c.r.Stats.Count(outcome)
	if c.expect(sql, want); c.r.Stats.Count(outcome) != before+1 {
		c.r.t.Fatalf("%s was no %v: %+v", sql, outcome, c.r.Stats.Totals())
	}
}

// awaitHit repeats a read until it hits. The feed reports a write after pgmemo has, which can cost one more miss.
func (c *client) awaitHit(sql, want string) {
	c.r.t.Helper()
	hits := c.r.Stats.Count(stats.Hit)
	eventually(c.r.t, "the read hits", func() bool {
		c.expect(sql, want)
		return c.r.Stats.Count(stats.Hit) > hits
	})
}

// start runs a statement in the background.
func (c *client) start(sql string) <-chan string {
	result := make(chan string, 1)
	go func() { result <- c.query(sql) }()
	return result
}

func expectFrom(t *testing.T, result <-chan string, want string) {
	t.Helper()
	if got := <-result; got != want {
		t.Fatalf("got %.200q, want %.200q", got, want)
	}
}
