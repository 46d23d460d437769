package login

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/login/logintest"
)

func TestMethods(t *testing.T) {
	c := newCluster(t)
	const (
		plain, tls    = "disable", "verify-full"
		granted, none = "reader", "managed"
		asSCRAM       = "require_auth=scram-sha-256"
		asPassword    = "require_auth=password"
	)
	for _, test := range []struct {
		role, own, client, upstream string
		want                        bool
		// demands makes the client insist on the way it should be asked.
		demands    string
		credential bool
	}{
		{"trusted", none, plain, plain, false, "require_auth=none", true},
		{"trusted", none, tls, tls, true, "require_auth=none", true},
		{"clear", none, plain, plain, false, asPassword, true},
		{"clear", none, tls, tls, false, asPassword, true},
		{"md5", granted, tls, tls, false, "require_auth=md5", false},
		{"md5", granted, plain, plain, true, "require_auth=md5", true},
		{"md5", granted, tls, tls, true, "require_auth=md5", true},
		{"md5", none, plain, plain, true, "require_auth=md5", false},
		{"md5", none, tls, tls, true, asPassword, true},
		{"scram", granted, plain, plain, false, asSCRAM, false},
		{"scram", granted, plain, tls, true, asSCRAM, true},
		{"scram", granted, tls, plain, false, "channel_binding=require", true},
		{"scram", granted, tls, tls, false, "channel_binding=require", true},
		{"scram", granted, tls, tls, true, asSCRAM + " channel_binding=disable", true},
		{"scram", granted, tls, tls, true, "channel_binding=require sslnegotiation=direct", true},
		{"scram", none, plain, plain, true, asSCRAM, false},
		{"scram", none, plain, tls, true, asSCRAM, false},
		{"scram", none, tls, plain, false, asSCRAM, false},
		{"scram", none, tls, plain, true, asPassword, true},
		{"scram", none, tls, tls, false, asPassword, true},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			f := c.front(t, "user="+test.own+" sslmode="+test.upstream, c.tls, test.want)
			keys := "user=" + test.role + " sslmode=" + test.client
			dsn := c.dsn(f.port, keys+" "+test.demands)
			first := f.admitted(t, dsn)
			if encrypted(first.hello.Conn) != (test.client == tls) || encrypted(first.server.Conn) != (test.upstream == tls) {
				t.Errorf("the legs are %T and %T", first.hello.Conn, first.server.Conn)
			}
			if (first.credential != nil) != test.credential {
				t.Fatalf("credential is %v", first.credential)
			}
			if test.credential {
				f.redial(t, first.credential)
				if f.admitted(t, dsn).credential.Key() != first.credential.Key() {
					t.Error("equal logins have different keys")
				}
			}
			if test.demands == "channel_binding=require" {
				keys += " " + test.demands
			}
			c.psql(t, f, keys)
			if test.role != "trusted" {
				refused(t, dsn+" password=wrong", "28P01", `password authentication failed for user "`+test.role)
			}
			if test.role == "scram" {
				refused(t, dsn+" user=nobody", "28P01", `password authentication failed for user "nobody"`)
			}
			refused(t, dsn+" dbname=absent", "3D000", `database "absent" does not exist`)

			if repeatable := test.credential && test.role != "clear"; (first.server.Precedent != nil) != repeatable {
				t.Fatalf("the precedent is %v", first.server.Precedent)
			}
			f.precedent.Store(first.server.Precedent)
			f.admitted(t, dsn)
			c.psql(t, f, keys)
			if test.role != "trusted" {
				refused(t, dsn+" password=wrong", "28P01", `password authentication failed for user "`+test.role)
			}
		})
	}
}

