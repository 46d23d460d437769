package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/query"
)

// Set is the rules of one configuration. It is immutable.
type Set struct {
	rules    []rule
	fallback Policy
}

type rule struct {
	config.Rule
	tables []Table
	// fingerprints has the example's and the stated one, whichever are given.
	fingerprints []uint64
	policy       Policy
}

// Compile prepares the rules of cfg. An error names the line of the rule at fault.
func Compile(cfg *config.Config) (*Set, error) {
	s := &Set{fallback: Policy{TTL: cfg.Cache.TTL, EmptyTTL: cmp.Or(cfg.Cache.EmptyTTL, cfg.Cache.TTL)}}
	for _, source := range cfg.Rules {
		r := rule{Rule: source, policy: policyOf(source, cfg.Cache)}
		if err := r.compileMatchers(); err != nil {
			return nil, fmt.Errorf("the rule at line %d: %w", source.Line, err)
		}
		s.rules = append(s.rules, r)
	}
	return s, nil
}

// Name is what logs and statistics call a rule.
func Name(r config.Rule) string { return cmp.Or(r.Name, fmt.Sprint("line ", r.Line)) }

func policyOf(r config.Rule, cache config.Cache) Policy {
	ttl := cmp.Or(r.TTL, cache.TTL)
	emptyTTL := cmp.Or(r.EmptyTTL, cache.EmptyTTL, ttl)
	if r.EmptyTTL == 0 && r.TTL > 0 {
		// A rule that asks for fresher results means the empty ones too.
		emptyTTL = min(emptyTTL, r.TTL)
	}
	return Policy{
		Rule: Name(r), NoCache: r.NoCache, TTL: ttl, EmptyTTL: emptyTTL,
		RefreshAhead: r.RefreshAhead, StaleWhileRefresh: r.StaleWhileRefresh, StaleIfError: r.StaleIfError,
		KeepOnWrite: r.KeepOnWrite, AllowClock: r.AllowClock,
	}
}

func (r *rule) compileMatchers() error {
	for _, name := range r.Tables {
		table, err := ParseTable(name)
		if err != nil {
			return fmt.Errorf("tables: %w", err)
		}
		r.tables = append(r.tables, table)
	}
	if r.HasFingerprint {
		r.fingerprints = append(r.fingerprints, r.Fingerprint)
	}
	if r.Query == "" {
		return nil
	}
	switch shape, _ := Parse(r.Query); shape.Kind {
	case query.Select:
		r.fingerprints = append(r.fingerprints, shape.Fingerprint)
		return nil
	case query.Unparsed:
		return errors.New("query: does not parse; write a whole statement, with example values or $1, $2 for its parameters")
	default:
		return errors.New("query: must be one SELECT, since only reads are cached")
	}
}

// Parse reads a statement that the operator typed.
func Parse(sql string) (*query.Shape, *query.Text) {
	var text query.Text
	text.Lex([]byte(sql), query.Dialect{UTF8: true})
	return query.NewShapes(1 << 20).Lookup(&text), &text
}

// Policy returns the policy of the first rule that matches, or else that of [cache].
func (s *Set) Policy(shape *query.Shape, plan *analysis.Plan, user, database string) Policy {
	for i := range s.rules {
		if r := &s.rules[i]; r.matches(shape, plan, user, database) {
			return r.policy
		}
	}
	return s.fallback
}

func (r *rule) matches(shape *query.Shape, plan *analysis.Plan, user, database string) bool {
	return (r.User == "" || r.User == user) &&
		(r.Database == "" || r.Database == database) &&
		!slices.ContainsFunc(r.fingerprints, func(f uint64) bool { return f != shape.Fingerprint }) &&
		(r.tables == nil || r.matchesTables(plan)) &&
		(r.Pattern == nil || r.Pattern.MatchString(shape.Display))
}

// matchesTables accepts a view or a parent either by its own name or by the tables behind it.
func (r *rule) matchesTables(plan *analysis.Plan) bool {
	listed := func(relation *catalog.Relation) bool {
		return slices.ContainsFunc(r.tables, func(t Table) bool { return t.Matches(relation.Schema, relation.Name) })
	}
	if r.NoCache {
		return slices.ContainsFunc(plan.Named, listed) || slices.ContainsFunc(plan.Tables, listed)
	}
	onlyListed := func(relations []*catalog.Relation) bool {
		return len(relations) > 0 && !slices.ContainsFunc(relations, func(r *catalog.Relation) bool { return !listed(r) })
	}
	return onlyListed(plan.Named) || onlyListed(plan.Tables)
}

// TTL returns the TTL of the reads that the named rule applies to, or 0 if it is unset.
func (s *Set) TTL(name string) time.Duration {
	if i := slices.IndexFunc(s.rules, func(r rule) bool { return r.policy.Rule == name }); i >= 0 {
		return s.rules[i].policy.TTL
	}
	return s.fallback.TTL
}

// ServesStale reports whether some rule lets entries be served during an outage.
func (s *Set) ServesStale() bool {
	return slices.ContainsFunc(s.rules, func(r rule) bool { return r.StaleIfError > 0 })
}

// Refreshes reports whether some rule asks for fetches in the background.
func (s *Set) Refreshes() bool {
	return slices.ContainsFunc(s.rules, func(r rule) bool {
		return r.StaleWhileRefresh > 0 || r.RefreshAhead != nil && *r.RefreshAhead
	})
}
