package difftest

import (
	"fmt"
	"maps"
	"sync/atomic"
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

var twins atomic.Int32

// twin is a fresh database in which one scenario is played.
type twin struct {
	*scenario
	database string
	server   *localpg.Server
	// address is where connections go, unless they are direct.
	address string
	clients map[string]*client
}

func newTwin(t *testing.T, server *localpg.Server, file string) *twin {
	t.Helper()
	// Names have one length, so that the positions in errors are the same.
	w := &twin{database: fmt.Sprintf("twin%05d", twins.Add(1)), server: server, address: server.Addr(), clients: map[string]*client{}}
	var err error
	if w.scenario, err = parseScenario(file, w.database); err != nil {
		t.Fatal(err)
	}
	admin := pgtest.Connect(t, server.URL(localpg.Superuser, localpg.Superuser))
	pgtest.Exec(t, admin, "CREATE DATABASE "+w.database)
	t.Cleanup(func() { pgtest.Exec(t, admin, "DROP DATABASE "+w.database+" WITH (FORCE)") })
	owner := pgtest.Connect(t, server.URL(localpg.Superuser, w.database))
	for _, sql := range w.setup {
		pgtest.Exec(t, owner, sql)
	}
	return w
}

// play runs a step on a connection that has been greeted.
func (w *twin) play(t *testing.T, st step) replies {
	t.Helper()
	heard, err := w.clients[st.connection].play(st.actions)
	if err != nil {
		t.Fatalf("line %d: %s\n%v, after:%v", st.line, st.text, err, heard)
	}
	return heard
}

// greet logs in as a step's connection, and returns the replies. It returns none if that was done before.
func (w *twin) greet(t *testing.T, name string) replies {
	t.Helper()
	if w.clients[name] != nil {
		return replies{}
	}
	address, parameters := w.address, map[string]string{"user": localpg.Superuser, "database": w.database}
	maps.Copy(parameters, w.logins[name].parameters)
	if w.logins[name].direct {
		address = w.server.Addr()
	}
	c, heard, err := dial(address, parameters)
	if c != nil {
		t.Cleanup(func() { c.conn.Close() })
	}
	if err != nil {
		t.Fatalf("connecting %s: %v, after:%v", name, err, heard)
	}
	w.clients[name] = c
	return heard
}