func TestChangesToARoleStopLogins(t *testing.T) {
	c := newCluster(t)
	for name, way := range map[string]struct{ own, client string }{
		"relayed":   {"reader", "sslmode=disable"},
		"completed": {"reader", "channel_binding=require"},
		"password":  {"managed", "require_auth=password"},
	} {
		t.Run(name, func(t *testing.T) {
			pgtest.Exec(t, c.admin, "CREATE DATABASE "+name+"_db")
			alter := func(sql string) { pgtest.Exec(t, c.admin, strings.ReplaceAll(sql, "@", name+"_")) }
			alter("CREATE ROLE @role LOGIN PASSWORD 'secret'")
			f := c.front(t, "user="+way.own, c.tls, true)
			dsn := c.dsn(f.port, way.client+" user="+name+"_role dbname="+name+"_db")
			old := f.admitted(t, dsn).credential
			stops := func(credential *Credential, code string) {
				t.Helper()
				refused(t, dsn, code, "")
				if _, err := f.Dial(t.Context(), credential, nil); sqlstate(err) != code {
					t.Fatalf("Dial: got %v, want %s", err, code)
				}
			}

			alter("ALTER ROLE @role PASSWORD 'changed'")
			stops(old, "28P01")
			dsn += " password=changed"
			current := f.admitted(t, dsn).credential
			if current.Key() == old.Key() {
				t.Error("the key outlived the password")
			}
			alter("ALTER ROLE @role NOLOGIN")
			stops(current, "28000")
			alter("ALTER ROLE @role LOGIN VALID UNTIL '2001-01-01'")
			stops(current, "28P01")
			alter("ALTER ROLE @role VALID UNTIL 'infinity'; REVOKE CONNECT ON DATABASE @db FROM public")
			stops(current, "42501")
		})
	}
}

func TestCredentials(t *testing.T) {
	c := newCluster(t)

	t.Run("keys differ by role and database, and not by the way in", func(t *testing.T) {
		granted, managed := c.front(t, "user=reader", c.tls, true), c.front(t, "user=managed", c.tls, true)
		seen := map[string]bool{}
		for _, keys := range []string{"user=scram", "user=scram dbname=template1", "user=md5", "user=clear", "user=trusted", "user=postgres"} {
			key := granted.admitted(t, c.dsn(granted.port, keys)).credential.Key()
			if seen[key] || key != managed.admitted(t, c.dsn(managed.port, keys)).credential.Key() {
				t.Errorf("%s has the wrong key", keys)
			}
			seen[key] = true
		}
	})

	t.Run("passwords are prepared as Postgres does", func(t *testing.T) {
		f := c.front(t, "user=managed", c.tls, false)
		for _, password := range []string{"I\u00adX", "\u2168", "a\u200bb", "a\u00a0b", "\u00ad", "bell\a\u2168", "\u0627" + "1", "\u0340", "😀\u2168"} {
			pgtest.Exec(t, c.admin, "ALTER ROLE plain_only PASSWORD '"+password+"'; ALTER ROLE plain_only RENAME TO prepared")
			f.admitted(t, c.dsn(f.port, "user=prepared password='"+password+"'"))
			pgtest.Exec(t, c.admin, "ALTER ROLE prepared RENAME TO plain_only")
		}
	})

	t.Run("a verifier is read once", func(t *testing.T) {
		f := c.front(t, "user=reader", c.tls, true)
		dsn := c.dsn(f.port, "user=scram channel_binding=require")
		f.admitted(t, dsn)
		pgtest.Exec(t, c.admin, "ALTER ROLE reader NOLOGIN")
		defer pgtest.Exec(t, c.admin, "ALTER ROLE reader LOGIN")
		f.admitted(t, dsn)
	})

	t.Run("a lost grant costs one retry", func(t *testing.T) {
		f := c.front(t, "user=reader", c.tls, true)
		f.admitted(t, c.dsn(f.port, "user=managed"))
		pgtest.Exec(t, c.admin, "REVOKE ALL ON pg_authid FROM reader")
		refused(t, c.dsn(f.port, "user=scram"), "57P03", "try again")
		f.admitted(t, c.dsn(f.port, "user=scram require_auth=password"))
	})

	t.Run("a broken login of pgmemo's own stops no client", func(t *testing.T) {
		f := c.front(t, "user=reader password=wrong", c.tls, true)
		f.admitted(t, c.dsn(f.port, "user=scram"))
	})
}

