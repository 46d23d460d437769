package login

import (
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/login/logintest"
	"github.com/pgmemo/pgmemo/wire"
)

const patience = 20 * time.Second

// Each role logs in by the method it is named after. Those with a password have "secret".
const hba = `
host all postgres,trusted all trust
host all md5 all md5
host all clear all password
hostssl all certified all cert
hostnossl all plain_only all scram-sha-256
hostssl all plain_only all reject
host all all all scram-sha-256
`

const roles = `
CREATE ROLE trusted LOGIN; CREATE ROLE certified LOGIN;
CREATE ROLE scram LOGIN PASSWORD 'secret'; CREATE ROLE clear LOGIN PASSWORD 'secret';
CREATE ROLE plain_only LOGIN PASSWORD 'secret'; CREATE ROLE managed LOGIN PASSWORD 'secret';
CREATE ROLE reader LOGIN PASSWORD 'secret'; GRANT SELECT (rolname, rolpassword) ON pg_authid TO reader;
SET password_encryption = md5; CREATE ROLE md5 LOGIN PASSWORD 'secret'; RESET password_encryption`

// cluster is a Postgres with TLS and those roles.
type cluster struct {
	*localpg.Server
	authority *logintest.Authority
	admin     *pgx.Conn
	// tls gives a gate a certificate.
	tls Policy
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{authority: logintest.NewAuthority(t)}
	c.Server = pgtest.Start(t, c.authority.Postgres(t, hba))
	c.admin = pgtest.Connect(t, c.URL("postgres", "postgres"))
	pgtest.Exec(t, c.admin, roles)
	certificate := c.authority.Issue(t, "127.0.0.1")
	c.tls = Policy{CertFile: certificate.CertFile, KeyFile: certificate.KeyFile}
	return c
}

// dsn is a connection string to port. Later keys override the defaults.
func (c *cluster) dsn(port int, keys string) string {
	return fmt.Sprintf("host=127.0.0.1 port=%d dbname=postgres password=secret sslrootcert=%s sslmode=verify-full %s", port, c.authority.CertFile, keys)
}

func (c *cluster) front(t *testing.T, keys string, p Policy, wantCredential bool) *front {
	return newFront(t, Options{Upstream: c.dsn(c.Port, keys)}, p, wantCredential, listen(t, "tcp", "127.0.0.1:0"))
}

func listen(t *testing.T, network, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// front is the least proxy: it logs clients in and then copies bytes.
type front struct {
	*Gate
	port   int
	logins chan outcome
	// precedent, if set, is what logins repeat.
	precedent atomic.Pointer[Precedent]
}

type outcome struct {
	hello      *Hello
	server     *Server
	credential *Credential
}

func newFront(t *testing.T, o Options, p Policy, wantCredential bool, listener net.Listener) *front {
	t.Helper()
	gate, err := New(o, p)
	if err != nil {
		t.Fatal(err)
	}
	f := &front{Gate: gate, logins: make(chan outcome, 100)}
	if address, ok := listener.Addr().(*net.TCPAddr); ok {
		f.port = address.Port
	}
	var running sync.WaitGroup
	t.Cleanup(func() { listener.Close(); running.Wait(); gate.Close() })
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				if err := during(t.Context(), conn, func() error { return f.serve(t.Context(), conn, wantCredential) }); err != nil {
					t.Log("front:", err)
				}
				conn.Close()
			})
		}
	})
	return f
}

func (f *front) serve(ctx context.Context, conn net.Conn, wantCredential bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	h, err := f.Accept(conn)
	if err != nil || h.Cancel != nil {
		return err
	}
	var server *Server
	var credential *Credential
	if p := f.precedent.Load(); p != nil {
		// One that no longer holds still has the client checked first, and gives a connection to copy.
		server, credential, err = p.Repeat(h, func(c *Credential) (*Server, error) { return f.Dial(ctx, c, h.Params) })
	} else {
		server, credential, err = f.Login(ctx, h, wantCredential)
	}
	if err != nil {
		return err
	}
	defer server.Conn.Close()
	f.logins <- outcome{h, server, credential}
	if _, err := h.Conn.Write(wire.AppendReady(wire.AppendKeyData(server.Greeting, server.Key.PID, server.Key.Secret), wire.Idle)); err != nil {
		return err
	}
	go func() { _, _ = io.Copy(h.Conn, server.Conn) }()
	_, _ = io.Copy(server.Conn, h.Conn)
	return nil
}

func connect(t *testing.T, dsn string) (*pgconn.PgConn, error) {
	conn, err := pgconn.Connect(t.Context(), dsn)
	if err == nil {
		t.Cleanup(func() { conn.Close(context.Background()) })
	}
	return conn, err
}

// admitted logs in, and checks that Postgres runs the session as the role that was asked for.
func (f *front) admitted(t *testing.T, dsn string) outcome {
	t.Helper()
	conn, err := connect(t, dsn)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	login := <-f.logins
	if got := value(t, conn, "SELECT session_user"); got != login.hello.User {
		t.Fatalf("logged in as %q, not %q", got, login.hello.User)
	}
	return login
}

func value(t *testing.T, conn *pgconn.PgConn, sql string) string {
	t.Helper()
	result := conn.ExecParams(t.Context(), sql, nil, nil, nil, nil).Read()
	if result.Err != nil {
		t.Fatal(result.Err)
	}
	return string(result.Rows[0][0])
}

func refused(t *testing.T, dsn, code, text string) {
	t.Helper()
	if _, err := connect(t, dsn); sqlstate(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

// redial opens another connection with a credential, and returns the settings that Postgres reports on it.
func (f *front) redial(t *testing.T, c *Credential) map[string]string {
	t.Helper()
	server, err := f.Dial(t.Context(), c, map[string]string{"application_name": "again", "user": "postgres"})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Conn.Close()
	if server.Status["session_authorization"] != c.user || server.Status["application_name"] != "again" {
		t.Fatalf("dialled as %v", server.Status)
	}
	return server.Status
}

// psql logs in with libpq.
func (c *cluster) psql(t *testing.T, f *front, keys string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), c.Bin("psql"), "-XAtwc", "SELECT session_user", c.dsn(f.port, keys)).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if want := (<-f.logins).hello.User + "\n"; !strings.HasSuffix(string(out), want) {
		t.Fatalf("psql printed %q, want %q", out, want)
	}
}
