package proxy

// Waiters returns how many reads are waiting for another's flight.
func (s *Server) Waiters() int { return int(s.shield.waiters.Load()) }

// Queued returns how many misses are waiting for a place in the bulkhead.
func (s *Server) Queued() int { return int(s.shield.queued.Load()) }
