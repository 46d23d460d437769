// Package analysis decides, from a statement's parse tree and the catalog,
// whether its answer can be cached, which slots that answer depends on, and
// which slots running it disturbs.
//
// A Plan is made once for a shape, and is then applied to each call's values.
// Whatever is not understood makes a read uncacheable and its effects unknown.
package analysis

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
)

// TempPlainSQL is an expression that a session can evaluate to find Env.TempPlain.
const TempPlainSQL = `not exists (select from pg_catalog.pg_depend t
	join pg_catalog.pg_class c on c.oid operator(pg_catalog.=) t.objid
	where t.refclassid operator(pg_catalog.=) 'pg_catalog.pg_namespace'::pg_catalog.regclass
	and t.refobjid operator(pg_catalog.=) pg_catalog.pg_my_temp_schema()
	and t.classid operator(pg_catalog.=) 'pg_catalog.pg_class'::pg_catalog.regclass
	and (c.relhasrules or c.relhastriggers or c.relrowsecurity or exists (
		select from pg_catalog.pg_attribute a join pg_catalog.pg_type y on y.oid operator(pg_catalog.=) a.atttypid
		where a.attrelid operator(pg_catalog.=) c.oid and y.typtype operator(pg_catalog.=) 'd') or exists (
		select from pg_catalog.pg_depend part join pg_catalog.pg_depend uses
			on uses.classid operator(pg_catalog.=) part.classid and uses.objid operator(pg_catalog.=) part.objid
		where part.refclassid operator(pg_catalog.=) t.classid and part.refobjid operator(pg_catalog.=) c.oid
		and uses.refclassid operator(pg_catalog.=) 'pg_catalog.pg_proc'::pg_catalog.regclass)))`

// Env is what decides the meaning of names in a session.
type Env struct {
	// Path is current_schemas(true). Temp names the session's temporary relations and types.
	Path, Temp []string
	// SearchPath is the setting. It also has the schemas that only a function's owner may use.
	SearchPath string
	// TempPlain is set if no temporary relation is a view or has triggers, rules, policies, domains or users' functions.
	TempPlain bool
}

// Analyzer makes plans for one database, and is good until its catalog changes. It is safe for concurrent use.
type Analyzer struct {
	catalog  *catalog.Catalog
	allowed  []string
	maxBytes int64

	mu     sync.Mutex
	bytes  int64
	scopes map[string]*Scope
}

// New returns an Analyzer that remembers about maxBytes of plans. allowFunctions
// names, with or without a schema, the functions that the user vouches for.
func New(c *catalog.Catalog, allowFunctions []string, maxBytes int64) *Analyzer {
	return &Analyzer{catalog: c, allowed: allowFunctions, maxBytes: maxBytes, scopes: map[string]*Scope{}}
}

// Scope is an Analyzer as seen by the sessions with one Env.
type Scope struct {
	analyzer *Analyzer
	env      Env
	key      string
	// plans maps a *query.Shape to its *Plan.
	plans sync.Map
}

// Scope returns the scope of env.
func (a *Analyzer) Scope(env Env) *Scope {
	env.Temp = slices.Sorted(slices.Values(env.Temp))
	env.TempPlain = env.TempPlain || len(env.Temp) == 0
	env.Path = slices.Clone(env.Path)
	for i, schema := range env.Path {
		if strings.HasPrefix(schema, "pg_temp_") {
			env.Path[i] = tempSchema
		}
	}
	s := &Scope{analyzer: a, env: env, key: fmt.Sprintf("%q %q %q %t", env.Path, env.SearchPath, env.Temp, env.TempPlain)}
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.scopes[s.key]; known != nil {
		return known
	}
	a.spend(s.size())
	a.scopes[s.key] = s
	return s
}

// Cached returns the plan of a shape if it has been made, and otherwise nil. It neither allocates nor locks.
func (s *Scope) Cached(sh *query.Shape) *Plan {
	if plan, ok := s.plans.Load(sh); ok {
		return plan.(*Plan)
	}
	return nil
}

// Plan returns the plan of a shape, given any text of it. It fails only if the catalog cannot be read.
func (s *Scope) Plan(ctx context.Context, sh *query.Shape, t *query.Text) (*Plan, error) {
	if plan := s.Cached(sh); plan != nil {
		return plan, nil
	}
	plan, err := makePlan(ctx, s, sh, t)
	if err != nil {
		return nil, err
	}
	a := s.analyzer
	size := plan.size(t)
	if size > a.maxBytes/4 {
		return plan, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if first := s.Cached(sh); first != nil {
		return first, nil
	}
	a.spend(size)
	if a.scopes[s.key] != s {
		// Sessions still hold a scope that was dropped, so it must be found again when room is next made.
		s.key = fmt.Sprintf("%p", s)
		a.scopes[s.key], a.bytes = s, a.bytes+s.size()
	}
	s.plans.Store(sh, plan)
	return plan, nil
}

// spend takes bytes from the budget. When that runs out all plans are dropped: those in use soon come back.
func (a *Analyzer) spend(bytes int64) {
	if a.bytes += bytes; a.bytes <= a.maxBytes {
		return
	}
	for _, s := range a.scopes {
		s.plans.Clear()
	}
	clear(a.scopes)
	a.bytes = bytes
}

func (s *Scope) size() int64 { return int64(512 + 4*len(s.key)) }
