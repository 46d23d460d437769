//go:build redis

package fleet

import (
	"context"
	"flag"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/redis/rueidis"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/fleettest/relay"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/localredis"
	"github.com/pgmemo/pgmemo/internal/slot"
)

const testLease = time.Second

func TestMain(m *testing.M) {
	// These tests mostly wait for leases. The command line is parsed later, and wins.
	_ = flag.Set("test.parallel", "6")
	pgtest.Main(m)
}

// site is a fleet with a Redis of its own, on the shared Postgres.
type site struct {
	t        *testing.T
	postgres *localpg.Server
	redis    *localredis.Server
	// url, if set, is given to nodes in place of a relay to redis.
	url string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return &site{t: t, postgres: pgtest.Shared(t), redis: startRedis(t, localredis.Options{})}
}

func startRedis(t *testing.T, opts localredis.Options) *localredis.Server {
	t.Helper()
	server, err := localredis.Start(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() { must(t, server.Stop()) })
	return server
}

// member is a node with the little of a proxy that it needs.
type member struct {
	*Node
	t                   *testing.T
	clock               *cache.Clock
	toRedis, toPostgres *relay.Relay
	resets              atomic.Int32
	last                atomic.Pointer[Write]
	stop                func()
}

func (s *site) start(changes ...func(*Options)) *member {
	t := s.t
	m := &member{t: t, clock: cache.NewClock(), toPostgres: relay.Start(t, s.postgres.Addr())}
	opts := Options{
		Redis: s.url, Name: t.Name(), ShareResults: true, Lease: testLease,
		Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Postgres: func(database string) *pgconn.Config {
			url := strings.Replace(s.postgres.URL(localpg.Superuser, database), s.postgres.Addr(), m.toPostgres.Addr(), 1)
			config, _ := pgconn.ParseConfig(url)
			return config
		},
		OnWrite: func(w Write) func() {
			m.last.Store(&w)
			m.clock.Mark(w.Slots)
			return func() { m.clock.Release(w.Slots) }
		},
		OnReset: func() {
			m.clock.Stamp(slot.Cluster)
			m.resets.Add(1)
		},
	}
	if s.url == "" {
		m.toRedis = relay.Start(t, s.redis.Addr())
		opts.Redis = "redis://" + m.toRedis.Addr()
	}
	for _, change := range changes {
		change(&opts)
	}
	var err error
	m.Node, err = New(opts)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	m.stop = func() { cancel(); running.Wait() }
	t.Cleanup(m.stop)
	return m
}

// fleet starts nodes and waits until all serve.
func (s *site) fleet(count int, changes ...func(*Options)) []*member {
	members := make([]*member, count)
	for i := range members {
		members[i] = s.start(changes...)
	}
	awaitServing(s.t, members...)
	return members
}

func awaitServing(t *testing.T, members ...*member) {
	t.Helper()
	for _, m := range members {
		eventually(t, "the node serves", m.serving)
	}
}

func (m *member) serving() bool { return m.Serving(time.Now()) }

func (m *member) busy(id slot.ID) bool { return !m.clock.Fresh([]slot.ID{id}, m.clock.Now()) }

// safe reports whether the node would refrain from serving what depends on the slot.
func (m *member) safe(id slot.ID) bool { return !m.serving() || m.busy(id) }

func (m *member) announce(id slot.ID, backend uint32) (done func()) {
	m.t.Helper()
	done, err := m.Announce(m.t.Context(), Write{Slots: []slot.ID{id}, Backend: backend})
	must(m.t, err)
	return done
}

// isolate is how a pause, or the loss of its network, looks to the others.
func (m *member) isolate() { m.toRedis.Cut(); m.toPostgres.Cut() }
func (m *member) heal()    { m.toRedis.Heal(); m.toPostgres.Heal() }

func redisClient(t *testing.T, server *localredis.Server) rueidis.Client {
	t.Helper()
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{server.Addr()}, ForceSingleClient: true, DisableCache: true})
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func command(t *testing.T, client rueidis.Client, words ...string) rueidis.RedisResult {
	return client.Do(t.Context(), client.B().Arbitrary(words...).Build())
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never came true: %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
