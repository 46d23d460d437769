package proxy_test

import (
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

func TestOldPasswordGetsNoConnectionOfTheNewOne(t *testing.T) {
	pg := pgtest.Start(t, localpg.Options{HBA: "host all app 127.0.0.1/32 scram-sha-256\n"})
	r := newRigOn(t, pg, pooled, "create role app login password 'old'")
	const uncached = "select random() < 2"
	old := r.clientAs("app", "&password=old")
	old.expect(uncached, "t")

	// This is how an operator shuts out whoever has the old password.
	r.outside("alter role app password 'new'", "select pg_terminate_backend(pid, 30000) from pg_stat_activity where usename = 'app'")
	current := r.clientAs("app", "&password=new")
	current.expect(uncached, "t")

	old.expect(uncached, "error 28P01")
	if !old.IsClosed() {
		t.Error("a session that can never reach Postgres again is left open")
	}
	current.expect(uncached, "t")
}
