//go:build drivers

package drivertest

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

// restrictKey is the random word that pg_dump puts at both ends of a script.
var restrictKey = regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)

func TestPgbenchDumpAndRestore(t *testing.T) {
	r := newRig(t)
	r.inBothPoolModes(t, func(t *testing.T, p *proxytest.Proxy) {
		source := r.newDatabase(t, schema+"; CREATE VIEW captions AS SELECT caption FROM items; SELECT lo_from_bytea(0, 'large')")
		through := source.at(p.Addr)
		through.run(t, r.Bin("pgbench"), "--initialize", "--foreign-keys")
		for _, protocol := range []string{"simple", "extended", "prepared"} {
			through.run(t, r.Bin("pgbench"), "--no-vacuum", "--client=4", "--transactions=25", "--protocol="+protocol)
		}
		if n := scan[int](t, pgtest.Connect(t, through.url()), "SELECT count(*) FROM pgbench_history"); n != 300 {
			t.Errorf("300 transactions left %d rows", n)
		}

		dump := func(e endpoint) string { return restrictKey.ReplaceAllString(e.run(t, r.Bin("pg_dump")), "") }
		want := dump(source)
		if dump(through) != want {
			t.Error("the dump through pgmemo differs")
		}
		archive := filepath.Join(t.TempDir(), "archive")
		through.run(t, r.Bin("pg_dump"), "--format=directory", "--jobs=2", "--file="+archive)
		restored := r.newDatabase(t, "")
		restored.at(p.Addr).run(t, r.Bin("pg_restore"), "--exit-on-error", "--jobs=2", "--dbname="+restored.database, archive)
		if dump(restored) != want {
			t.Error("the restored database differs")
		}
	})
}

func TestDjangoMigrationsAndTestRunner(t *testing.T) {
	r := newRig(t)
	test := func(t *testing.T, p *proxytest.Proxy) {
		e := r.newDatabase(t, "").at(p.Addr)
		conn := pgtest.Connect(t, e.url())
		for _, step := range []struct{ migration, row string }{{"0001", "(1,first)"}, {"0002", "(1,first,1)"}, {"0001", "(1,first)"}} {
			e.run(t, python, "-m", "django", "migrate", "shop", step.migration)
			for range 2 {
				if row := scan[string](t, conn, "SELECT o::text FROM shop_order o"); row != step.row {
					t.Errorf("after %s the row is %s, want %s", step.migration, row, step.row)
				}
			}
		}
		// The parallel run also copies the test database.
		for _, processes := range []string{"1", "2"} {
			e.run(t, python, "-m", "django", "test", "shop", "--no-input", "--parallel", processes)
		}
		if n := scan[int](t, r.admin, "SELECT count(*) FROM pg_database WHERE datname LIKE 'test%'"); n != 0 {
			t.Errorf("%d test databases are left", n)
		}
	}
	r.inBothPoolModes(t, test)
	t.Run("feed", func(t *testing.T) { test(t, r.proxy(t, "granted", "", false)) })
}

func TestPgBouncerInFront(t *testing.T) {
	r := newRig(t)
	r.inBothPoolModes(t, func(t *testing.T, p *proxytest.Proxy) {
		for _, mode := range []string{"session", "transaction"} {
			direct := r.newDatabase(t, schema)
			pgtest.Exec(t, pgtest.Connect(t, r.URL(localpg.Superuser, direct.database)), `
				CREATE FUNCTION look_up(role text, OUT name, OUT text) SECURITY DEFINER LANGUAGE sql
				AS 'SELECT usename, passwd FROM pg_shadow WHERE usename = role'`)
			bouncer := startPgBouncer(t, p.Addr, "bare", "auth_user = bare\nauth_query = SELECT * FROM look_up($1)\npool_mode = "+mode)
			e := direct.at(bouncer)
			r.checkHits(t, program(python, "django/drive.py", "atomic-requests"), e)

			// A remembered answer to auth_query would keep the old password alive.
			pgtest.Exec(t, r.admin, "ALTER ROLE app PASSWORD 'changed'")
			if conn, err := pgx.Connect(t.Context(), e.url()); err == nil {
				conn.Close(t.Context())
				t.Error("the old password still works")
			}
			pgtest.Exec(t, r.admin, "ALTER ROLE app PASSWORD 'secret'")
		}
	})
}

func TestPgBouncerBehindIsDetected(t *testing.T) {
	r := newRig(t)
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) {
			direct := r.newDatabase(t, schema)
			bouncer := startPgBouncer(t, r.Addr(), "app", "pool_mode = "+mode)
			p := proxytest.Start(t, direct.at(bouncer).url(), "")
			if executions := r.check(t, program(python, "drivers.py", "psycopg2"), direct.at(p.Addr)); executions != reads+1 {
				t.Errorf("Postgres ran %d of %d reads", executions, reads+1)
			}
			if !strings.Contains(p.Logs(), "the upstream is a connection pooler") {
				t.Error("the log does not say why")
			}
		})
	}
}
