package proxy

import (
	"context"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// peers is this node's part in a fleet.
type peers struct{}

// share is a fill's claim on its key across the fleet.
type share struct{}

func newPeers(*Server, *config.Config) (*peers, error) { return &peers{}, nil }

func (p *peers) start(context.Context) {}

func (p *peers) enabled() bool { return false }

// serving reports whether this node has heard of every write through the others.
func (p *peers) serving(cache.Time) bool { return true }

func (p *peers) health() *stats.FleetHealth { return nil }

// lookForStrangers logs nodes that use the database from outside the fleet.
func (p *peers) lookForStrangers(*watch) {}

// announce returns once no other node serves what the commit touches.
func (p *peers) announce(context.Context, *commit) error { return nil }

func (s *session) announce(c *commit) (err error) {
	if s.server.peers.enabled() {
		s.unlocked(func() { err = s.server.peers.announce(s.ctx, c) })
	}
	return err
}

// askPeers lets the leader of a flight take its answer from the fleet.
func (s *session) askPeers(*call, *fill) (answered bool) { return false }

// publish gives the fleet a fill's entry, or with nil gives up its claim.
func (f *fill) publish(*cache.Entry) {}
