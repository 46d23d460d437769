//go:build redis

package fleettest

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/jackc/pgx/v5"
	"github.com/redis/rueidis"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/child"
	"github.com/pgmemo/pgmemo/internal/fleet"
	"github.com/pgmemo/pgmemo/internal/fleettest/relay"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	chaosLease = 500 * time.Millisecond
	chaosKeys  = 6
	// slowly makes a read worth sharing, and a write likely to be open when a fault comes.
	slowly = " and (select count(*) from padding a, padding b) > 0"
)

// process is a pgmemo serve, with relays to Redis and Postgres.
type process struct {
	*child.Process
	t                   *testing.T
	dir, url            string
	argv                []string
	admin               admin.Client
	toRedis, toPostgres *relay.Relay
}

func (s *site) spawn(binary string, number int) *process {
	t, dir := s.t, filepath.Dir(binary)
	p := &process{t: t, dir: dir, toRedis: relay.Start(t, s.redis.Addr()), toPostgres: relay.Start(t, s.postgres.Addr())}
	listen := freeAddr(t)
	p.admin.Addr, p.url = freeAddr(t), fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", user, listen, s.database)
	config := filepath.Join(dir, fmt.Sprint(number, ".toml"))
	must(t, child.WriteFile(config, fmt.Appendf(nil, "[fleet]\nredis = 'redis://%s'\nname = %q\nlease = '%s'\n%s",
		p.toRedis.Addr(), s.database, chaosLease, fleetAlone)))
	upstream := strings.Replace(s.postgres.URL(user, "postgres"), s.postgres.Addr(), p.toPostgres.Addr(), 1)
	p.argv = []string{binary, "serve", "--config", config, "--upstream", upstream, "--listen", listen, "--admin", p.admin.Addr}
	p.start()
	t.Cleanup(func() {
		if p.kill(); t.Failed() {
			t.Logf("node %d:\n%s", number, p.Output())
		}
	})
	return p
}

func freeAddr(t *testing.T) string {
	port, err := child.FreePort()
	must(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

func (p *process) start() {
	var err error
	p.Process, err = child.Start(p.dir, p.argv[3]+".log", syscall.SIGKILL, p.argv)
	must(p.t, err)
}

func (p *process) kill() { p.End(syscall.SIGKILL, 10*time.Second) }

// awaitHits returns once the node, in a fleet of three, has answered further reads from its cache.
func (p *process) awaitHits() {
	p.t.Helper()
	var goal uint64
	eventually(p.t, "the node serves hits", func() bool {
		var health stats.Health
		var totals stats.Counters
		if p.admin.Get(p.t.Context(), "/api/health", &health) != nil || p.admin.Get(p.t.Context(), "/api/stats", &totals) != nil {
			return false
		}
		if goal == 0 {
			goal = totals.Outcomes.Served() + 20
		}
		return *health.Fleet == stats.FleetHealth{State: fleet.StateServing, Nodes: 3} && totals.Outcomes.Served() >= goal
	})
}

// access is a read or a write of one row.
type access struct {
	write      bool
	key, value int
}

var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := make([][]porcupine.Operation, chaosKeys)
		for _, op := range history {
			key := op.Input.(access).key - 1
			byKey[key] = append(byKey[key], op)
		}
		return byKey
	},
	Init: func() any { return 0 },
	Step: func(state, input, _ any) (bool, any) {
		a := input.(access)
		return a.write || a.value == state, a.value
	},
}

// work reads and writes through one node until ctx ends, and returns what it saw.
func work(ctx context.Context, url string, client int) (history []porcupine.Operation) {
	random := rand.New(rand.NewPCG(1, uint64(client)))
	for value := client << 24; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			continue
		}
		for ; err == nil; time.Sleep(3 * time.Millisecond) {
			value++
			// Some clients only read, so that they go on while writers wait.
			a := access{write: client%2 == 0 && random.IntN(8) == 0, key: random.IntN(chaosKeys) + 1, value: value}
			pace := []string{"", "", slowly}[random.IntN(3)]
			op := porcupine.Operation{ClientId: client, Call: cache.Now()}
			if a.write {
				_, err = conn.Exec(ctx, "update items set n = $2 where id = $1"+pace, a.key, a.value)
			} else {
				err = conn.QueryRow(ctx, readItem+pace, a.key).Scan(&a.value)
			}
			op.Input, op.Return = a, cache.Now()
			if err != nil {
				if !a.write || sqlState(err) == "40001" {
					break
				}
				op.Return = math.MaxInt64 // It may have committed, or may still.
			}
			history = append(history, op)
		}
		_ = conn.Close(ctx)
	}
	return history
}

