// Package localpg runs a throwaway Postgres for the demo, the benchmark and tests.
//
// A server lives in a temporary directory, listens on loopback and on a Unix
// socket in that directory, and trusts every login unless told otherwise.
package localpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgmemo/pgmemo/internal/child"
)

// Superuser names both the superuser and the database that every server starts with.
const Superuser = "postgres"

const trustAll = `
local all         all              trust
host  all         all 127.0.0.1/32 trust
local replication all              trust
host  replication all 127.0.0.1/32 trust
`

// Options change a server's defaults. The zero value is ready to use.
type Options struct {
	// Settings go into postgresql.conf, so ALTER SYSTEM can still override them.
	Settings map[string]string
	// HBA holds pg_hba.conf lines. They come before the lines that trust everyone.
	HBA string
	// Files are written into the data directory, readable by the server alone: a TLS key, say.
	Files map[string][]byte
	// BinDir holds initdb and postgres. Unset, they are looked for and, failing that, fetched.
	BinDir string
	// Wrapper is a command that the server is run under, such as taskset and its arguments.
	Wrapper []string
}

// Server is one Postgres cluster. Its methods must not be called concurrently,
// except for URL, Addr, Bin and Log.
type Server struct {
	Port int
	// Dir holds the Unix socket, the log, and the cluster under "data".
	Dir string

	opts    Options
	process *child.Process
	frozen  []int
}

// Start creates a cluster and returns once it accepts connections. The context
// bounds only the start; call Stop to end the server.
func Start(ctx context.Context, opts Options) (*Server, error) {
	if opts.BinDir == "" {
		var err error
		if opts.BinDir, err = BinDir(ctx); err != nil {
			return nil, err
		}
	}
	return create(ctx, opts, "initdb", "--no-sync", "--no-locale", "--encoding=UTF8",
		"--auth=trust", "--username="+Superuser)
}

// Standby starts a streaming replica from a base backup of s. It has the
// options of s, with those given here on top.
func (s *Server) Standby(ctx context.Context, opts Options) (*Server, error) {
	merged := s.opts
	merged.HBA = opts.HBA + "\n" + s.opts.HBA
	merged.Files = opts.Files
	merged.Settings = map[string]string{}
	maps.Copy(merged.Settings, s.opts.Settings)
	maps.Copy(merged.Settings, opts.Settings)
	return create(ctx, merged, "pg_basebackup", "--no-sync", "--checkpoint=fast", "--write-recovery-conf",
		"--no-password", "--host="+s.Dir, "--port="+strconv.Itoa(s.Port), "--username="+Superuser)
}