func TestOwnLoginNeverServesAClient(t *testing.T) {
	c := newCluster(t)

	t.Run("password", func(t *testing.T) {
		f := c.front(t, "user=scram", c.tls, true)
		refused(t, c.dsn(f.port, "user=scram password=''"), "28P01", "")
		if _, err := f.Dial(t.Context(), &Credential{user: "scram", database: "postgres", loopback: true}, nil); sqlstate(err) != "28P01" {
			t.Fatalf("Dial with no secret: %v", err)
		}
	})

	t.Run("certificate", func(t *testing.T) {
		own := c.authority.Issue(t, "certified")
		policy := c.tls
		policy.AllowTrust = true
		f := c.front(t, "user=certified sslcert="+own.CertFile+" sslkey="+own.KeyFile, policy, true)
		conn, err := pgconn.ConnectConfig(t.Context(), f.Own(""))
		if err != nil {
			t.Fatal(err)
		}
		conn.Close(t.Context())
		refused(t, c.dsn(f.port, "user=certified"), "28000", "valid client certificate")
	})
}

func TestUnixSockets(t *testing.T) {
	c := newCluster(t)

	t.Run("upstream, where no challenge may mean peer", func(t *testing.T) {
		f := c.front(t, "user=postgres host="+c.Dir, Policy{}, true)
		dsn := c.dsn(f.port, "user=trusted sslmode=disable")
		refused(t, dsn, "28000", "auth.allow_trust")
		setPolicy(t, f, Policy{AllowTrust: true})
		login := f.admitted(t, dsn)
		if _, ok := login.server.Conn.(*net.UnixConn); !ok {
			t.Errorf("upstream is %T", login.server.Conn)
		}
		f.redial(t, login.credential)
		setPolicy(t, f, Policy{})
		if _, err := f.Dial(t.Context(), login.credential, nil); sqlstate(err) != "28000" {
			t.Errorf("Dial after trust was withdrawn: %v", err)
		}
	})

	t.Run("to clients", func(t *testing.T) {
		dir, err := os.MkdirTemp("", "sock") // the test's own directory makes too long a path
		if err != nil {
			t.Fatal(err)
		}
		defer os.RemoveAll(dir)
		policy := c.tls
		policy.RequireTLS = true
		f := newFront(t, Options{Upstream: c.dsn(c.Port, "user=managed")}, policy, true, listen(t, "unix", filepath.Join(dir, ".s.PGSQL.1")))
		f.admitted(t, c.dsn(1, "user=scram host="+dir))
		f.admitted(t, c.dsn(1, "user=clear host="+dir))
		refused(t, c.dsn(1, "user=trusted host="+dir), "28000", "auth.allow_trust")
	})
}

func setPolicy(t *testing.T, f *front, p Policy) {
	t.Helper()
	if err := f.SetPolicy(p); err != nil {
		t.Fatal(err)
	}
}

func TestClientTLS(t *testing.T) {
	c := newCluster(t)
	f := c.front(t, "user=reader", Policy{}, false)
	dsn := c.dsn(f.port, "user=scram")
	if encrypted(f.admitted(t, dsn+" sslmode=prefer").hello.Conn) {
		t.Error("TLS without a certificate")
	}

	policy := c.tls
	policy.RequireTLS = true
	setPolicy(t, f, policy)
	refused(t, dsn+" sslmode=disable", "28000", "requires TLS")
	f.admitted(t, dsn)

	renewed := logintest.NewAuthority(t)
	certificate := renewed.Issue(t, "127.0.0.1")
	if err := errors.Join(os.Rename(certificate.CertFile, policy.CertFile), os.Rename(certificate.KeyFile, policy.KeyFile)); err != nil {
		t.Fatal(err)
	}
	setPolicy(t, f, policy)
	dsn += " channel_binding=require sslrootcert=" + renewed.CertFile
	f.admitted(t, dsn)

	for _, bad := range []Policy{{RequireTLS: true}, {CertFile: policy.CertFile}, {CertFile: renewed.CertFile, KeyFile: policy.KeyFile}} {
		if f.SetPolicy(bad) == nil {
			t.Errorf("%+v was taken", bad)
		}
	}
	f.admitted(t, dsn)
}

// A machine in the middle shows the client its own certificate and passes the exchange on.
func TestChannelBindingDetectsAnotherCertificate(t *testing.T) {
	c := newCluster(t)
	f := c.front(t, "user=reader", c.tls, false)
	f.setup.Load().binding = digest([]byte("the certificate that the client did not see"))
	refused(t, c.dsn(f.port, "user=scram"), "28000", "channel binding")
}
