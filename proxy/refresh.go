package proxy

import (
	"bytes"
	"io"
	"math"
	"slices"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/wire"
)

// refreshPatience is the least time after which a refresh that has not replaced its entry is tried again.
const refreshPatience = 2 * time.Second

// refreshInline sees to the renewal of an entry that is due. It reports true if this reader must do it.
func (s *session) refreshInline(c *call, e *cache.Entry, now cache.Time) bool {
	if !e.ClaimRefresh(now, max(refreshPatience, 4*e.Cost)) {
		return false
	}
	if !s.movable() {
		return true
	}
	// A session with no client repeats the request: same login, same settings, and so the same key.
	twin := s.server.newSession(nil, s.origin, s.db)
	twin.pool = s.server.pool(twin)
	twin.settings = s.settings
	twin.settings.asked, twin.settings.touched = slices.Clone(s.settings.asked), slices.Clone(s.settings.touched)
	twin.settings.debug = false
	twin.in = wire.NewReader(bytes.NewReader(c.encode()), math.MaxInt32)
	s.server.workers.Go(twin.refresh)
	return false
}

// encode returns messages that ask for the same answer on a new session.
func (c *call) encode() []byte {
	if c.message != nil {
		return bytes.Clone(c.message)
	}
	messages := wire.AppendBind(wire.AppendParse(nil, "", c.sql, c.statement.types), "", "", c.arguments)
	if c.describing {
		messages = wire.AppendTarget(messages, wire.Describe, wire.Portal, "")
	}
	return wire.AppendEmpty(wire.AppendExecute(messages, "", c.limit), wire.Sync)
}

func (s *session) refresh() {
	defer s.finish()
	if err := s.in.Pump(s.turn); err != io.EOF { //nolint:errorlint // Pump passes it on bare
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beginWork()
	_ = s.drain() // whatever went wrong, the claim lapses and another reader tries
	s.endWork()
}
