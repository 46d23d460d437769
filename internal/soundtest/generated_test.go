package soundtest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

var (
	statements = flag.Int("statements", 3*perRound, "generated statements to compare")
	seed       = flag.Uint64("seed", 1, "the seed of the first generated schema; each later one takes the next")
)

const (
	// perRound is how many statements one schema gets.
	perRound = 2500
	// favourites is how many reads are in use at a time.
	favourites  = 40
	minHitRatio = 0.25
)

// TestGeneratedStatements runs each statement through pgmemo and on a twin database, and compares the answers.
func TestGeneratedStatements(t *testing.T) {
	var served, reads uint64
	for i := 0; i*perRound < *statements && !t.Failed(); i++ {
		seed := *seed + uint64(i)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := newRound(t, seed)
			for r.count < perRound {
				r.step()
			}
			totals := r.proxy.Stats.Totals()
			outcomes := totals.Outcomes
			served, reads = served+outcomes.Served(), reads+outcomes.Reads()
			t.Logf("%v, outside writes: %t, %d errors, hit ratio %.2f, misses %v, bypasses %v",
				r.setup, r.outside != nil, r.errors, outcomes.HitRatio(), totals.Causes, totals.Reasons)
		})
	}
	ratio := float64(served) / float64(reads)
	t.Logf("%d reads, hit ratio %.3f", reads, ratio)
	if !t.Failed() && ratio < minHitRatio {
		t.Errorf("a hit ratio under %.2f proves too little", minHitRatio)
	}
}

// round is one schema, and the clients that use it.
type round struct {
	*world
	*rand.Rand
	setup  setup
	schema *schema
	// clients go through pgmemo. outside, if set, goes around it, last at wroteOutside.
	clients      []*pair
	outside      *pair
	wroteOutside time.Time

	reads         []*statement
	writes        []string
	count, errors int
}

// pair is a connection and its counterpart in the twin database.
type pair struct{ tested, twin session }

type session struct {
	conn     *pgconn.PgConn
	prepared map[string]string
}

func newRound(t *testing.T, seed uint64) *round {
	r := &round{Rand: rand.New(rand.NewPCG(seed, 0)), setup: setups[seed%5%4]}
	r.schema = newSchema(r.Rand)
	server := pgtest.Shared(t)
	var databases []string
	admin := pgtest.Connect(t, server.URL(localpg.Superuser, "postgres"))
	t.Cleanup(func() {
		for _, name := range databases {
			pgtest.Exec(t, admin, "drop database "+name+" with (force)")
		}
	})
	twin := newDatabase(t, server, r.schema.ddl.String())
	r.world = newWorld(t, server, r.setup, r.schema.ddl.String())
	databases = []string{twin.database, r.database}

	connect := func(url string) session { return session{pgtest.Connect(t, url).PgConn(), map[string]string{}} }
	for range 3 {
		r.clients = append(r.clients, &pair{connect(r.url()), connect(twin.directURL())})
	}
	if seed%5 == 4 {
		r.outside = &pair{connect(r.directURL()), connect(twin.directURL())}
	}
	for range favourites {
		r.reads = append(r.reads, r.schema.read(r.Rand))
	}
	return r
}

func (r *round) step() {
	client := pick(r.Rand, r.clients...)
	switch roll := r.IntN(1000); {
	case roll < 1:
		r.write(client, r.schema.rareWrite(r.Rand))
	case roll < 6:
		r.transaction(client)
	case roll < 35 && r.outside != nil:
		r.write(r.outside, r.schema.write(r.Rand))
		r.wroteOutside = time.Now()
	case roll < 45:
		r.write(client, r.schema.write(r.Rand))
	case roll < 65:
		r.reads[r.IntN(favourites)] = r.schema.read(r.Rand)
	default:
		r.compareRead(client)
	}
}

