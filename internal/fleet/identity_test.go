//go:build redis

package fleet

import (
	"cmp"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

func TestStrangersAreOtherFleetsOnTheSameDatabase(t *testing.T) {
	server := pgtest.Shared(t)
	shop, other := pgtest.NewDatabase(t, server), pgtest.NewDatabase(t, server)
	self, solo := Member("a"), Solo()
	for id, database := range map[Identity]string{self: shop, Member("a"): shop, solo: shop, Member("b"): other} {
		config, err := pgconn.ParseConfig(server.URL(localpg.Superuser, database))
		must(t, err)
		for range 2 {
			conn, err := connect(t.Context(), config, map[string]string{"application_name": id.ApplicationName()})
			must(t, err)
			defer conn.Close(t.Context())
		}
	}
	conn := pgtest.Connect(t, server.URL(localpg.Superuser, "postgres")).PgConn()
	got, err := self.Strangers(t.Context(), conn)
	must(t, err)
	if want := (Stranger{solo.node.String(), shop, "127.0.0.1"}); len(got) != 1 || got[0] != want {
		t.Errorf("got %+v, want only %+v", got, want)
	}
	if got, _ := solo.Strangers(t.Context(), conn); len(got) != 2 {
		t.Errorf("the node with no fleet sees %+v, want the fleet's two nodes", got)
	}
}

func TestPlainLoginShutOutOfThePostgresDatabaseCanJoin(t *testing.T) {
	s := newSite(t)
	s.postgres = pgtest.Start(t, localpg.Options{HBA: "host postgres plain 127.0.0.1/32 reject"})
	home := pgtest.NewDatabase(t, s.postgres)
	pgtest.Exec(t, pgtest.Connect(t, s.postgres.URL(localpg.Superuser, home)), "create role plain login")
	plain := s.start(func(o *Options) {
		o.Postgres = func(database string) *pgconn.Config {
			config, _ := pgconn.ParseConfig(s.postgres.URL("plain", cmp.Or(database, home)))
			return config
		}
	})
	checkFleet(t, []*member{plain, s.start()})
}
