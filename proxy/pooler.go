package proxy

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// A pooler is known by the process id that it makes up for its clients.

func (s *Server) foundPooler() {
	if !s.behindPooler.Swap(true) {
		s.log.Error("the upstream is a connection pooler, so session state cannot be known and everything is forwarded uncached",
			"remedy", "point pgmemo at Postgres itself, and put the pooler in front of pgmemo")
	}
}

// refusedByPooler reports whether a pooler is why the catalog could not be opened.
// PgBouncer refuses the catalog's startup parameters, and then no session gets as far as its probe.
func (d *database) refusedByPooler(ctx context.Context, failure error) bool {
	if refusal, ok := errors.AsType[*pgconn.PgError](failure); !ok || refusal.Code != codeProtocolViolation {
		return false
	}
	if d.server.behindPooler.Load() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, openPatience)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, d.server.gate.Own(d.name))
	if err != nil {
		return false
	}
	defer conn.Close(ctx)
	result := conn.ExecParams(ctx, "SELECT pg_catalog.pg_backend_pid()", nil, nil, nil, nil).Read()
	if len(result.Rows) == 0 || string(result.Rows[0][0]) == fmt.Sprint(conn.PID()) {
		return false
	}
	d.server.foundPooler()
	return true
}
