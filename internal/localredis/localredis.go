// Package localredis runs a throwaway redis-server on loopback, for tests and the benchmark.
package localredis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/pgmemo/pgmemo/internal/child"
)

// Options change a server's defaults. The zero value is ready to use.
type Options struct {
	// Config holds lines for redis.conf.
	Config []string
	// Files are written into the server's working directory: a TLS key, say.
	Files map[string][]byte
	// TLS makes the server's port speak TLS. Config must then name a certificate.
	TLS      bool
	Sentinel bool
	// Wrapper is a command that the server is run under, such as taskset and its arguments.
	Wrapper []string
}

// Server is one Redis process that keeps nothing on disk.
type Server struct {
	Port int

	dir     string
	argv    []string
	process *child.Process
}

// Start returns once the server accepts connections. The context bounds only the start.
func Start(ctx context.Context, opts Options) (*Server, error) {
	port, err := child.FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := child.TempDir("pgmemo-redis-")
	if err != nil {
		return nil, err
	}
	s := &Server{Port: port, dir: dir}
	if err = s.configure(opts); err == nil {
		err = s.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func (s *Server) configure(opts Options) error {
	for name, content := range opts.Files {
		if err := child.WriteFile(filepath.Join(s.dir, name), content); err != nil {
			return err
		}
	}
	lines := []string{"bind 127.0.0.1", `save ""`, fmt.Sprint("port ", s.Port)}
	if opts.TLS {
		lines = append(lines, "port 0", fmt.Sprint("tls-port ", s.Port))
	}
	path := filepath.Join(s.dir, "redis.conf")
	s.argv = append(append(s.argv, opts.Wrapper...), "redis-server", path)
	if opts.Sentinel {
		s.argv = append(s.argv, "--sentinel")
	}
	return child.WriteFile(path, []byte(strings.Join(append(lines, opts.Config...), "\n")+"\n"))
}

// Addr is the server's TCP address.
func (s *Server) Addr() string { return fmt.Sprint("127.0.0.1:", s.Port) }

// URL is the server's address for a client with no password and no TLS.
func (s *Server) URL() string { return "redis://" + s.Addr() }

// Restart kills the server if it is running, and starts it empty on the same port.
func (s *Server) Restart(ctx context.Context) (err error) {
	if err := s.Kill(); err != nil {
		return err
	}
	if s.process, err = child.Start(s.dir, filepath.Join(s.dir, "log"), syscall.SIGKILL, s.argv); err != nil {
		return err
	}
	return s.process.Await(ctx, func() bool {
		conn, err := net.Dial("tcp", s.Addr())
		return err == nil && conn.Close() == nil
	})
}

// Kill crashes the server.
func (s *Server) Kill() error {
	if s.process != nil && !s.process.End(syscall.SIGKILL, 10*time.Second) {
		return errors.New("redis-server did not exit")
	}
	return nil
}

// Freeze suspends the server. Connections stay open and get no answer.
func (s *Server) Freeze() error { return s.process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() error { return s.process.Signal(syscall.SIGCONT) }

// Stop ends the server and deletes its directory. It may be called again.
func (s *Server) Stop() error { return errors.Join(s.Kill(), os.RemoveAll(s.dir)) }
