// Package proxy accepts clients, answers their reads from the cache where that
// is provably right, and relays everything else to Postgres.
package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/login"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/slot"
	"github.com/pgmemo/pgmemo/internal/stats"
)

const tidyInterval = time.Second

// Options is what a Server is made from.
type Options struct {
	Config *config.Config
	Log    *slog.Logger
	Stats  *stats.Registry
}

// Server is one pgmemo node.
type Server struct {
	log    *slog.Logger
	stats  *stats.Registry
	tuning atomic.Pointer[tuning]

	gate    *login.Gate
	shapes  *query.Shapes
	clock   *cache.Clock
	store   *cache.Store
	flights cache.Flights
	shield  *shield
	outage  outage
	peers   *peers

	// ctx ends once the drain is over, and with it everything in workers.
	ctx       context.Context
	stop      context.CancelFunc
	workers   sync.WaitGroup
	listeners []net.Listener
	clients   clientSet
	surges    surges
	shutdown  sync.Once

	draining, behindPooler atomic.Bool

	mu        sync.Mutex
	databases map[string]*database
	pools     map[poolKey]*pool
}

// New returns a server that does not listen yet. Shutdown frees it.
func New(o Options) (*Server, error) {
	cfg := o.Config
	t, err := newTuning(cfg)
	if err != nil {
		return nil, err
	}
	s := &Server{
		log:       o.Log,
		stats:     o.Stats,
		shapes:    query.NewShapes(cfg.Limits.MemoBytes),
		clock:     cache.NewClock(),
		shield:    newShield(cfg, o.Log),
		surges:    surges{byKind: map[string]*surge{}},
		databases: map[string]*database{},
		pools:     map[poolKey]*pool{},
	}
	s.tuning.Store(t)
	s.gate, err = login.New(login.Options{Upstream: cfg.Upstream, Log: o.Log, Guard: s.shield.dial}, loginPolicy(cfg))
	if err != nil {
		return nil, err
	}
	if s.peers, err = newPeers(s, cfg); err != nil {
		return nil, err
	}
	if s.store, err = cache.NewStore(cfg.Cache.Size); err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

func loginPolicy(cfg *config.Config) login.Policy {
	return login.Policy{CertFile: cfg.TLS.Cert, KeyFile: cfg.TLS.Key, RequireTLS: cfg.TLS.Require, AllowTrust: cfg.Auth.AllowTrust}
}

// Start listens and serves in the background. If it fails, the server is shut down.
func (s *Server) Start(ctx context.Context) error {
	cfg := s.tuning.Load().Config
	err := s.requireFeeds(ctx, cfg)
	if err == nil {
		err = s.listen(cfg)
	}
	if err != nil {
		_ = s.Shutdown(ctx) // nobody is connected
		return err
	}
	s.peers.start()
	s.workers.Go(s.tidy)
	s.workers.Go(s.watchForOutages)
	for _, listener := range s.listeners {
		s.workers.Go(func() { s.accept(listener) })
	}
	own := s.gate.Own("")
	s.log.Info("listening", "address", s.Addr().String(), "upstream", net.JoinHostPort(own.Host, fmt.Sprint(own.Port)),
		"mode", cfg.Mode, "pool", cfg.Pool.Mode, "freshness", describeFreshness(cfg))
	return nil
}

// requireFeeds opens the feeds that `[feed] mode = "on"` insists on.
func (s *Server) requireFeeds(ctx context.Context, cfg *config.Config) error {
	if cfg.Feed.Mode != config.FeedOn {
		return nil
	}
	names := cfg.Feed.Databases
	if len(names) == 0 {
		names = []string{s.ownDatabase()}
	}
	for _, name := range names {
		if err := s.database(name).requireFeed(ctx); err != nil {
			return fmt.Errorf(`[feed] mode is "on", but database %q has no change feed: %w`, name, err)
		}
	}
	return nil
}

func (s *Server) ownDatabase() string {
	own := s.gate.Own("")
	if own.Database == "" {
		return own.User
	}
	return own.Database
}

// Addr returns the TCP address on which the server listens.
func (s *Server) Addr() net.Addr { return s.listeners[0].Addr() }

// Reload applies the reloadable keys of cfg. If it fails, nothing has changed.
func (s *Server) Reload(cfg *config.Config) error {
	old := s.tuning.Load()
	merged, _ := old.Reloaded(cfg)
	t, err := newTuning(merged)
	if err != nil {
		return err
	}
	if err := s.gate.SetPolicy(loginPolicy(merged)); err != nil {
		return err
	}
	s.tuning.Store(t)
	if !slices.Equal(old.Cache.AllowFunctions, merged.Cache.AllowFunctions) {
		s.regenerateAll()
	}
	return nil
}

// Shutdown lets open transactions finish, until ctx ends or the drain timeout
// passes, and returns when every goroutine has stopped.
func (s *Server) Shutdown(ctx context.Context) error {
	s.shutdown.Do(func() {
		s.draining.Store(true)
		for _, listener := range s.listeners {
			_ = listener.Close()
		}
		ctx, cancel := context.WithTimeout(ctx, s.tuning.Load().Limits.DrainTimeout)
		defer cancel()
		if left := s.clients.drain(ctx); left > 0 {
			s.log.Warn("the drain timed out; ending the remaining sessions", "clients", left)
		}
		s.stop()
		s.clients.wait()
		s.workers.Wait()
		s.gate.Close()
		s.store.Close()
	})
	return nil
}

// database returns the state kept for the database with that name.
func (s *Server) database(name string) *database {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.databases[name]
	if d == nil {
		d = &database{server: s, name: name, slots: slot.ForDatabase(name), log: s.log.With("database", name)}
		s.databases[name] = d
	}
	return d
}

func (s *Server) allDatabases() []*database {
	s.mu.Lock()
	defer s.mu.Unlock()
	return values(s.databases)
}

func (s *Server) allPools() []*pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return values(s.pools)
}

func values[K comparable, V any](m map[K]V) []V {
	list := make([]V, 0, len(m))
	for _, v := range m {
		list = append(list, v)
	}
	return list
}

func (s *Server) regenerateAll() {
	for _, d := range s.allDatabases() {
		d.forgetSchema()
	}
}

// tidy lets go of upstream connections that nobody has needed for a while.
func (s *Server) tidy() {
	for pause(s.ctx, tidyInterval) {
		now := cache.Now()
		s.surges.forgetCalm()
		for _, p := range s.allPools() {
			p.closeIdle(now - cache.Time(s.tuning.Load().Pool.IdleTimeout))
		}
		for _, d := range s.allDatabases() {
			d.closeIfUnused(now)
		}
	}
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