// create has tool fill a new data directory, then starts a server on it.
func create(ctx context.Context, opts Options, tool string, args ...string) (*Server, error) {
	dir, err := child.TempDir("localpg-")
	if err != nil {
		return nil, err
	}
	s := &Server{Dir: dir, opts: opts}
	if err = s.run(ctx, tool, args...); err == nil {
		err = s.launchOnFreePort(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// run runs one of Postgres's tools on the data directory, to completion.
func (s *Server) run(ctx context.Context, tool string, args ...string) error {
	return child.Run(ctx, s.Dir, append([]string{s.Bin(tool), "--pgdata=" + s.DataDir()}, args...))
}

// launchOnFreePort tries again when another process takes the port first.
func (s *Server) launchOnFreePort(ctx context.Context) (err error) {
	for range 5 {
		if s.Port, err = child.FreePort(); err != nil {
			return err
		}
		if err = s.writeFiles(); err != nil {
			return err
		}
		if err = s.launch(ctx); err == nil || !strings.Contains(err.Error(), "could not bind") {
			break
		}
	}
	return err
}

func (s *Server) writeFiles() error {
	files := map[string][]byte{
		"postgresql.conf": s.conf(),
		"pg_hba.conf":     []byte(s.opts.HBA + trustAll),
	}
	maps.Copy(files, s.opts.Files)
	for name, content := range files {
		if err := child.WriteFile(filepath.Join(s.DataDir(), name), content); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) conf() []byte {
	settings := map[string]string{
		"listen_addresses":        "127.0.0.1",
		"port":                    strconv.Itoa(s.Port),
		"unix_socket_directories": s.Dir,
		"fsync":                   "off",
		"wal_level":               "logical",
		"max_connections":         "300",
		"timezone":                "UTC",
		"log_timezone":            "UTC",
		"lc_messages":             "C",
		// Unlike shared memory segments, files go with the directory after a crash.
		"dynamic_shared_memory_type": "mmap",
		"default_text_search_config": "pg_catalog.english",
	}
	if hasLibrary(s.opts.BinDir, "pg_stat_statements") {
		settings["shared_preload_libraries"] = "pg_stat_statements"
	}
	maps.Copy(settings, s.opts.Settings)

	var conf []byte
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		conf = fmt.Appendf(conf, "%s = '%s'\n", name, escape.Replace(settings[name]))
	}
	return conf
}

func (s *Server) launch(ctx context.Context) (err error) {
	argv := slices.Concat(s.opts.Wrapper, []string{s.Bin("postgres"), "-D", s.DataDir()})
	if s.process, err = child.Start(s.Dir, s.logPath(), syscall.SIGQUIT, argv); err != nil {
		return err
	}
	return s.process.Await(ctx, s.ready)
}

// ready reads the status line of postmaster.pid, as pg_ctl does: it needs no login.
func (s *Server) ready() bool {
	content, _ := os.ReadFile(filepath.Join(s.DataDir(), "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	return len(lines) >= 8 && lines[0] == strconv.Itoa(s.process.Pid) && strings.TrimSpace(lines[7]) == "ready"
}

// Addr is the server's TCP address.
func (s *Server) Addr() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(s.Port)) }

// URL is a connection string for TCP without TLS. It ends in a query, so more
// parameters can be appended with "&".
func (s *Server) URL(user, database string) string {
	u := url.URL{Scheme: "postgres", User: url.User(user), Host: s.Addr(), Path: "/" + database, RawQuery: "sslmode=disable"}
	return u.String()
}

// Bin is the path of a program of this server's version, such as psql.
func (s *Server) Bin(name string) string { return filepath.Join(s.opts.BinDir, name) }

// DataDir holds the cluster and its configuration files.
func (s *Server) DataDir() string { return filepath.Join(s.Dir, "data") }

// Log is what the server has logged so far.
func (s *Server) Log() string {
	content, _ := os.ReadFile(s.logPath())
	return string(content)
}

func (s *Server) logPath() string { return filepath.Join(s.Dir, "postgres.log") }

// Stop ends the server and deletes its directory. It may be called again.
func (s *Server) Stop() error {
	return errors.Join(s.Kill(), os.RemoveAll(s.Dir))
}

// Kill crashes the server: connections break, there is no checkpoint, and
// Restart has to recover from the WAL.
func (s *Server) Kill() error { return s.end(syscall.SIGQUIT) }

// Shutdown ends the server cleanly, with 57P01 to its clients, and keeps its data for Restart.
func (s *Server) Shutdown() error { return s.end(syscall.SIGINT) }

func (s *Server) end(signal syscall.Signal) error {
	if s.process == nil {
		return nil
	}
	err := s.Thaw()
	if !s.process.End(signal, 10*time.Second) {
		// A replication client that never answers holds up a clean shutdown.
		if !s.process.End(syscall.SIGQUIT, 10*time.Second) {
			s.process.End(syscall.SIGKILL, time.Minute)
		}
	}
	s.process = nil
	return err
}

// Restart shuts the server down if it is running, and starts it again on the same port.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Shutdown(); err != nil {
		return err
	}
	return s.launch(ctx)
}

// Reload asks the server to read its configuration again. It does not wait for that.
func (s *Server) Reload() error { return s.signal(syscall.SIGHUP) }

// Promote makes a standby a primary, and returns once it accepts writes.
func (s *Server) Promote(ctx context.Context) error { return s.run(ctx, "pg_ctl", "promote", "--wait") }

// Freeze suspends all of the server's processes. Connections stay open and get no answer.
func (s *Server) Freeze() error {
	// The postmaster goes first, so that it forks nothing after the list is made.
	if err := s.signal(syscall.SIGSTOP); err != nil {
		return err
	}
	s.frozen = []int{s.process.Pid}
	backends, err := s.process.Children()
	if err != nil {
		return err
	}
	s.frozen = slices.Concat(backends, s.frozen)
	return signalAll(backends, syscall.SIGSTOP)
}

// Thaw undoes Freeze.
func (s *Server) Thaw() error {
	err := signalAll(s.frozen, syscall.SIGCONT)
	s.frozen = nil
	return err
}

func (s *Server) signal(signal syscall.Signal) error {
	if s.process == nil {
		return errors.New("the server is not running")
	}
	return s.process.Signal(signal)
}

func signalAll(pids []int, signal syscall.Signal) error {
	var errs []error
	for _, pid := range pids {
		if err := syscall.Kill(pid, signal); !errors.Is(err, syscall.ESRCH) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
