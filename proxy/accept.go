package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/login"
	"github.com/pgmemo/pgmemo/wire"
)

const (
	acceptRetry = 50 * time.Millisecond
	// spareSockets may be open beyond the client limit, so that cancels and refusals still get through.
	spareSockets = 1024
)

// longAgo is the deadline that interrupts a connection's reads or writes.
var longAgo = time.Unix(1, 0)

func (s *Server) listen(cfg *config.Config) error {
	tcp, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return fmt.Errorf("listening for clients: %w", err)
	}
	s.listeners = append(s.listeners, tcp)
	if cfg.UnixSocketDir == "" {
		return nil
	}
	// The TCP port is ours, so a socket named after it is left from an earlier run, unless it answers.
	path := filepath.Join(cfg.UnixSocketDir, fmt.Sprint(".s.PGSQL.", tcp.Addr().(*net.TCPAddr).Port))
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
		return fmt.Errorf("listening for clients: another server is using %s", path)
	}
	_ = os.Remove(path)
	unix, err := net.Listen("unix", path)
	if err != nil {
		return fmt.Errorf("listening for clients: %w", err)
	}
	s.listeners = append(s.listeners, unix)
	// As with Postgres's own socket, the login decides who gets in.
	return os.Chmod(path, 0o777)
}

func (s *Server) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.log.Error("cannot accept a client", "error", err)
			pause(s.ctx, acceptRetry)
			continue
		}
		if !s.clients.enter(s.tuning.Load().Limits.Clients + spareSockets) {
			_ = conn.Close()
			continue
		}
		go s.welcome(conn)
	}
}

// welcome takes a socket through its login. The session then gets a goroutine
// of its own, whose stack the login has not grown.
func (s *Server) welcome(conn net.Conn) {
	session, err := s.logIn(conn)
	if session == nil {
		// Health checks hang up, and so does psql before it prompts for a password.
		if err != nil && !errors.Is(err, io.EOF) {
			s.log.Info("login failed", "client", conn.RemoteAddr().String(), "error", err)
		}
		_ = conn.Close()
		s.clients.leave()
		return
	}
	go func() {
		defer s.clients.leave()
		session.serve()
	}()
}

// logIn returns no session and no error for a cancel request.
func (s *Server) logIn(conn net.Conn) (*session, error) {
	t := s.tuning.Load()
	ctx, cancel := context.WithTimeout(s.ctx, t.Limits.LoginTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(longAgo) })
	defer keep()

	hello, err := s.gate.Accept(conn)
	if err != nil {
		return nil, err
	}
	if hello.Cancel != nil {
		if target := s.clients.find(*hello.Cancel); target != nil {
			target.cancel(ctx)
		}
		return nil, nil
	}
	if !s.clients.admit(t.Limits.Clients) {
		login.Refuse(hello.Conn, codeTooManyConnections, "pgmemo has reached its limit of clients (limits.clients)")
		return nil, errors.New("too many clients")
	}
	session, err := s.authenticate(ctx, t, hello)
	if err != nil {
		s.clients.dismiss(nil)
		return nil, fmt.Errorf("user %q, database %q: %w", hello.User, hello.Database, err)
	}
	if !keep() {
		_ = conn.SetDeadline(longAgo) // too late: the session ends at its first read
	}
	return session, nil
}

func (s *Server) authenticate(ctx context.Context, t *tuning, hello *login.Hello) (*session, error) {
	dialled := cache.Now()
	var upstream *login.Server
	var o *origin
	var err error
	if t.pooled {
		upstream, o, err = s.pooledLogin(ctx, hello)
	} else {
		var credential *login.Credential
		upstream, credential, err = s.gate.Login(ctx, hello, t.carries)
		o = newOrigin(hello, credential)
	}
	if err != nil {
		return nil, err
	}
	session := s.newSession(hello.Conn, o, s.database(hello.Database))
	pid := upstream.Key.PID
	if t.pooled && o.credential != nil {
		// Its backends serve others, whom pg_terminate_backend must not hit. No process has an id this high.
		session.pool, pid = s.pool(session), 1<<30|rand.Uint32N(1<<30)
	}
	session.key = newCancelKey(pid, hello.Minor)
	s.clients.register(session)

	session.mu.Lock()
	defer session.mu.Unlock()
	for name, value := range upstream.Status {
		session.settings.report(name, value)
	}
	session.settings.changes = 0
	session.out.Add(upstream.Greeting)
	session.out.Buf = wire.AppendKeyData(session.out.Buf, session.key.PID, session.key.Secret)
	session.ready()
	if upstream.Conn != nil {
		first := s.newLink(upstream, session, dialled)
		if session.pool != nil {
			session.pool.offer(first)
		} else {
			session.adopt(first)
		}
		first.start()
	}
	if t.pooled && session.pool == nil {
		session.log().Warn("this login method gives pgmemo nothing to log in again with, so the client keeps a connection of its own")
	}
	session.log().Info("client connected", "judged", upstream.Conn != nil)
	return session, nil
}
