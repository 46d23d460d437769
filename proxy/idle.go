package proxy

import "github.com/pgmemo/pgmemo/wire"

const shutdownMessage = "terminating connection due to administrator command"

// quiet reports whether Postgres owes nothing and has no batch open.
func (s *session) quiet() bool {
	return s.link == nil || s.replies.len() == 0 && !s.link.batchOpen
}

// unengaged reports whether the session has no transaction upstream, and so no locks that end with one.
func (s *session) unengaged() bool {
	return s.quiet() && (s.tx.status == wire.Idle || s.tx.deferred)
}

// movable reports whether another upstream connection can be made to look like this one.
func (s *session) movable() bool {
	return !s.pinned && s.origin.credential != nil && !s.settings.uncarried && !s.settings.changedInTx
}

// outlivesLink reports whether the client stays connected if its idle link is lost.
func (s *session) outlivesLink() bool {
	return s.unengaged() && s.movable() && (s.pool != nil || s.server.tuning.Load().rules.ServesStale())
}

func (s *session) nudge() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake()
}

// wake lets the front see a change if it is at work, and otherwise acts on it.
func (s *session) wake() {
	if s.working {
		s.changed.Broadcast()
	} else {
		s.rest()
	}
}

// rest does what is due when neither side is at work on the session.
func (s *session) rest() {
	if s.link != nil && s.link.lost {
		s.dropLostLink()
	}
	if s.ended || !s.unengaged() || s.in.Streaming() {
		return
	}
	switch {
	case s.server.draining.Load() && s.tx.status == wire.Idle && !s.inBatch:
		s.fatal(codeAdminShutdown, shutdownMessage)
	case s.link == nil || s.pinned:
	case s.settings.uncarried:
		if !s.skipping && s.origin.credential != nil && (s.pool != nil || s.server.tuning.Load().carries) {
			s.working = true
			s.server.workers.Go(s.learnCarried)
		}
	default:
		s.releaseLink()
	}
}

// releaseLink gives a pooled link back, if the session has nothing on it.
func (s *session) releaseLink() {
	if s.pool != nil && s.link != nil && !s.link.lost && s.unengaged() && s.movable() {
		s.link.applied = s.settings.carried
		s.pool.release(s.detach())
	}
}

// learnCarried stands in for the front, to read back changed settings before the link is given up.
func (s *session) learnCarried() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state, _ := s.probe(s.db.generation.Load(), true); state == nil {
		s.pin("its settings could not be read back")
	}
	s.endWork()
	s.changed.Broadcast()
}

// pin ties the session to its link for good. A pinned link leaves the pool, which may open another.
func (s *session) pin(cause string) {
	if s.pinned {
		return
	}
	s.pinned = true
	if s.link != nil && s.link.pool != nil {
		s.link.pool.pin(s.link)
		s.log().Info("client pinned to its server connection", "cause", cause)
	}
}

func (s *session) dropLostLink() {
	if !s.ended && !s.outlivesLink() {
		s.endWithLink()
		return
	}
	s.detach()
}

func (s *session) endWithLink() {
	if s.server.ctx.Err() != nil {
		s.fatal(codeAdminShutdown, shutdownMessage)
	} else {
		s.fatal(codeConnectionFailure, "pgmemo lost its connection to Postgres")
	}
}
