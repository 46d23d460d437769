// Package admin is the operator's HTTP listener: status page, JSON API, metrics and probes.
package admin

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/pgmemo/pgmemo/internal/stats"
)

const answerWithin = time.Minute

//go:embed page/index.html page/*.js page/*.css
var page embed.FS

// Proxy is what the listener reports on.
type Proxy interface {
	Health() stats.Health
	Purge(context.Context, stats.Purge) error
}

// Options are fixed for a listener's life.
type Options struct {
	Addr string
	// Token, if set, must come with every request for data. It is required off loopback.
	Token   string
	Pprof   bool
	Version string
	Proxy   Proxy
	Stats   *stats.Registry
	// TTL returns the TTL now configured for the reads of a rule ("" for none), or 0 if it is unset.
	TTL func(rule string) time.Duration
	Log *slog.Logger
}

// ErrNeedsToken refuses a listener that would be open to the network.
var ErrNeedsToken = errors.New("an admin address off loopback needs a token")

// Server is a bound admin listener.
type Server struct {
	o        Options
	listener net.Listener
	http     *http.Server
	started  time.Time
	history  history
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// CheckAddr reports whether Listen would accept the address with this token, and resolves it.
func CheckAddr(addr, token string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	if err == nil && token == "" && !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("%s: %w", addr, ErrNeedsToken)
	}
	return resolved, err
}

// Listen binds the address. Requests wait until Start.
func Listen(o Options) (*Server, error) {
	addr, err := CheckAddr(o.Addr, o.Token)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, err
	}
	s := &Server{o: o, listener: listener, started: time.Now(), stop: func() {}}
	s.http = &http.Server{
		Handler:     s.routes(),
		ReadTimeout: 10 * time.Second,
		// pprof extends the deadline for as long as a profile takes.
		WriteTimeout:   answerWithin,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(o.Log.Handler(), slog.LevelWarn),
	}
	return s, nil
}

// Addr is the bound address.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Start serves in the background until Close.
func (s *Server) Start() {
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.history.record(ctx, s.o.Stats) })
	s.running.Go(func() {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			s.o.Log.Error("admin listener failed", "error", err)
		}
	})
}

// Close ends all requests and frees the address.
func (s *Server) Close() {
	s.stop()
	s.http.Close()
	s.listener.Close()
	s.running.Wait()
}

func (s *Server) routes() http.Handler {
	private := http.NewServeMux()
	private.Handle("GET /metrics", s.metrics())
	private.HandleFunc("GET /api/stats", s.getStats)
	private.HandleFunc("GET /api/health", s.getHealth)
	private.HandleFunc("GET /api/history", s.getHistory)
	private.HandleFunc("GET /api/queries", s.getQueries)
	private.HandleFunc("GET /api/suggestions", s.getSuggestions)
	private.HandleFunc("POST /api/purge", s.postPurge)
	if s.o.Pprof {
		private.HandleFunc("GET /debug/pprof/", pprof.Index)
		private.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		private.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}

	// The page holds no data: it asks the API, with the token if one is needed.
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/index.html") })
	mux.Handle("GET /page/{file}", http.FileServerFS(page))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.getReady)
	mux.Handle("/", guard(s.o.Token, private))
	return confine(mux)
}

func (s *Server) getReady(w http.ResponseWriter, _ *http.Request) {
	switch h := s.o.Proxy.Health(); {
	case h.Draining:
		http.Error(w, "draining", http.StatusServiceUnavailable)
	case h.UpstreamUp:
		fmt.Fprintln(w, "ok")
	case h.ServesStale:
		fmt.Fprintln(w, "upstream unreachable; serving stale entries")
	default:
		http.Error(w, "upstream unreachable", http.StatusServiceUnavailable)
	}
}
