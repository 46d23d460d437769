package proxy_test

import (
	"crypto/md5"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

func newSurgeRig(t *testing.T, setup ...string) *rig {
	pg := pgtest.Start(t, localpg.Options{HBA: "host all app 127.0.0.1/32 md5\n"})
	return newRigOn(t, pg, longTTL+pooled, append([]string{
		"set password_encryption = md5", "create role app login password 'secret'", "grant select on items to app",
	}, setup...)...)
}

// logIn returns the SQLSTATE of a refusal, or else the answer to sql.
func (r *rig) logIn(password, sql string) string {
	c, err := r.connect("app", "&password="+password)
	if err != nil {
		return answer(nil, err)
	}
	defer c.Close(ctx)
	return c.query(sql)
}

func (r *rig) spared() int { return strings.Count(r.Logs(), `"judged":false`) }

// surge logs in until Postgres has been spared that many logins.
func (r *rig) surge(password string, spared int) {
	r.t.Helper()
	goal := r.spared() + spared
	eventually(r.t, "logins are repeated", func() bool {
		for range 10 {
			if got := r.logIn(password, hotRead); got != "item 1" {
				r.t.Fatal(got)
			}
		}
		return r.spared() >= goal
	})
}

func TestASurgeOfLoginsSparesPostgres(t *testing.T) {
	r := newSurgeRig(t)
	r.surge("secret", 200)
	logins := strings.Count(r.Logs(), `"client connected"`)
	if sessions := r.count("select sessions::int from pg_stat_database where datname = current_database()"); sessions > logins-190 {
		t.Errorf("%d sessions on Postgres for %d logins", sessions, logins)
	}
	if probes := r.executions("current_schemas"); probes == 0 || probes > 100 {
		t.Errorf("%d probes for %d logins", probes, logins)
	}

	// What one client changes is its own, also before its first read.
	changed := r.clientAs("app", "&password=secret")
	changed.expect("set search_path = nowhere", "")
	changed.expect(hotRead, "error 42P01")
	r.clientAs("app", "&password=secret").expectAs(stats.Hit, hotRead, "item 1")
	r.clientAs("app", "&password=secret&search_path=nowhere").expect(hotRead, "error 42P01")
}

func TestASurgeAdmitsNobodyWhomPostgresWouldRefuse(t *testing.T) {
	r := newSurgeRig(t, "create function shut_out() returns void language plpgsql as $$ begin alter role app password 'other'; end $$")
	admin := r.client()
	for _, step := range []struct{ change, undo, want string }{
		{"alter role app nologin", "alter role app login", "error 28000"},
		{"alter role app password 'other'", "alter role app password 'secret'", "error 28P01"},
		{"alter role app valid until '2000-01-01'", "alter role app valid until 'infinity'", "error 28P01"},
		{"revoke connect on database " + r.db + " from public", "grant connect on database " + r.db + " to public", "error 42501"},
		{"select shut_out()", "alter role app password 'secret'", "error 28P01"},
	} {
		r.surge("secret", 1)
		admin.expect(step.change, "")
		if got := r.logIn("secret", hotRead); got != step.want {
			t.Errorf("after %s: got %q, want %q", step.change, got, step.want)
		}
		r.outside(step.undo)
	}

	r.surge("secret", 1)
	if got := r.logIn("wrong", hotRead); got != "error 28P01" {
		t.Errorf("a wrong password: %q", got)
	}
	r.surge("secret", 1)
	r.outside("alter role app password 'new'")
	eventually(t, "the old password is refused", func() bool { return r.logIn("secret", hotRead) == "error 28P01" })
	if got := r.logIn("new", hotRead); got != "item 1" {
		t.Errorf("the new password: %q", got)
	}
}

func TestARefusalAlsoStopsTheLoginsAtThePrompt(t *testing.T) {
	r := newSurgeRig(t)
	r.surge("secret", 1)
	conn, err := net.Dial("tcp", r.Addr)
	must(t, err)
	defer conn.Close()
	waiting := pgproto3.NewFrontend(conn, conn)
	waiting.Send(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "app", "database": r.db}})
	must(t, waiting.Flush())
	prompt, err := waiting.Receive()
	must(t, err)
	salt := prompt.(*pgproto3.AuthenticationMD5Password).Salt

	r.outside("alter role app nologin")
	eventually(t, "a login is refused", func() bool { return r.logIn("secret", hotRead) == "error 28000" })
	waiting.Send(&pgproto3.PasswordMessage{Password: fmt.Sprintf("md5%x", md5.Sum(fmt.Appendf(nil, "%x%s", md5.Sum([]byte("secretapp")), salt[:])))})
	must(t, waiting.Flush())
	for {
		reply, err := waiting.Receive()
		must(t, err)
		switch reply := reply.(type) {
		case *pgproto3.ReadyForQuery:
			t.Fatal("the client was admitted")
		case *pgproto3.ErrorResponse:
			if reply.Code != "28000" {
				t.Errorf("refused with %+v", reply)
			}
			return
		}
	}
}

func TestALoginTriggerSeesEveryLogin(t *testing.T) {
	r := newSurgeRig(t, "create function greet() returns event_trigger language plpgsql as $$ begin end $$")
	r.surge("secret", 1)
	// Postgres has the syntax only from 17 on.
	r.client().expect("create event trigger greeting on sql_drop execute function greet(); update pg_event_trigger set evtevent = 'login'", "")
	before := r.spared()
	for began := time.Now(); time.Since(began) < time.Second; { // several checks of the catalog
		if got := r.logIn("secret", hotRead); got != "item 1" {
			t.Fatal(got)
		}
	}
	if spared := r.spared() - before; spared > 0 {
		t.Errorf("%d logins did not reach Postgres", spared)
	}
}
