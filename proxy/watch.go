package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/feed"
	"github.com/pgmemo/pgmemo/internal/slot"
)

const (
	// openPatience is how long a database's first statements wait for its catalog, and
	// feedPatience how much of that goes to the feed, which waits for open transactions.
	openPatience = 5 * time.Second
	feedPatience = time.Second
	maxOpenRetry = 2 * time.Second
)

// watch is pgmemo's own presence in one database: the catalog watcher and the change feed.
type watch struct {
	db   *database
	ctx  context.Context
	stop context.CancelFunc
	// opening ends when the first generation is there, or is not worth waiting for.
	opening context.Context
	running sync.WaitGroup
	done    chan struct{}

	// catalog and feed are set before the first generation. feed is nil if it is switched off.
	catalog *catalog.Catalog
	feed    *feed.Feed
	// upstream is the server as of the last check, and failure why the catalog cannot be opened.
	upstream atomic.Pointer[catalog.Server]
	failure  atomic.Pointer[string]
}

func newWatch(d *database) *watch {
	w := &watch{db: d, done: make(chan struct{})}
	w.ctx, w.stop = context.WithCancel(d.server.ctx)
	var opened context.CancelFunc
	w.opening, opened = context.WithTimeout(w.ctx, openPatience)
	d.server.workers.Go(func() { w.run(opened) })
	return w
}

func (w *watch) run(opened context.CancelFunc) {
	defer close(w.done)
	defer opened()
	d := w.db
	if !w.openCatalog(opened) {
		return
	}
	defer w.catalog.Close()
	defer w.running.Wait()
	w.running.Go(func() { w.catalog.Run(w.ctx) })
	if cfg := d.server.tuning.Load().Feed; cfg.Mode != config.FeedOff && (len(cfg.Databases) == 0 || slices.Contains(cfg.Databases, d.name)) {
		w.startFeed(cfg)
	}
	_ = w.catalog.Check(w.ctx) // if it fails, reads miss until one succeeds
	d.regenerate(w, true)
	opened()
	d.server.peers.lookForStrangers()
	<-w.ctx.Done()
	// No generation may add to running from here on.
	d.mu.Lock()
	if d.watch == w {
		d.stopWatch()
	}
	d.mu.Unlock()
}

func (w *watch) openCatalog(giveUpWaiting context.CancelFunc) bool {
	d := w.db
	options := catalog.Options{Log: d.log, OnChange: func() { d.regenerate(w, false) }, OnChecked: w.onChecked}
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, maxOpenRetry) {
		ctx, cancel := context.WithTimeout(w.ctx, openPatience)
		opened, err := catalog.Open(ctx, d.server.peers.named(d.name), options)
		cancel()
		if err == nil {
			w.catalog = opened
			w.failure.Store(nil)
			return true
		}
		if d.refusedByPooler(w.ctx, err) {
			return false
		}
		giveUpWaiting()
		if cause := err.Error(); w.failure.Swap(&cause) == nil && w.ctx.Err() == nil {
			d.log.Error("pgmemo's own login cannot read this database's catalog, so nothing in it is cached",
				"error", err, "remedy", "let the role in --upstream connect to it")
		}
		if !pause(w.ctx, wait) {
			return false
		}
	}
}

func (w *watch) startFeed(cfg config.Feed) {
	d := w.db
	clock := d.server.clock
	w.feed = feed.New(feed.Options{
		Conn: d.server.gate.Own(d.name), Log: d.log, MaxRetainedWAL: cfg.MaxRetainedWAL,
		Resolve:   w.catalog.Loaded,
		Apply:     func(set *slot.Set) { clock.Stamp(set.AppendTo(nil)...) },
		ApplyAll:  func() { d.eachFilter(func(f *keyFilter) { f.bloom.Doubt() }); clock.Stamp(d.slots.Rows()) },
		OnArrival: func(a slot.Arrival) { d.eachFilter(func(f *keyFilter) { f.add(a) }) },
		OnCurrent: w.onCurrent,
	})
	w.running.Go(func() { w.feed.Run(w.ctx) })
	ctx, cancel := context.WithTimeout(w.ctx, feedPatience)
	defer cancel()
	_ = w.feed.Ready(ctx) // the feed logs why it is absent
}

func (w *watch) onCurrent(since, asOf time.Time) {
	if w.ctx.Err() != nil {
		return
	}
	w.db.eachFilter(func(f *keyFilter) { f.bloom.Vouch(since) })
	w.db.feedSince.Store(cache.At(since))
	w.db.feedAsOf.Store(cache.At(asOf))
}

func (w *watch) onChecked(started time.Time, now catalog.Server) {
	d := w.db
	// A reload changes live sessions with no SET; a restart or failover can take back commits.
	if last := w.upstream.Swap(&now); last != nil && !sameServer(*last, now) {
		d.log.Info("the upstream was reloaded, restarted or replaced; dropping this database's entries")
		d.regenerate(w, false)
	}
	d.checkedAt.Store(cache.At(started))
}

func sameServer(a, b catalog.Server) bool {
	return a.SystemID == b.SystemID && a.Timeline == b.Timeline && a.Standby == b.Standby &&
		a.Started.Equal(b.Started) && a.ConfigLoaded.Equal(b.ConfigLoaded)
}
