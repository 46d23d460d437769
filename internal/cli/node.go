package cli

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/proxy"
)

// node is a running proxy with its admin listener.
type node struct {
	*proxy.Server
	admin    *admin.Server // nil if it is off
	stats    *stats.Registry
	log      *slog.Logger
	settings atomic.Pointer[settings]
	leaving  atomic.Bool
	// quiet ends the summaries and the memory limit's upkeep.
	quiet context.CancelFunc
}

func startNode(ctx context.Context, s *settings, version string, log *slog.Logger) (_ *node, err error) {
	n := &node{stats: stats.New(), log: log}
	n.settings.Store(s)
	if n.Server, err = proxy.New(proxy.Options{Config: s.Config, Log: log, Stats: n.stats}); err != nil {
		return nil, Exit{ExitUsage, err}
	}
	if s.Admin.Listen != config.AdminOff {
		n.admin, err = admin.Listen(admin.Options{
			Addr: s.Admin.Listen, Token: s.Admin.Token, Pprof: s.Admin.Pprof, Version: version, Proxy: n, Stats: n.stats, Log: log,
			TTL: func(rule string) time.Duration { return n.settings.Load().rules.TTL(rule) },
		})
		if err != nil {
			_ = n.Shutdown(ctx) // It has not started.
			return nil, fmt.Errorf("admin listener: %w; choose another address with --admin, or --admin off", err)
		}
	}
	if err := n.Start(ctx); err != nil {
		n.closeAdmin()
		return nil, err
	}
	if n.admin != nil {
		n.admin.Start()
		log.Info("admin listening", "address", n.admin.Addr().String(), "version", version)
	}

	ctx, n.quiet = context.WithCancel(context.WithoutCancel(ctx))
	go limitMemory(ctx, s.Cache.Size)
	if s.Log.SummaryInterval > 0 {
		go n.stats.Summarize(ctx, log, s.Log.SummaryInterval)
	}
	return n, nil
}

// Health reports a drain as soon as one is announced.
func (n *node) Health() stats.Health {
	h := n.Server.Health()
	h.Draining = h.Draining || n.leaving.Load()
	return h
}

// reload changes nothing if it fails.
func (n *node) reload(next *settings) error {
	merged, needRestart := n.settings.Load().Reloaded(next.Config)
	if err := n.Reload(merged); err != nil {
		return err
	}
	n.settings.Store(&settings{merged, next.rules})
	n.log.Info("reloaded", "mode", merged.Mode, "rules", len(merged.Rules))
	if len(needRestart) > 0 {
		n.log.Warn("some changes take effect only after a restart", "keys", needRestart)
	}
	return nil
}

// stop fails /readyz, waits for delay, and drains. The end of ctx cuts both short.
func (n *node) stop(ctx context.Context, delay time.Duration) error {
	n.leaving.Store(true)
	n.log.Info("draining", "clients", n.Health().Clients)
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	err := n.Shutdown(ctx)
	n.closeAdmin()
	n.quiet()
	n.log.Info("stopped")
	return err
}

func (n *node) closeAdmin() {
	if n.admin != nil {
		n.admin.Close()
	}
}
