// Package proxytest runs a pgmemo node inside a test.
package proxytest

import (
	"bytes"
	"context"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/proxy"
)

// Proxy is a running node.
type Proxy struct {
	Server *proxy.Server
	Stats  *stats.Registry
	// Addr is the host and port for clients.
	Addr string

	upstream string
	level    slog.LevelVar
	logs     logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// Start runs a node on a free loopback port until the test ends. toml is its config file.
func Start(t testing.TB, upstream, toml string) *Proxy {
	t.Helper()
	p := &Proxy{Stats: stats.New(), upstream: upstream}
	log := slog.New(slog.NewJSONHandler(&p.logs, &slog.HandlerOptions{Level: &p.level}))
	server, err := proxy.New(proxy.Options{Config: p.parse(t, toml), Log: log, Stats: p.Stats})
	if err != nil {
		t.Fatalf("making the proxy: %v", err)
	}
	if err := server.Start(context.Background()); err != nil {
		t.Fatalf("starting the proxy: %v", err)
	}
	p.Server, p.Addr = server, server.Addr().String()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		defer cancel()
		if err := server.Shutdown(ctx); err != nil {
			t.Errorf("stopping the proxy: %v", err)
		}
		logs := p.Logs()
		if _, fault, found := strings.Cut(logs, `"internal error"`); found {
			t.Errorf("the proxy panicked: %.3000s", fault)
		} else if t.Failed() {
			t.Logf("the end of the proxy's log:\n%s", logs[max(0, len(logs)-3000):])
		}
	})
	return p
}

func (p *Proxy) parse(t testing.TB, toml string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("test.toml", []byte(toml))
	if err != nil {
		t.Fatalf("reading the config: %v", err)
	}
	cfg.Upstream = p.upstream
	if cfg.Listen == config.Default().Listen {
		cfg.Listen = "127.0.0.1:0"
	}
	if cfg.Cache.Size == config.Default().Cache.Size {
		cfg.Cache.Size = 16 << 20 // the race detector is slow to set up and clear a large store
	}
	p.level.Set(cfg.Log.Level)
	return cfg
}

// URL returns a connection string for a client.
func (p *Proxy) URL(user, database string) string {
	u := url.URL{Scheme: "postgres", User: url.User(user), Host: p.Addr, Path: "/" + database, RawQuery: "sslmode=disable"}
	return u.String()
}

// Reload gives the node another config file.
func (p *Proxy) Reload(t testing.TB, toml string) {
	t.Helper()
	if err := p.Server.Reload(p.parse(t, toml)); err != nil {
		t.Fatalf("reloading: %v", err)
	}
}

// Logs returns all that the node has logged, as JSON lines.
func (p *Proxy) Logs() string {
	p.logs.mu.Lock()
	defer p.logs.mu.Unlock()
	return p.logs.text.String()
}
