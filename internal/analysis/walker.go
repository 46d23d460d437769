package analysis

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/query"
)

// unknownEffects is what code that cannot be read may do.
const unknownEffects = query.Opaque | query.Settings | query.Pins | query.Sequences

// walker gathers all that a statement can reach into a Plan.
type walker struct {
	ctx     context.Context
	scope   *Scope
	catalog *catalog.Catalog
	globals *catalog.Globals
	// err is the first failure to read the catalog. The walk goes on as if nothing had been found.
	err  error
	plan *Plan
	frame

	// clock names the first use of the clock, and parser the first function that turns text into any type.
	clock, parser string
	// computes is set if the statement has work to do even without tables.
	computes bool
	// resolved counts the names that a changed path could give another meaning, lateBound those in function bodies.
	resolved, lateBound int
	// redirected is set once the path, the role or the schema may have changed.
	redirected bool

	visited   map[visit]bool
	types     typeUse
	narrowing narrowing
	changes   []change
	triggers  map[catalog.OID]assignments
}

// frame says what text is being walked.
type frame struct {
	tree *query.Tree
	text *query.Text
	path searchPath
	// inBody is set in a function, whose literals are constant and whose parameters are not known.
	inBody bool
	// inView and inPolicy are set in and below a view's definition and a policy.
	inView, inPolicy bool
	// vouched is set in and below a function that the user allows. It is only searched for what it reads and writes.
	vouched bool
}

// visit marks something that need not be walked twice.
type visit struct {
	what              string
	oid               catalog.OID
	path              string
	inPolicy, vouched bool
}

func (w *walker) firstVisit(what string, oid catalog.OID) bool {
	v := visit{what, oid, w.path.key, w.inPolicy, w.vouched}
	seen := w.visited[v]
	w.visited[v] = true
	return !seen
}

// enter returns a function that restores the current frame.
func (w *walker) enter() (leave func()) {
	outer := w.frame
	return func() { w.frame = outer }
}

func makePlan(ctx context.Context, s *Scope, sh *query.Shape, t *query.Text) (*Plan, error) {
	plan := &Plan{Bypass: kindReason(sh.Kind), Effects: sh.Effects, sets: settingNames{unknown: sh.Effects&query.Opaque != 0}}
	if !sh.NeedsPlan {
		if plan.Bypass == "" {
			plan.Bypass = ReasonNoTables
		}
		return plan, nil
	}
	tree, err := sh.Parse(t)
	if err != nil {
		plan.Bypass = ReasonUnparsed
		return plan, nil
	}
	w := &walker{ctx: ctx, scope: s, catalog: s.analyzer.catalog, plan: plan, visited: map[visit]bool{}}
	if w.globals, err = w.catalog.Globals(ctx); err != nil {
		return nil, err
	}
	plan.Effects, plan.Fed, plan.sets.unknown = sh.Effects&(query.Introspects|query.ReleasesDatabase), true, false
	w.frame = frame{tree: tree, text: t, path: w.newPath(s.env.Path, false)}
	w.types, w.narrowing, w.triggers = newTypeUse(), newNarrowing(), map[catalog.OID]assignments{}
	w.statements()
	w.finish()
	return plan, w.err
}

func kindReason(kind query.Kind) string {
	switch kind {
	case query.Select:
		return ""
	case query.Write:
		return ReasonWrite
	case query.Multi:
		return ReasonMultiple
	case query.Unparsed:
		return ReasonUnparsed
	}
	return ReasonNotARead
}

// statements walks the current frame's tree.
func (w *walker) statements() {
	for _, raw := range w.tree.Stmts {
		redirected, resolved := w.redirected, w.resolved
		w.statement(raw.Stmt)
		if redirected && w.resolved > resolved {
			w.giveUp(ReasonUnknownName, "a name after the path may have changed")
		}
	}
}

