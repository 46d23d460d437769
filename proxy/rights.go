package proxy

import (
	"context"
	"sync"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/catalog"
)

// maxConfirmed bounds the pairs of role and table that a generation remembers.
const maxConfirmed = 1 << 14

type access struct {
	who   digest
	table catalog.OID
}

// confirmedSet has the tables that each session state has been seen to read under the generation's rights.
type confirmedSet struct {
	mu   sync.RWMutex
	seen map[access]bool
}

func (c *confirmedSet) has(a access) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.seen[a]
}

func (c *confirmedSet) add(who digest, tables []*catalog.Relation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil || len(c.seen) > maxConfirmed {
		c.seen = map[access]bool{}
	}
	for _, table := range tables {
		c.seen[access{who, table.OID}] = true
	}
}

// confirmRights checks the catalog just before a fetch that may rest on a right which the watcher has not seen.
// A membership or BYPASSRLS that is given and taken back between two checks leaves no trace there.
// It reports whether this is the first such read, which a successful fill then records.
func (s *session) confirmRights(c *call) (first bool) {
	gen, secured := c.state.generation, false
	for _, table := range c.plan.Tables {
		first = first || !gen.confirmed.has(access{c.state.key, table.OID})
		secured = secured || table.RowSecurity
	}
	started := cache.Now()
	if s.db.watched(started) && (first || secured && started >= s.db.debt.restUntil.Load()) {
		s.unlocked(func() {
			ctx, cancel := context.WithTimeout(s.ctx, outsideBound)
			defer cancel()
			_ = gen.watch.catalog.Check(ctx) // if it fails, nothing is served until one succeeds
		})
		s.db.debt.spend(started)
	}
	return first
}