// withoutUnseenWrites drops the writes of unknown outcome that nobody read. Each would double the checker's work.
func withoutUnseenWrites(history []porcupine.Operation) (kept []porcupine.Operation) {
	seen := map[int]bool{}
	for _, op := range history {
		if a := op.Input.(access); !a.write {
			seen[a.value] = true
		}
	}
	for _, op := range history {
		if op.Return != math.MaxInt64 || seen[op.Input.(access).value] {
			kept = append(kept, op)
		}
	}
	return kept
}

func TestHistoriesAreLinearizableUnderFaults(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	pgtest.Exec(t, s.direct, "create table padding as select generate_series(1, 300)")
	dir, err := child.TempDir("pgmemo-fleet-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	binary := filepath.Join(dir, "pgmemo")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/pgmemo").CombinedOutput(); err != nil {
		t.Fatalf("building pgmemo: %v\n%s", err, out)
	}
	nodes := []*process{s.spawn(binary, 0), s.spawn(binary, 1), s.spawn(binary, 2)}

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	histories := make([][]porcupine.Operation, 4*len(nodes))
	var clients sync.WaitGroup
	for i := range histories {
		clients.Go(func() { histories[i] = work(ctx, nodes[i%len(nodes)].url, i) })
	}
	healed := func() {
		for _, p := range nodes {
			p.awaitHits()
		}
	}
	healed()
	for i, fault := range s.faults() {
		t.Log(fault.name)
		undo := fault.cause(nodes[i%len(nodes)])
		time.Sleep(fault.lasts)
		undo()
		healed()
	}
	stop()
	clients.Wait()

	history := withoutUnseenWrites(slices.Concat(histories...))
	if result := porcupine.CheckOperationsTimeout(registers, history, time.Minute); result != porcupine.Ok {
		t.Fatalf("the history of %d operations is %s", len(history), result)
	}
	t.Logf("%d operations are linearizable", len(history))
}

type fault struct {
	name  string
	lasts time.Duration
	cause func(*process) (undo func())
}

func (s *site) faults() []fault {
	t := s.t
	pause := func(p *process) func() {
		must(t, p.Signal(syscall.SIGSTOP))
		return func() { must(t, p.Signal(syscall.SIGCONT)) }
	}
	const brief, long = chaosLease / 2, 3 * chaosLease
	return []fault{
		{"kill a node", brief, func(p *process) func() { p.kill(); return p.start }},
		{"pause a node briefly", brief, pause},
		{"pause a node", long, pause},
		{"cut a node from Redis", long, func(p *process) func() { p.toRedis.Cut(); return p.toRedis.Heal }},
		{"lose a node's messages", brief, func(p *process) func() {
			p.toRedis.Cut()
			return func() { p.toRedis.Reset(); p.toRedis.Heal() }
		}},
		{"cut a node from Postgres", long, func(p *process) func() { p.toPostgres.Cut(); return p.toPostgres.Heal }},
		{"cut a node from both", long, func(p *process) func() {
			p.toRedis.Cut()
			p.toPostgres.Cut()
			return func() { p.toPostgres.Heal(); p.toRedis.Heal() }
		}},
		{"pause a node that is cut from Redis", long, func(p *process) func() {
			p.toRedis.Cut()
			time.Sleep(chaosLease)
			resume := pause(p)
			return func() { p.toRedis.Heal(); resume() }
		}},
		{"restart Redis", chaosLease, func(*process) func() {
			must(t, s.redis.Kill())
			return func() { must(t, s.redis.Restart(t.Context())) }
		}},
		{"pause Redis", chaosLease, func(*process) func() {
			must(t, s.redis.Freeze())
			return func() { must(t, s.redis.Thaw()) }
		}},
		{"flush Redis", 0, func(*process) func() {
			client, err := rueidis.NewClient(rueidis.MustParseURL(s.redis.URL()))
			must(t, err)
			must(t, client.Do(t.Context(), client.B().Flushall().Build()).Error())
			return client.Close
		}},
	}
}
