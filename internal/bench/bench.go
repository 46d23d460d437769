// Package bench measures pgmemo beside Postgres and its peers, on Linux.
//
// Clients run on one core and every server on another. For each case the targets
// are started and warmed, then take turns for some rounds, and the median round
// counts. All traffic stays on loopback.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"
)

// Options are the benchmark's flags.
type Options struct {
	Suites    []string `arg:"" optional:"" name:"suite" help:"Any of hits, mixed, overhead, scale, bulk, untuned, latency, memory and fleet, or all. Default: hits, or with --case all."`
	Case      string   `placeholder:"REGEXP" help:"Run only the cases whose suite/name matches."`
	Targets   []string `enum:"postgres,pgbouncer,pgpool,ceiling,pgmemo" default:"postgres,pgbouncer,pgpool,ceiling,pgmemo" help:"The kinds of server to measure."`
	Seconds   int      `default:"2" help:"Length of one turn."`
	Rounds    int      `default:"3" help:"Turns for each target."`
	Scale     float64  `default:"1" help:"Multiplies the sizes in the bulk and memory suites, and the million entries."`
	Pgmemo    string   `type:"existingfile" placeholder:"PATH" help:"The pgmemo to measure. Default: built from the checkout."`
	Python    string   `default:"/usr/bin/python3" help:"A Python with Django and psycopg2."`
	Chart     string   `placeholder:"FILE" help:"Draw throughput into this SVG file."`
	Profile   string   `placeholder:"DIR" help:"Save a CPU profile of pgmemo's last turn in each case. It slows that turn a little."`
	ClientCPU int      `default:"0" help:"The core for clients."`
	ServerCPU int      `default:"1" help:"The core for servers."`
	List      bool     `help:"List the chosen cases and their targets, and run nothing."`
}

// benchCase is one workload and the targets that take turns at it.
type benchCase struct {
	suite, name string
	targets     []target
	// data is the shop if nil.
	data *dataset
	// writes says that the data must be laid anew afterwards.
	writes bool
	// fresh starts and warms each target for every turn, for those that would disturb one another.
	fresh bool
	// once makes do with one round and no warming.
	once bool
	// warm is a second of run if nil.
	warm, run load
}

func (c benchCase) String() string { return c.suite + "/" + c.name }

// load drives one server for one turn.
type load func(context.Context, turn) (sample, error)

// turn is what a load works with.
type turn struct {
	*lab
	*server
	seconds int
}

func (t turn) length() time.Duration { return time.Duration(t.seconds) * time.Second }

// Run writes Markdown tables to out and progress to log. A target that fails is marked in its table,
// and makes Run return an error once all else is measured.
func Run(ctx context.Context, o Options, out, log io.Writer) (err error) {
	cases, err := choose(o)
	if err != nil {
		return err
	}
	if o.List {
		for _, c := range cases {
			fmt.Fprintf(out, "%-44s %v\n", c, c.targets)
		}
		return nil
	}
	l, err := openLab(ctx, o, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	fmt.Fprintln(out, l.describe(ctx))

	var outcomes []outcome
	var failures []error
	printed := 0
	for i, c := range cases {
		result := l.runCase(ctx, c)
		if ctx.Err() != nil {
			writeTable(out, outcomes[printed:])
			return ctx.Err()
		}
		for _, r := range result.rows {
			if r.err != nil {
				failures = append(failures, fmt.Errorf("%s on %s: %w", c, r.target, r.err))
			}
		}
		outcomes = append(outcomes, result)
		if i+1 == len(cases) || cases[i+1].suite != c.suite {
			writeTable(out, outcomes[printed:])
			printed = len(outcomes)
		}
	}
	if o.Chart != "" {
		failures = append(failures, os.WriteFile(o.Chart, drawChart(outcomes), 0o644))
	}
	return errors.Join(failures...)
}

func choose(o Options) (chosen []benchCase, err error) {
	if o.Seconds < 1 || o.Seconds > 3600 || o.Rounds < 1 || !(o.Scale >= 0.001 && o.Scale <= 100) {
		return nil, errors.New("--seconds must be from 1 to 3600, --rounds at least 1, and --scale from 0.001 to 100")
	}
	filter, err := regexp.Compile(o.Case)
	if err != nil {
		return nil, fmt.Errorf("--case: %w", err)
	}
	names := o.Suites
	if slices.Contains(names, "all") || names == nil && o.Case != "" {
		names = suiteNames()
	} else if names == nil {
		names = []string{"hits"}
	}
	for _, name := range names {
		i := slices.Index(suiteNames(), name)
		if i < 0 {
			return nil, fmt.Errorf("there is no suite %q; choose among %v", name, suiteNames())
		}
		for _, c := range suites[i].cases(o) {
			c.suite = name
			c.targets = slices.DeleteFunc(slices.Clone(c.targets), func(t target) bool { return !slices.Contains(o.Targets, t.kind) })
			if len(c.targets) > 0 && filter.MatchString(c.String()) {
				chosen = append(chosen, c)
			}
		}
	}
	if chosen == nil {
		return nil, errors.New("no case matches; `pgmemo-bench all --list` shows them")
	}
	return chosen, nil
}
