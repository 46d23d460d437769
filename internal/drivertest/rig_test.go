//go:build drivers

package drivertest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/child"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/login/logintest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

const (
	password = "secret"
	python   = "/usr/bin/python3" // the one that sees Debian's packages
	patience = time.Minute

	// With a long TTL and no feed, only pgmemo's own invalidation can make a write show.
	session     = "[cache]\nttl = '10m'\n[feed]\nmode = 'off'\n"
	transaction = session + "[pool]\nmode = 'transaction'\n"
)

// None of these is a superuser. app is the application, and the others are logins for pgmemo.
const roles = `
CREATE ROLE app LOGIN CREATEDB PASSWORD 'secret';
CREATE ROLE bare LOGIN PASSWORD 'secret';
CREATE ROLE granted LOGIN REPLICATION PASSWORD 'secret';
GRANT SELECT (rolname, rolpassword) ON pg_authid TO granted;
CREATE EXTENSION pg_stat_statements`

const schema = `
CREATE TYPE kind AS ENUM ('tool', 'toy');
CREATE TABLE items (id int PRIMARY KEY, caption text NOT NULL, kind kind NOT NULL);
INSERT INTO items VALUES (1, 'before', 'tool')`

// rig is a Postgres that has TLS and asks for SCRAM.
type rig struct {
	*localpg.Server
	authority *logintest.Authority
	admin     *pgx.Conn
	databases int
}

func newRig(t *testing.T) *rig {
	r := &rig{authority: logintest.NewAuthority(t)}
	options := r.authority.Postgres(t, "host all postgres all trust\nhost all all all scram-sha-256\n")
	options.Settings["shared_preload_libraries"] = "pg_stat_statements"
	options.Settings["wal_level"] = "logical"
	r.Server = pgtest.Start(t, options)
	r.admin = pgtest.Connect(t, r.URL(localpg.Superuser, localpg.Superuser))
	pgtest.Exec(t, r.admin, roles)
	return r
}

// endpoint is where and how a client connects.
type endpoint struct {
	address, user, database string
	// rootCert is empty for no TLS.
	rootCert string
}

func (e endpoint) at(address string) endpoint {
	e.address = address
	return e
}

func (e endpoint) sslmode() string {
	if e.rootCert == "" {
		return "disable"
	}
	return "verify-full"
}

func (e endpoint) url() string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=%s&sslrootcert=%s", e.user, password, e.address, e.database, e.sslmode(), e.rootCert)
}

// newDatabase returns the direct way to a new database of the application's, after running sql in it.
func (r *rig) newDatabase(t *testing.T, sql string) endpoint {
	r.databases++
	e := endpoint{address: r.Addr(), user: "app", database: fmt.Sprint("shop", r.databases)}
	pgtest.Exec(t, r.admin, "CREATE DATABASE "+e.database+" OWNER app")
	conn := pgtest.Connect(t, e.url())
	defer conn.Close(t.Context())
	pgtest.Exec(t, conn, sql)
	return e
}

// proxy starts pgmemo under the login own. With tls, it has that on both legs.
func (r *rig) proxy(t *testing.T, own, config string, tls bool) *proxytest.Proxy {
	upstream := endpoint{address: r.Addr(), user: own, database: localpg.Superuser}
	if tls {
		upstream.rootCert = r.authority.CertFile
		certificate := r.authority.Issue(t, "127.0.0.1")
		config += fmt.Sprintf("[tls]\nrequire = true\ncert = %q\nkey = %q\n", certificate.CertFile, certificate.KeyFile)
	}
	return proxytest.Start(t, upstream.url(), config)
}

// inBothPoolModes runs test with a pgmemo of each kind.
func (r *rig) inBothPoolModes(t *testing.T, test func(t *testing.T, p *proxytest.Proxy)) {
	t.Run("session", func(t *testing.T) { test(t, r.proxy(t, "granted", session, false)) })
	t.Run("transaction", func(t *testing.T) { test(t, r.proxy(t, "granted", transaction, false)) })
}

// executions counts the reads of items that Postgres has run in a database.
func (r *rig) executions(t *testing.T, database string) int {
	t.Helper()
	return scan[int](t, r.admin, `SELECT coalesce(sum(calls), 0) FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
		WHERE datname = $1 AND query ~* '^select.*\sfrom [^ ]*items'`, database)
}

func scan[T any](t *testing.T, conn *pgx.Conn, sql string, args ...any) (value T) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), sql, args...).Scan(&value); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return value
}

// run runs a program in testdata, pointed at e by the usual variables, and returns its output.
func (e endpoint) run(t *testing.T, argv ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	host, port, _ := net.SplitHostPort(e.address)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = "testdata"
	cmd.Env = append(os.Environ(), "PGHOST="+host, "PGPORT="+port, "PGUSER="+e.user, "PGPASSWORD="+password, "PGDATABASE="+e.database,
		"PGSSLMODE="+e.sslmode(), "PGSSLROOTCERT="+e.rootCert, "NODE_EXTRA_CA_CERTS="+e.rootCert,
		"PYTHONPATH=django", "DJANGO_SETTINGS_MODULE=settings", "PYTHONDONTWRITEBYTECODE=1")
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, out[max(0, len(out)-200):], &complaints)
	}
	return string(out)
}

// startPgBouncer returns the address of a PgBouncer in front of upstream. It knows the password of user alone.
func startPgBouncer(t *testing.T, upstream, user, settings string) string {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := child.TempDir("pgbouncer")
	check(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listen, err := child.FreePort()
	check(err)
	host, port, _ := net.SplitHostPort(upstream)
	check(child.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%q %q\n", user, password)))
	check(child.WriteFile(filepath.Join(dir, "pgbouncer.ini"), fmt.Appendf(nil, `
[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
log_connections = 0
log_disconnections = 0
%s
`, host, port, listen, settings)))
	process, err := child.Start(dir, filepath.Join(dir, "log"), syscall.SIGKILL, []string{"/usr/sbin/pgbouncer", "pgbouncer.ini"})
	check(err)
	t.Cleanup(func() {
		process.End(syscall.SIGKILL, patience)
		if t.Failed() {
			t.Log(process.Output())
		}
	})
	check(process.Await(t.Context(), func() bool { return strings.Contains(process.Output(), "process up") }))
	return fmt.Sprint("127.0.0.1:", listen)
}
