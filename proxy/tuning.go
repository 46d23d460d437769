package proxy

import (
	"fmt"
	"slices"
	"sync"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/rules"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// tuning is the configuration in force. A reload replaces it whole.
type tuning struct {
	*config.Config
	rules *rules.Set
	// byUser says that some rule names a user.
	byUser bool
	// serving, shadowing and pooled spare the hit path from comparing strings.
	serving, shadowing, pooled bool
	// carries says that sessions must be able to move to another upstream connection.
	carries bool
}

func newTuning(cfg *config.Config) (*tuning, error) {
	set, err := rules.Compile(cfg)
	if err != nil {
		return nil, err
	}
	t := &tuning{
		Config:    cfg,
		rules:     set,
		byUser:    slices.ContainsFunc(cfg.Rules, func(r config.Rule) bool { return r.User != "" }),
		serving:   cfg.Mode == config.ModeOn,
		shadowing: cfg.Mode == config.ModeShadow,
		pooled:    cfg.Pool.Mode == config.PoolTransaction,
	}
	t.carries = t.pooled || set.ServesStale() || set.Refreshes()
	return t, nil
}

// profile is what one tuning says about one plan. It is kept on the plan.
type profile struct {
	tuning *tuning
	query  *stats.Query
	policy *rules.Policy
	// policies has a *rules.Policy for each user, if rules name users.
	policies sync.Map
}

func (s *session) profile(t *tuning, shape *query.Shape, plan *analysis.Plan) (*stats.Query, *rules.Policy) {
	decide := func() *rules.Policy {
		policy := t.rules.Policy(shape, plan, s.origin.user, s.db.name)
		return &policy
	}
	p, _ := plan.Memo.Load().(*profile)
	if p == nil || p.tuning != t {
		p = &profile{tuning: t, query: s.server.stats.Query(shape.Fingerprint, shape.Display), policy: decide()}
		tables := make([]string, len(plan.Tables))
		for i, table := range plan.Tables {
			tables[i] = table.Schema + "." + table.Name
		}
		p.query.Describe(tables, p.policy.Rule)
		plan.Memo.Store(p)
	}
	if !t.byUser {
		return p.query, p.policy
	}
	policy, ok := p.policies.Load(s.origin.userKey)
	if !ok {
		policy, _ = p.policies.LoadOrStore(s.origin.userKey, decide())
	}
	return p.query, policy.(*rules.Policy)
}

func describeFreshness(cfg *config.Config) string {
	const own = "writes through pgmemo show at once; other writes show "
	bound := outsideBound
	if cfg.Cache.TTL > 0 {
		bound = cfg.Cache.TTL
	}
	if cfg.Feed.Mode == config.FeedOff {
		return fmt.Sprintf("%swithin %v", own, bound)
	}
	return fmt.Sprintf("%swithin milliseconds where the change feed runs, and within %v elsewhere", own, bound)
}
