package difftest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// attempts is how often a scenario is played before a miss in place of a hit fails it.
// The feed and the catalog watcher report a change in their own time, and may evict an
// entry that was filled after it. Wrong replies get no second attempt.
const attempts = 3

// mode is a way to run pgmemo. Its two words are what "only:" may name.
type mode struct{ pool, feed string }

var modes = []mode{{"session", "feed"}, {"session", "nofeed"}, {"transaction", "feed"}, {"transaction", "nofeed"}}

func (m mode) config(extra string) string {
	feedMode := map[string]string{"feed": "on", "nofeed": "off"}[m.feed]
	return fmt.Sprintf("cache.ttl = '1h'\npool.mode = %q\nfeed.mode = %q\n%s", m.pool, feedMode, extra)
}

// exchange is what Postgres said in one step.
type exchange struct{ greeting, replies replies }

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("../../testdata/scenarios/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	server := pgtest.Start(t, localpg.Options{Settings: map[string]string{"max_prepared_transactions": "4", "autovacuum": "off"}})
	version := majorVersion(t, server)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			file, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			runScenario(t, server, version, string(file))
		})
	}
}

func majorVersion(t *testing.T, server *localpg.Server) (version int) {
	err := pgtest.Connect(t, server.URL(localpg.Superuser, localpg.Superuser)).
		QueryRow(t.Context(), "SELECT current_setting('server_version_num')::int / 10000").Scan(&version)
	if err != nil {
		t.Fatal(err)
	}
	return version
}

func runScenario(t *testing.T, server *localpg.Server, version int, file string) {
	s, err := parseScenario(file, "any")
	if err != nil {
		t.Fatal(err)
	}
	chosen := slices.Clone(modes)
	for _, condition := range s.only {
		if least, err := strconv.Atoi(strings.TrimSuffix(condition, "+")); err != nil {
			chosen = slices.DeleteFunc(chosen, func(m mode) bool { return m.pool != condition && m.feed != condition })
		} else if version < least {
			t.Skipf("Postgres %d does not have this syntax", version)
		}
	}
	if len(chosen) == 0 {
		t.Fatalf("no mode meets %q", s.only)
	}
	want := record(t, newTwin(t, server, file))
	for _, m := range chosen {
		for attempt, again := 1, true; again; attempt++ {
			again = false
			t.Run(m.pool+"-"+m.feed, func(t *testing.T) {
				r := startRun(t, newTwin(t, server, file), m)
				r.compare(t, want)
				if again = len(r.lost) > 0 && !t.Failed() && attempt < attempts; again {
					t.Logf("playing again:\n%s", strings.Join(r.lost, "\n"))
				} else if len(r.lost) > 0 {
					t.Error(strings.Join(r.lost, "\n"))
				}
			})
		}
	}
}

// record plays a scenario against Postgres alone. An error that the file does not expect is a slip in the file.
func record(t *testing.T, w *twin) (transcript []exchange) {
	for _, st := range w.steps {
		e := exchange{w.greet(t, st.connection), w.play(t, st)}
		if !slices.Equal(e.replies.errors, st.expect.errors) {
			t.Fatalf("line %d: %s\nthe file expects the errors %v, but Postgres says:%v", st.line, st.text, st.expect.errors, e.replies)
		}
		transcript = append(transcript, e)
	}
	// A transaction left open would keep every later change feed from starting.
	for _, c := range w.clients {
		c.conn.Close()
	}
	return transcript
}

// run is one playing of a scenario through pgmemo.
type run struct {
	*twin
	proxy *proxytest.Proxy
	// lost describes the steps that missed where they should have hit.
	lost []string
}

func startRun(t *testing.T, w *twin, m mode) *run {
	r := &run{twin: w, proxy: proxytest.Start(t, w.server.URL(localpg.Superuser, w.database), m.config(w.config))}
	w.address = r.proxy.Addr
	if m.feed == "feed" && !waitFor(r.feedStreams) {
		t.Fatalf("the feed did not start: %+v", r.proxy.Server.Health())
	}
	return r
}

func (r *run) feedStreams() bool {
	return slices.ContainsFunc(r.proxy.Server.Health().Databases, func(d stats.DatabaseHealth) bool {
		return d.Name == r.database && d.Feed.State == feed.Streaming
	})
}

func waitFor(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (r *run) compare(t *testing.T, want []exchange) {
	for i, st := range r.steps {
		mustMatch(t, st, r.greet(t, st.connection), want[i].greeting)
		var got replies
		var outcomes []string
		play := func() {
			before := r.proxy.Stats.Totals()
			got = r.play(t, st)
			outcomes = outcomesSince(before, r.proxy.Stats.Totals())
		}
		play()
		if st.expect.eventually {
			waitFor(func() bool { play(); return slices.Equal(got.messages, want[i].replies.messages) })
		}
		mustMatch(t, st, got, want[i].replies)
		r.checkOutcomes(t, st, outcomes, st.expect.outcomes)
		if st.expect.cached {
			waitFor(func() bool {
				play()
				mustMatch(t, st, got, want[i].replies)
				return !slices.ContainsFunc(outcomes, isMiss)
			})
			if len(outcomes) == 0 || slices.ContainsFunc(outcomes, func(o string) bool { return !isHit(o) }) {
				t.Errorf("line %d: %s\nis not cached: %q", st.line, st.text, outcomes)
			}
		}
	}
}

func mustMatch(t *testing.T, st step, got, want replies) {
	t.Helper()
	if !slices.Equal(got.messages, want.messages) {
		t.Fatalf("line %d: %s\npgmemo:%v\nPostgres:%v", st.line, st.text, got, want)
	}
}

func (r *run) checkOutcomes(t *testing.T, st step, got, want []string) {
	t.Helper()
	if len(want) == 0 || slices.EqualFunc(got, want, func(g, w string) bool { return g == w || strings.HasPrefix(g, w+":") }) {
		return
	}
	complaint := fmt.Sprintf("line %d: %s\nthe outcomes are %q", st.line, st.text, got)
	if slices.ContainsFunc(got, isMiss) && slices.ContainsFunc(want, isHit) {
		r.lost = append(r.lost, complaint)
	} else {
		t.Error(complaint)
	}
}

func isMiss(outcome string) bool { return strings.HasPrefix(outcome, "miss") }
func isHit(outcome string) bool  { return outcome == "hit" || outcome == "empty_hit" }

// outcomesSince lists, sorted, what became of each read between two readings of the counters.
func outcomesSince(before, after stats.Counters) (outcomes []string) {
	add := func(prefix string, before, after map[string]uint64) {
		for name, count := range after {
			outcomes = append(outcomes, slices.Repeat([]string{prefix + name}, int(count-before[name]))...)
		}
	}
	add("", before.Outcomes, after.Outcomes)
	outcomes = slices.DeleteFunc(outcomes, func(o string) bool { return o == "miss" || o == "bypass" || o == stats.Other.String() })
	add("miss:", before.Causes, after.Causes)
	add("bypass:", before.Reasons, after.Reasons)
	slices.Sort(outcomes)
	return outcomes
}
