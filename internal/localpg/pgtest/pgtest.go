// Package pgtest gives tests real Postgres servers, databases and connections.
// Whatever cannot be had fails the test.
package pgtest

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/localpg"
)

const patience = 2 * time.Minute

var (
	shared    *localpg.Server
	sharedErr error
	startOnce sync.Once
	databases atomic.Int64
)

// Main runs a package's tests, stops the shared server and exits. Call it from TestMain.
func Main(m *testing.M) { os.Exit(Run(m)) }

// Run is Main without the exit, for a TestMain that has more to do.
func Run(m *testing.M) int {
	code := m.Run()
	if shared != nil {
		if err := shared.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stopping Postgres:", err)
			return 1
		}
	}
	return code
}

// Shared returns the test binary's one server, started on first use. Tests that
// stop or reconfigure a server need their own, from Start.
func Shared(t testing.TB) *localpg.Server {
	t.Helper()
	startOnce.Do(func() { shared, sharedErr = start(localpg.Options{}) })
	if sharedErr != nil {
		t.Fatalf("starting Postgres: %v", sharedErr)
	}
	return shared
}

// Start returns a server that is stopped when the test ends.
func Start(t testing.TB, opts localpg.Options) *localpg.Server {
	t.Helper()
	server, err := start(opts)
	if err != nil {
		t.Fatalf("starting Postgres: %v", err)
	}
	stopAtEnd(t, server)
	return server
}

// Standby returns a replica of primary that is stopped when the test ends.
func Standby(t testing.TB, primary *localpg.Server, opts localpg.Options) *localpg.Server {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	server, err := primary.Standby(ctx, opts)
	if err != nil {
		t.Fatalf("starting a standby: %v", err)
	}
	stopAtEnd(t, server)
	return server
}

func start(opts localpg.Options) (*localpg.Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return localpg.Start(ctx, opts)
}

func stopAtEnd(t testing.TB, server *localpg.Server) {
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Errorf("stopping Postgres: %v", err)
		}
	})
}

// NewDatabase creates an empty database, which lasts as long as the server, and returns its name.
func NewDatabase(t testing.TB, server *localpg.Server) string {
	t.Helper()
	name := fmt.Sprintf("test_%d", databases.Add(1))
	conn := Connect(t, server.URL(localpg.Superuser, localpg.Superuser))
	defer hangUp(conn)
	Exec(t, conn, "CREATE DATABASE "+name+" TEMPLATE template0")
	return name
}

// Connect returns a connection that is closed when the test ends.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		t.Fatalf("connecting: %v", err)
	}
	t.Cleanup(func() { hangUp(conn) })
	return conn
}

// Exec runs a statement that must succeed.
func Exec(t testing.TB, conn *pgx.Conn, sql string, args ...any) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if _, err := conn.Exec(ctx, sql, args...); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // The test may have ended the server on purpose.
}
