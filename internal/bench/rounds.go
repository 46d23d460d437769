package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// outcome is what a case gave, a row for each target.
type outcome struct {
	benchCase
	rows []row
}

type row struct {
	target  target
	samples []sample
	err     error
}

func (l *lab) runCase(ctx context.Context, c benchCase) outcome {
	result := outcome{c, make([]row, len(c.targets))}
	servers := make([]*server, len(c.targets))
	stop := func(i int) {
		servers[i].stop()
		servers[i] = nil
	}
	for i, t := range c.targets {
		result.rows[i] = row{target: t, err: l.clusterOf(t).lay(ctx, l, c)}
		defer stop(i)
	}
	defer l.markWritten(c)

	// A pgmemo that stood by would have Postgres decode the writes of another's turn.
	if c.writes && len(slices.DeleteFunc(slices.Clone(c.targets), func(t target) bool { return t.kind != kindPgmemo })) > 1 {
		c.fresh = true
	}
	rounds := l.Rounds
	if c.once {
		rounds = 1
	}
	for round := 1; round <= rounds && ctx.Err() == nil; round++ {
		for i, t := range c.targets {
			r := &result.rows[i]
			if r.err == nil && servers[i] == nil {
				servers[i], r.err = l.startWarm(ctx, c, t)
			}
			if r.err != nil {
				continue
			}
			var s sample
			if s, r.err = l.measure(ctx, c, servers[i], round == rounds); r.err != nil {
				fmt.Fprintf(l.log, "%s, %s: failed: %v\n", c, t, r.err)
			} else {
				r.samples = append(r.samples, s)
				fmt.Fprintf(l.log, "%s, %s, round %d: %s\n", c, t, round, s)
			}
			if c.fresh || r.err != nil {
				stop(i)
			}
		}
	}
	return result
}

func (l *lab) startWarm(ctx context.Context, c benchCase, t target) (*server, error) {
	s, err := l.start(ctx, t)
	switch {
	case err != nil || c.once:
	case c.warm != nil:
		_, err = turn{l, s, l.Seconds}.take(ctx, c.warm)
	default:
		_, err = turn{l, s, 1}.take(ctx, c.run)
	}
	if err != nil {
		fmt.Fprintf(l.log, "%s, %s: failed to start: %v\n", c, t, err)
		s.stop()
		return nil, err
	}
	return s, nil
}

// take gives up on a load that hangs, and leaves the servers' core idle for the next turn.
func (t turn) take(ctx context.Context, run load) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*t.length()+time.Duration(max(1, t.Scale)*float64(2*time.Minute)))
	defer cancel()
	s, err := run(ctx, t)
	if err != nil {
		return s, fmt.Errorf("%w%s", err, t.lastWords())
	}
	return s, t.cluster.awaitFeeds(ctx)
}

// measure takes a turn, and adds what can be learnt from the server.
func (l *lab) measure(ctx context.Context, c benchCase, srv *server, last bool) (s sample, err error) {
	before, err := srv.reads(ctx)
	if err != nil {
		return s, err
	}
	var profiler errgroup.Group
	if last && l.Profile != "" && srv.kind == kindPgmemo {
		name := regexp.MustCompile(`\W+`).ReplaceAllString(fmt.Sprint(c, " ", srv.target), "-")
		profiler.Go(func() error {
			return srv.profile(ctx, l.Seconds, filepath.Join(l.Profile, strings.Trim(name, "-")+".pprof"))
		})
	}
	s, err = turn{l, srv, l.Seconds}.take(ctx, c.run)
	if failed := profiler.Wait(); err == nil {
		err = failed
	}
	if err != nil {
		return s, err
	}
	after, err := srv.reads(ctx)
	s.reads = readCounts{after.served - before.served, after.all - before.all}
	if err == nil && (srv.kind == kindPgmemo || srv.kind == kindPgbouncer) {
		s.peakRSS, err = peakRSS(srv.processes[0].Pid)
	}
	return s, err
}
