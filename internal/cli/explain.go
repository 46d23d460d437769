package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/rules"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// Explain says how a statement would be treated, without running it.
type Explain struct {
	Source Source
	SQL    string
	// Database, User and SearchPath describe the client. They default to the upstream's own.
	Database, User, SearchPath string
	JSON                       bool
}

type explanation struct {
	Fingerprint string `json:"fingerprint,omitempty"`
	Statement   string `json:"statement"`
	Cached      bool   `json:"cached"`
	// Reason is the word by which statistics and logs know the bypass.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`

	Tables    []string      `json:"tables,omitempty"`
	Pinned    []string      `json:"pinned,omitempty"`
	Rule      string        `json:"rule,omitempty"`
	TTL       time.Duration `json:"ttl_ns,omitempty"`
	EmptyTTL  time.Duration `json:"empty_ttl_ns,omitempty"`
	Freshness string        `json:"freshness,omitempty"`
}

// meanings puts the analysis's reasons for a bypass into words.
var meanings = map[string]string{
	analysis.ReasonSyntax:        "it uses syntax that pgmemo does not analyse",
	analysis.ReasonWrite:         "it writes",
	analysis.ReasonLocking:       "it locks rows",
	analysis.ReasonNoTables:      "it reads no table",
	analysis.ReasonVolatile:      "it calls a function whose result can change without a write",
	analysis.ReasonFunction:      "it calls a function that cannot be analysed and is not in cache.allow_functions",
	analysis.ReasonSetting:       "it reads a setting that pgmemo cannot track",
	analysis.ReasonUnknownName:   "a name is not found on the search path",
	analysis.ReasonSystemCatalog: "it reads a system catalog",
	analysis.ReasonSystemColumn:  "it reads a system column",
	analysis.ReasonTemporary:     "it uses a temporary object",
	analysis.ReasonSequence:      "it reads a sequence",
	analysis.ReasonForeignTable:  "it reads a foreign table",
	analysis.ReasonSample:        "it takes a random sample",
	analysis.ReasonRowSecurity:   "a row security policy cannot be analysed",
}

// Run prints the explanation. Its error carries the exit code.
func (e Explain) Run(ctx context.Context, out io.Writer) error {
	x, err := e.explain(ctx)
	if err != nil {
		return err
	}
	if e.JSON {
		err = printJSON(out, x)
	} else {
		err = x.print(out)
	}
	if err == nil && !x.Cached {
		return Exit{Code: ExitNotCached}
	}
	return err
}

func (e Explain) explain(ctx context.Context) (*explanation, error) {
	s, err := e.Source.load()
	if err != nil {
		return nil, err
	}
	shape, text := rules.Parse(e.SQL)
	x := &explanation{Fingerprint: stats.FormatFingerprint(shape.Fingerprint), Statement: shape.Display}
	switch shape.Kind {
	case query.Select:
	case query.Unparsed:
		return x.bypass(analysis.ReasonUnparsed, "it is wrong, or too new or too large for the parser"), nil
	case query.Multi:
		return x.bypass(analysis.ReasonMultiple, "only a read that is sent alone is cached"), nil
	default:
		return x.bypass(analysis.ReasonNotARead, "it is forwarded, and evicts what it may change"), nil
	}

	gate, err := s.gate()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	own := gate.Own(e.Database)
	conn, err := connect(ctx, own)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	plan, err := e.plan(ctx, s, own, conn, shape, text)
	if err != nil {
		return nil, err
	}
	policy := s.rules.Policy(shape, plan, cmp.Or(e.User, own.User), own.Database)
	args := &analysis.Args{Text: text, Dialect: query.Dialect{UTF8: true}}
	x.Rule = policy.Rule
	for _, table := range plan.Tables {
		x.Tables = append(x.Tables, table.Schema+"."+table.Name)
	}
	if x.judge(s, plan, &policy, args); !x.Cached {
		return x, nil
	}

	noFeed := "the change feed is switched off"
	if !plan.Fed {
		noFeed = "the change feed does not cover these tables"
	} else if s.wantsFeed(own.Database) {
		if noFeed, _, err = feed.Diagnose(ctx, conn); err != nil {
			return nil, err
		}
	}
	x.Pinned = plan.Pins(args)
	x.describeFreshness(plan, &policy, text.Hint.TTL, noFeed)
	return x, nil
}