func (w *walker) statement(node *pg.Node) {
	class := query.Classify(node)
	if !class.NeedsPlan {
		w.utility(node, class.Effects)
		return
	}
	switch n := node.Node.(type) {
	case *pg.Node_ExplainStmt:
		w.refuse(ReasonNotARead, "EXPLAIN")
		w.statement(n.ExplainStmt.Query)
	case *pg.Node_DeclareCursorStmt:
		const withHold = 0x20
		if n.DeclareCursorStmt.Options&withHold != 0 {
			w.affect(query.Pins)
		}
		w.refuse(ReasonNotARead, "DECLARE")
		w.node(n.DeclareCursorStmt.Query, nil)
	case *pg.Node_CreateStmt, *pg.Node_CreateSeqStmt, *pg.Node_ViewStmt, *pg.Node_CompositeTypeStmt:
		if !w.globals.EventTriggers {
			class.Effects &^= query.Opaque
		}
		w.utility(node, class.Effects)
	case *pg.Node_CopyStmt:
		w.copy(n.CopyStmt)
	case *pg.Node_TruncateStmt:
		w.truncate(n.TruncateStmt)
	case *pg.Node_SelectStmt:
		if l := w.selectStatement(n.SelectStmt, nil); !w.inBody && w.plan.Bypass == "" {
			w.narrowing.top, w.narrowing.topLevel = n.SelectStmt, l
		}
	default:
		w.node(node, nil)
	}
}

// utility takes in a statement whose effects its syntax tells.
func (w *walker) utility(node *pg.Node, effects query.Effects) {
	w.refuse(ReasonNotARead, "")
	if set := node.GetVariableSetStmt(); set != nil {
		w.setSetting(set.Name)
		return
	}
	if w.inBody && effects != 0 {
		effects |= unknownEffects
	}
	w.affect(effects)
	w.redirected = w.redirected || effects&^query.Pins != 0
}

// setSetting notes a change to a setting, or with no name to any.
func (w *walker) setSetting(name string) {
	w.affect(query.Settings)
	switch name = strings.ToLower(name); name {
	case "", "search_path", "role", "session_authorization":
		w.redirected = true
		if w.inBody {
			// It may run any number of times, before anything else in the statement.
			w.affect(unknownEffects)
		}
	}
	if name != "" && w.inBody {
		w.plan.sets.constant = append(w.plan.sets.constant, name)
	}
}

func (w *walker) finish() {
	p, ping := w.plan, len(w.plan.Tables) == 0 && !w.computes && w.clock == ""
	w.applyOperatorsAndCasts()
	if w.lateBound > 0 && (len(p.sets.given) > 0 || p.sets.unknown) {
		w.affect(unknownEffects)
	}
	if w.clock == "" && p.dated {
		w.clock = w.parser
	}
	if ping {
		w.refuse(ReasonNoTables, "")
	}
	if p.Bypass == "" && w.clock != "" {
		p.Bypass, p.Detail = ReasonClock, w.clock
		p.Clock = true
	}
	slices.Sort(p.Settings)
	p.Settings = slices.Compact(p.Settings)
	w.narrowing.settle()
	w.compileWrites()
	if p.Bypass == "" || p.Clock {
		w.compileReads()
	}
}

// refuse makes the statement uncacheable. The first reason is the one reported.
func (w *walker) refuse(reason, detail string) {
	if w.vouched || w.plan.Bypass != "" {
		return
	}
	if w.inPolicy {
		reason = ReasonRowSecurity
	}
	w.plan.Bypass, w.plan.Detail = reason, detail
}

// giveUp refuses something that may also do anything.
func (w *walker) giveUp(reason, detail string) {
	w.refuse(reason, detail)
	w.affect(unknownEffects)
}

func (w *walker) affect(effects query.Effects) {
	if w.vouched {
		return
	}
	w.plan.Effects |= effects
	w.plan.sets.unknown = w.plan.sets.unknown || effects&query.Opaque != 0
}

func (w *walker) useClock(detail string) {
	switch {
	case w.inPolicy:
		// No rule may keep a right alive past its time.
		w.refuse(ReasonClock, detail)
	case w.clock == "" && !w.vouched:
		w.clock = detail
	}
}

// load returns what a call of the catalog found, and keeps its error.
func load[T any](w *walker, read func() (T, error)) (found T) {
	if w.err == nil {
		found, w.err = read()
	}
	return found
}
