package proxy

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/fleet"
)

const (
	vacatePatience = 2 * time.Second
	vacatePoll     = 10 * time.Millisecond

	feedSlotsSQL = `select from pg_catalog.pg_replication_slots where temporary and database operator(pg_catalog.=) $1`
)

// vacate keeps every node's own connections out of the named databases, for a statement that the backend runs.
func (p *peers) vacate(ctx context.Context, names []string, backend uint32) (allowBack []func()) {
	for _, d := range p.server.stayOutOf(names) {
		allowBack = append(allowBack, d.allowBack)
	}
	if !p.enabled() {
		return allowBack
	}
	for _, name := range names {
		// If the others cannot be told, Postgres says who is in the way.
		if done, err := p.node.Announce(ctx, fleet.Write{Database: name, Vacate: true, Backend: backend}); err == nil {
			allowBack = append(allowBack, done)
			p.awaitFeedsGone(ctx, name)
		}
	}
	return allowBack
}

// awaitFeedsGone gives peers time to drop their slots. Postgres waits for connections to close, but not for that.
func (p *peers) awaitFeedsGone(ctx context.Context, database string) {
	ctx, cancel := context.WithTimeout(ctx, vacatePatience)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, p.server.gate.Own(""))
	if err != nil {
		return
	}
	defer conn.Close(ctx)
	for len(conn.ExecParams(ctx, feedSlotsSQL, [][]byte{[]byte(database)}, nil, nil, nil).Read().Rows) > 0 {
		pause(ctx, vacatePoll)
	}
}

func (p *peers) onVacate(name string) (finish func()) {
	finished := make(chan struct{})
	p.server.workers.Go(func() {
		left := p.server.stayOutOf([]string{name})
		<-finished
		for _, d := range left {
			d.allowBack()
		}
	})
	return func() { close(finished) }
}
