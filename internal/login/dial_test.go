package login

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/login/logintest"
)

func TestUpstreamTLS(t *testing.T) {
	c := newCluster(t)
	stranger := logintest.NewAuthority(t)
	for _, test := range []struct {
		upstream, client string
		encrypted        bool
		code             string
	}{
		{"sslmode=prefer", "user=scram", true, ""},
		{"sslmode=allow", "user=scram", false, ""},
		{"sslmode=prefer", "user=plain_only", false, ""},
		{"sslmode=require", "user=plain_only", false, "28000"},
		{"sslmode=verify-ca host=localhost", "user=scram", true, ""},
		{"sslmode=verify-full host=localhost", "user=scram", false, "57P03"},
		{"sslmode=verify-ca sslrootcert=" + stranger.CertFile, "user=scram", false, "57P03"},
		{"channel_binding=require", "user=scram", true, ""},
		{"channel_binding=require", "user=md5", false, "28000"},
		{"channel_binding=require user=managed", "user=scram", false, "28000"},
		{"require_auth=scram-sha-256", "user=scram", true, ""},
		{"require_auth=scram-sha-256", "user=clear", false, "28000"},
		{"require_auth=!password,!none", "user=trusted", false, "28000"},
		{"require_auth=!password,!none", "user=md5", true, ""},
	} {
		f := c.front(t, "user=reader "+test.upstream, Policy{}, false)
		dsn := c.dsn(f.port, "sslmode=disable "+test.client)
		t.Log(test)
		if test.code != "" {
			refused(t, dsn, test.code, "")
		} else if encrypted(f.admitted(t, dsn).server.Conn) != test.encrypted {
			t.Errorf("%v: wrong mode", test)
		}
	}
}