func (e Explain) plan(ctx context.Context, s *settings, own *pgconn.Config, conn *pgconn.PgConn, shape *query.Shape, text *query.Text) (*analysis.Plan, error) {
	if e.SearchPath != "" {
		if _, err := ask(ctx, conn, "SELECT pg_catalog.set_config('search_path', $1, false)", e.SearchPath); err != nil {
			return nil, err
		}
	}
	schemas, err := ask(ctx, conn, "SELECT pg_catalog.unnest(pg_catalog.current_schemas(true)), pg_catalog.current_setting('search_path')")
	if err != nil {
		return nil, err
	}
	var env analysis.Env
	for _, row := range schemas {
		env.Path, env.SearchPath = append(env.Path, row[0]), row[1]
	}
	c, err := catalog.Open(ctx, own, catalog.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return analysis.New(c, s.Cache.AllowFunctions, s.Limits.MemoBytes).Scope(env).Plan(ctx, shape, text)
}

func (x *explanation) bypass(reason, detail string) *explanation {
	x.Reason, x.Detail = reason, detail
	return x
}

func (x *explanation) judge(s *settings, plan *analysis.Plan, policy *rules.Policy, args *analysis.Args) {
	refusal := plan.Refuses(args, policy.AllowClock)
	switch reason := policy.Bypass(plan, args.Text.Hint); {
	case reason == stats.ReasonClock:
		x.bypass(reason, "it reads the clock ("+plan.Detail+"); a rule with allow_clock = true would cache it")
	case reason == rules.ReasonRule:
		x.bypass(reason, "its rule has cache = false")
	case reason == rules.ReasonHint:
		x.bypass(reason, "it carries /* pgmemo: off */")
	case reason != "":
		x.bypass(reason, strings.TrimSuffix(meanings[reason]+": "+plan.Detail, ": "))
	case refusal != "":
		x.bypass(refusal, "because of one of its values")
	case s.Mode != config.ModeOn:
		x.bypass("mode "+string(s.Mode), `it would be cached with mode = "on"`)
	default:
		x.Cached = true
	}
}

// describeFreshness takes in noFeed why the change feed does not vouch for the read, or "".
func (x *explanation) describeFreshness(plan *analysis.Plan, policy *rules.Policy, hint time.Duration, noFeed string) {
	var firm bool
	x.TTL, firm = policy.Life(plan, hint, false, noFeed == "")
	x.EmptyTTL, _ = policy.Life(plan, hint, true, noFeed == "")
	bound := "within " + (max(x.TTL, x.EmptyTTL) + policy.StaleWhileRefresh).String()
	if firm {
		bound = "within " + x.TTL.String()
	} else if policy.StaleWhileRefresh == config.Forever {
		bound = "after the first read past the TTL"
	}
	switch {
	case policy.KeepOnWrite:
		x.Freshness = "writes do not evict it, and show " + bound
	case noFeed == "":
		x.Freshness = "writes through pgmemo show at once, others within milliseconds (change feed)"
	default:
		x.Freshness = fmt.Sprintf("writes through pgmemo show at once, others %s (%s)", bound, noFeed)
	}
}

func (x *explanation) print(out io.Writer) error {
	verdict, pinned, ttl := strings.TrimSuffix(fmt.Sprintf("no (%s): %s", x.Reason, x.Detail), ": "), "", ""
	if x.Cached {
		verdict, pinned, ttl = "yes", strings.Join(x.Pinned, "; "), x.TTL.String()
		if pinned == "" && len(x.Tables) > 0 {
			pinned = "none, so it depends on whole tables"
		}
		if x.EmptyTTL != x.TTL {
			ttl += fmt.Sprintf(", or %v if the result is empty", x.EmptyTTL)
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, line := range [][2]string{
		{"statement", x.Statement}, {"fingerprint", x.Fingerprint}, {"cached", verdict}, {"tables", strings.Join(x.Tables, ", ")},
		{"pinned rows", pinned}, {"rule", x.Rule}, {"ttl", ttl}, {"freshness", x.Freshness},
	} {
		if line[1] != "" {
			fmt.Fprintf(table, "%s\t%s\n", line[0], oneLine(line[1]))
		}
	}
	return table.Flush()
}