// transaction lets the other clients only read meanwhile, so that nobody waits for a lock.
func (r *round) transaction(client *pair) {
	control := func(sql string) { r.write(client, &statement{sql: sql, protocol: pick(r.Rand, simple, unnamed)}) }
	control(pick(r.Rand, "begin", "begin", "begin isolation level repeatable read"))
	for range r.IntN(20) {
		switch roll := r.IntN(20); {
		case roll < 3:
			r.write(client, r.schema.write(r.Rand))
		case roll < 4:
			control(pick(r.Rand, "savepoint s", "savepoint s", "rollback to s", "commit and chain"))
		default:
			r.compareRead(pick(r.Rand, r.clients...))
		}
	}
	control(pick(r.Rand, "commit", "commit", "rollback"))
}

func (r *round) write(client *pair, s *statement) {
	want := r.ask(&client.twin, s)
	r.writes = append(r.writes, fmt.Sprintf("%d: %v\n\t=> %s", slices.Index(r.clients, client), s, want[strings.LastIndex(want, "\n")+1:]))
	r.compare(s, r.ask(&client.tested, s), want)
}

func (r *round) compareRead(client *pair) {
	s := pick(r.Rand, r.reads...)
	want := r.ask(&client.twin, s)
	for {
		mayBeStale := time.Since(r.wroteOutside) < outsideBound
		if got := r.ask(&client.tested, s); got == want || !mayBeStale {
			r.compare(s, got, want)
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func (r *round) compare(s *statement, got, want string) {
	if r.count++; strings.HasPrefix(want, "error") {
		r.errors++
	}
	if got != want {
		r.t.Fatalf("%s\nthe last writes, by client (-1 is outside):\n%s\n\n%v, statement %d: %v\npgmemo:\n%s\nPostgres:\n%s",
			r.schema.ddl.String(), strings.Join(r.writes[max(0, len(r.writes)-15):], "\n"), r.setup, r.count, s, got, want)
	}
}

// ask renders an answer without what may differ between twins: OIDs of tables, and an unspecified order of rows.
func (r *round) ask(c *session, s *statement) string {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	lines, err := c.run(ctx, s)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		lines = []string{"error " + refusal.Code}
	} else if err != nil {
		r.t.Fatalf("%v: %v", s, err)
	}
	return fmt.Sprintf("%s, status %c", strings.Join(lines, "\n"), c.conn.TxStatus())
}

func (c *session) run(ctx context.Context, s *statement) (lines []string, err error) {
	switch s.protocol {
	case unnamed:
		return render(s, c.conn.ExecParams(ctx, s.sql, s.params, s.oids, s.formats, []int16{s.results}))
	case prepared:
		key := fmt.Sprint(s.sql, s.oids)
		if c.prepared[key] == "" {
			name := fmt.Sprint("s", len(c.prepared))
			if _, err := c.conn.Prepare(ctx, name, s.sql, s.oids); err != nil {
				return nil, err
			}
			c.prepared[key] = name
		}
		return render(s, c.conn.ExecPrepared(ctx, c.prepared[key], s.params, s.formats, []int16{s.results}))
	}
	results := c.conn.Exec(ctx, s.sql)
	if results.NextResult() {
		lines, _ = render(s, results.ResultReader()) // Close gives the same error.
	}
	return lines, results.Close()
}

func render(s *statement, result *pgconn.ResultReader) ([]string, error) {
	header := "columns"
	for _, f := range result.FieldDescriptions() {
		header += fmt.Sprintf(" %s/%d/%d/%d/%d", f.Name, f.TableAttributeNumber, f.DataTypeOID, f.TypeModifier, f.Format)
	}
	var rows []string
	for result.NextRow() {
		row := ""
		for _, value := range result.Values() {
			if value == nil {
				row += " NULL"
			} else {
				row += fmt.Sprintf(" %q", value)
			}
		}
		rows = append(rows, row)
	}
	if !strings.Contains(s.sql[strings.LastIndex(s.sql, "where")+1:], "order by") {
		slices.Sort(rows)
	}
	tag, err := result.Close()
	return slices.Concat([]string{header}, rows, []string{tag.String()}), err
}