func TestCancel(t *testing.T) {
	c := newCluster(t)
	pgtest.Exec(t, c.admin, "SELECT pg_advisory_lock(1)")
	for _, upstream := range []string{"sslmode=disable", "sslmode=verify-full", "host=" + c.Dir} {
		f := c.front(t, "user=managed "+upstream, Policy{AllowTrust: true}, false)
		conn, err := connect(t, c.dsn(f.port, "user=trusted sslmode=disable"))
		if err != nil {
			t.Fatal(err)
		}
		server := (<-f.logins).server
		blocked := conn.Exec(t.Context(), "SELECT pg_advisory_lock(1)")
		for value(t, c.admin.PgConn(), "SELECT count(*) FROM pg_locks WHERE NOT granted") == "0" {
			time.Sleep(time.Millisecond)
		}
		if err := server.Cancel(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := blocked.Close(); sqlstate(err) != "57014" {
			t.Errorf("%s: %v", upstream, err)
		}
	}
}

func TestFailover(t *testing.T) {
	primary := pgtest.Start(t, localpg.Options{})
	standby := pgtest.Standby(t, primary, localpg.Options{})
	newHosts := func(first, second *localpg.Server, keys string) *front {
		upstream := fmt.Sprintf("host=127.0.0.1,localhost port=%d,%d user=postgres %s", first.Port, second.Port, keys)
		return newFront(t, Options{Upstream: upstream}, Policy{}, true, listen(t, "tcp", "127.0.0.1:0"))
	}
	reaches := func(f *front, want *localpg.Server) *Credential {
		t.Helper()
		login := f.admitted(t, fmt.Sprintf("host=127.0.0.1 user=postgres port=%d", f.port))
		if got := login.server.Conn.RemoteAddr().(*net.TCPAddr).Port; got != want.Port {
			t.Fatalf("reached port %d, want %d", got, want.Port)
		}
		return login.credential
	}
	writer := newHosts(standby, primary, "target_session_attrs=read-write")
	reader := newHosts(primary, standby, "target_session_attrs=standby")
	anyHost := newHosts(primary, standby, "connect_timeout=1")
	credential := reaches(writer, primary)
	reaches(reader, standby)
	reaches(anyHost, primary)

	if err := primary.Freeze(); err != nil {
		t.Fatal(err)
	}
	reaches(anyHost, standby)
	if err := errors.Join(primary.Thaw(), primary.Shutdown()); err != nil {
		t.Fatal(err)
	}
	reaches(anyHost, standby)
	if _, err := writer.Dial(t.Context(), credential, nil); err == nil || sqlstate(err) != "" {
		t.Fatalf("with no primary: %v", err)
	}

	if err := standby.Promote(t.Context()); err != nil {
		t.Fatal(err)
	}
	reaches(writer, standby)
	writer.redial(t, credential)
	reader.target.chosen.Load().made = time.Now().Add(time.Hour)
	if _, err := reader.Dial(t.Context(), credential, nil); sqlstate(err) != "57P03" {
		t.Errorf("a promoted server passed for a standby: %v", err)
	}
}

func TestGuardHearsOnlyOfConnectionFailures(t *testing.T) {
	c := newCluster(t)
	var failures atomic.Int32
	var open atomic.Bool
	guard := func(dial func() error) error {
		if open.Load() {
			return errors.New("the breaker is open")
		}
		err := dial()
		if err != nil {
			failures.Add(1)
		}
		return err
	}
	f := newFront(t, Options{Upstream: c.dsn(c.Port, "user=managed host=db.test sslmode=verify-ca"), Guard: guard}, Policy{}, false, listen(t, "tcp", "127.0.0.1:0"))
	var lookups atomic.Int32
	f.setup.Load().own.LookupFunc = func(context.Context, string) ([]string, error) {
		lookups.Add(1)
		return []string{"127.0.0.1"}, nil
	}
	dsn := c.dsn(f.port, "sslmode=disable user=trusted")
	credential := f.admitted(t, dsn).credential
	refused(t, dsn+" user=plain_only", "28000", "pg_hba.conf")
	refused(t, dsn+" user=scram password=wrong", "28P01", "")
	if lookups.Load() != 3 {
		t.Errorf("3 logins made %d look-ups", lookups.Load())
	}
	if _, err := f.Dial(t.Context(), credential, map[string]string{"a.b": strings.Repeat("x", maxStartup)}); sqlstate(err) != "08P01" {
		t.Errorf("too long a startup message: %v", err)
	}
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	if _, err := f.Dial(late, credential, nil); err == nil {
		t.Error("dialled after the deadline")
	}
	open.Store(true)
	refused(t, dsn, "57P03", "cannot reach Postgres")
	open.Store(false)
	if failures.Load() != 0 {
		t.Fatalf("%d failures while Postgres was up", failures.Load())
	}

	if err := c.Freeze(); err != nil {
		t.Fatal(err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 2*fairTry)
	defer cancel()
	if _, err := f.Dial(brief, credential, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("frozen: %v", err)
	}
	if err := errors.Join(c.Thaw(), c.Shutdown()); err != nil {
		t.Fatal(err)
	}
	refused(t, dsn, "57P03", "cannot reach Postgres")
	if failures.Load() != 2 {
		t.Errorf("%d failures, want 2", failures.Load())
	}
	if err := c.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	f.admitted(t, dsn)
}

func TestOwn(t *testing.T) {
	g, err := New(Options{Upstream: "postgres://me@localhost?pool_max_conns=3&statement_cache_capacity=0&application_name=x"}, Policy{})
	if err != nil {
		t.Fatal(err)
	}
	g.Own("").RuntimeParams["replication"] = "database"
	if own := g.Own(""); own.Database != "me" || len(own.RuntimeParams) != 1 || g.Own("shop").Database != "shop" {
		t.Errorf("database %q, parameters %v", own.Database, own.RuntimeParams)
	}
	if _, err := New(Options{Upstream: "postgres://me:hunter2@localhost?sslmode=maybe"}, Policy{}); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("bad string: %v", err)
	}
}
