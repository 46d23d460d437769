package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/slot"
)

const (
	// unusedFor is how long pgmemo stays connected to a database that has no clients.
	unusedFor = time.Minute
	// feedStartLimit is how long start-up waits for a feed that is required.
	feedStartLimit = time.Minute
)

// database is what all sessions of one database share.
type database struct {
	server *Server
	name   string
	slots  slot.Database
	log    *slog.Logger

	// generation is nil while pgmemo is not watching the catalog.
	generation atomic.Pointer[generation]
	// changedAt is when the generation last changed.
	changedAt atomic.Int64
	// checkedAt is when the last good check of the catalog began.
	checkedAt atomic.Int64
	// The feed has been unbroken since feedSince, and has applied all that was visible at feedAsOf.
	feedSince, feedAsOf atomic.Int64
	// blind counts commits in progress whose slots are not known.
	blind atomic.Int64
	debt  debt

	mu    sync.Mutex
	watch *watch
	// narrowCommits counts commits in progress that rest on the current generation's plans.
	narrowCommits int
	sessions      int
	lastUsed      cache.Time
	// keptOut counts statements in progress that pgmemo's own connections would block.
	keptOut int
}

// generation is a span of time in which the schema, the rights and the server's settings stay the same.
// Plans, session states and key filters all last for one.
type generation struct {
	watch     *watch
	analyzer  *analysis.Analyzer
	filters   atomic.Pointer[[]*keyFilter]
	confirmed confirmedSet
	end       context.CancelFunc
}

func (d *database) join() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sessions++
}

func (d *database) leave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sessions--
	d.lastUsed = cache.Now()
}

// watched reports whether outside DDL would have been noticed within the bound.
func (d *database) watched(now cache.Time) bool {
	return now-d.checkedAt.Load() < cache.Time(outsideBound)
}

// feedVouches reports whether every change since sent has been applied, bar those within the bound.
func (d *database) feedVouches(sent, now cache.Time) bool {
	// Read in the opposite order to onCurrent's, so that a new stream never vouches for a gap.
	return now-d.feedAsOf.Load() < cache.Time(outsideBound) && d.feedCovers(sent)
}

func (d *database) feedCovers(sent cache.Time) bool {
	since := d.feedSince.Load()
	return since != 0 && since <= sent
}

func (d *database) feedBehind(sent, now cache.Time) bool {
	return d.feedCovers(sent) && !d.feedVouches(sent, now)
}

// startWatch returns the watch, starting one if need be, or nil if pgmemo must stay out.
func (d *database) startWatch() *watch {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.watch == nil && d.keptOut == 0 {
		d.watch = newWatch(d)
		d.lastUsed = cache.Now()
	}
	return d.watch
}

// open returns the current generation, waiting only for a watch that has just been started.
func (d *database) open(ctx context.Context) *generation {
	if w := d.startWatch(); w != nil {
		select {
		case <-w.opening.Done():
		case <-ctx.Done():
		}
	}
	return d.generation.Load()
}

func (d *database) requireFeed(ctx context.Context) error {
	gen := d.open(ctx)
	if gen == nil {
		return errors.New("pgmemo cannot connect to it with its own login")
	}
	ctx, cancel := context.WithTimeout(ctx, feedStartLimit)
	defer cancel()
	err := gen.watch.feed.Ready(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("it did not start within %v; it must wait for every open transaction that has written", feedStartLimit)
	}
	return err
}

// forgetSchema starts a new generation after DDL that went through pgmemo.
func (d *database) forgetSchema() {
	if gen := d.generation.Load(); gen != nil {
		gen.watch.catalog.Forget()
		d.regenerate(gen.watch, false)
	}
}

// regenerate drops every plan and entry. Unless first is set, it does nothing before the watch is in use.
func (d *database) regenerate(w *watch, first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.watch != w || !first && d.generation.Load() == nil {
		return
	}
	t := d.server.tuning.Load()
	ctx, end := context.WithCancel(w.ctx)
	gen := &generation{watch: w, end: end, analyzer: analysis.New(w.catalog, t.Cache.AllowFunctions, t.Limits.MemoBytes)}
	d.replaceGeneration(gen)
	if w.feed != nil && len(t.Filters) > 0 {
		w.running.Go(func() { d.runFilters(ctx, gen, t.Filters) })
	}
}

func (d *database) replaceGeneration(gen *generation) {
	// The commits in progress may touch more than their plans said.
	d.blind.Add(int64(d.narrowCommits))
	d.narrowCommits = 0
	// Also for the first, since a role's defaults may have changed before the watch began.
	d.changedAt.Store(cache.Now())
	if old := d.generation.Swap(gen); old != nil {
		old.end()
	}
	d.server.clock.Stamp(d.slots.Schema())
}

// stopWatch returns a channel that is closed when pgmemo's own connections have gone. The caller holds mu.
func (d *database) stopWatch() <-chan struct{} {
	w := d.watch
	if w == nil {
		return nil
	}
	d.watch = nil
	d.replaceGeneration(nil)
	w.stop()
	return w.done
}

func (d *database) closeIfUnused(now cache.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sessions == 0 && now-d.lastUsed > cache.Time(unusedFor) || d.server.behindPooler.Load() {
		d.stopWatch()
	}
}

// stayOutOf closes pgmemo's own and idle connections to the named databases, until allowBack.
func (s *Server) stayOutOf(names []string) []*database {
	left := slices.DeleteFunc(s.allDatabases(), func(d *database) bool { return !slices.Contains(names, d.name) })
	for _, d := range left {
		d.mu.Lock()
		d.keptOut++
		done := d.stopWatch()
		d.mu.Unlock()
		if done != nil {
			<-done
		}
	}
	for _, p := range s.allPools() {
		if slices.Contains(names, p.database) {
			p.closeIdle(math.MaxInt64)
		}
	}
	return left
}

func (d *database) allowBack() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keptOut--
}
