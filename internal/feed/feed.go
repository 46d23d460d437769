// Package feed follows the row changes of one database, through a temporary
// logical slot on the test_decoding plugin.
//
// A session has two connections. The stream decodes transactions into slots.
// The monitor asks for snapshots and WAL positions: a transaction is applied
// once a snapshot shows it finished, and the feed is current as of a probe once
// everything that the probe could see has been applied.
package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/slot"
)

const (
	// DefaultMaxRetainedWAL is used when Options.MaxRetainedWAL is zero.
	DefaultMaxRetainedWAL = 1 << 30

	catchUpBudget = 50 * time.Millisecond
	// behindAfter is the lag past which the feed no longer vouches for anything.
	behindAfter = time.Second

	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// Options configure a Feed. The callbacks are all required, and must not block.
type Options struct {
	// Conn names the database, and a role that may replicate.
	Conn *pgconn.Config
	Log  *slog.Logger
	// MaxRetainedWAL is how many bytes of WAL the slot may hold before it is given up.
	MaxRetainedWAL int64

	// Resolve returns the tables that a change to the named one disturbs, or nil
	// if nobody has loaded any. It is called from two goroutines.
	Resolve func(schema, name string) []*slot.Table
	// Apply hears of a transaction that is visible. It must not keep the set.
	Apply func(*slot.Set)
	// ApplyAll hears of a visible transaction that may have done anything to any row.
	ApplyAll func()
	// OnArrival hears of keys that may be new, before Apply does and perhaps before
	// they are visible. It is called from two goroutines.
	OnArrival func(slot.Arrival)
	// OnCurrent says that the stream has been unbroken since `since`, and that every
	// commit that became visible between then and asOf has been applied.
	OnCurrent func(since, asOf time.Time)
}

// The values of Status.State.
const (
	Starting  = "starting"
	Streaming = "streaming"
	Behind    = "behind"
	Absent    = "absent"
)

// Status is what the feed is doing and, if it is not streaming, why and what would help.
type Status struct {
	State, Reason, Remedy string
	// Lag is the age of the last moment at which the feed was provably current.
	Lag          time.Duration
	RetainedWAL  int64
	Transactions uint64
}

// Feed follows one database.
type Feed struct {
	Options
	// silence is how long a connection may leave a question unanswered.
	silence time.Duration
	// wake asks the session for a probe without delay.
	wake chan struct{}

	mu       sync.Mutex
	progress progress
	// changed is closed when progress changes, and is nil while nobody waits.
	changed chan struct{}
}

// progress is what Run shows to other goroutines.
type progress struct {
	// stream is set from the session's first heartbeat to its end.
	stream *stream
	// obstacle says why there is no stream; it is nil until the first attempt fails.
	obstacle *obstacle
	asOf     time.Time
	// settled counts the stream's transactions, from its first, that are all visible.
	settled      uint64
	retainedWAL  int64
	transactions uint64
}

// New returns a feed that does nothing until Run.
func New(o Options) *Feed {
	o.MaxRetainedWAL = cmp.Or(o.MaxRetainedWAL, DefaultMaxRetainedWAL)
	return &Feed{Options: o, silence: 10 * time.Second, wake: make(chan struct{}, 1)}
}

// Run follows the database, reconnecting as needed, until ctx ends. By the time
// it returns, the slot and the connections are gone, unless the server is not answering.
func (f *Feed) Run(ctx context.Context) {
	defer func() { _ = f.stop(&obstacle{reason: "it was stopped"}) }()
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		s := &session{feed: f}
		err := s.run(ctx)
		if ctx.Err() == nil {
			f.report(explain(err))
		}
		s.close()
		if s.outlived(time.Second) {
			retry = firstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry/2 + rand.N(retry/2)):
		}
	}
}

// report logs an obstacle unless it is the one that was there already.
func (f *Feed) report(o *obstacle) {
	if before := f.stop(o); before == nil || before.reason != o.reason {
		attrs := []any{"reason", o.reason, "remedy", o.remedy}
		if o.cause != nil {
			attrs = append(attrs, "error", o.cause)
		}
		f.Log.Warn("the change feed is absent", attrs...)
	}
}

func (f *Feed) stop(o *obstacle) (before *obstacle) {
	f.update(func(p *progress) {
		before = p.obstacle
		*p = progress{obstacle: o, transactions: p.transactions}
	})
	return before
}

func (f *Feed) update(change func(*progress)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.progress)
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

func (f *Feed) now() progress {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.progress
}

// await returns the first progress that satisfies done or, with an error, the last one seen.
func (f *Feed) await(ctx context.Context, done func(progress) bool) (progress, error) {
	for {
		f.mu.Lock()
		p := f.progress
		if f.changed == nil {
			f.changed = make(chan struct{})
		}
		changed := f.changed
		f.mu.Unlock()
		if done(p) {
			return p, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return p, ctx.Err()
		}
	}
}

// Ready waits for the feed to stream, or to fail to, and then says why.
func (f *Feed) Ready(ctx context.Context) error {
	p, err := f.await(ctx, func(p progress) bool { return p.stream != nil || p.obstacle != nil })
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", startingReason, err)
	case p.obstacle != nil:
		return p.obstacle
	}
	return nil
}

// CatchUp reports whether everything committed before the call has been applied,
// waiting briefly for that. Concurrent callers share one probe of the server.
func (f *Feed) CatchUp(ctx context.Context) bool {
	called := time.Now()
	before := f.now()
	if before.stream == nil || called.Sub(before.asOf) > behindAfter {
		return false
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpBudget)
	defer cancel()
	p, err := f.await(ctx, func(p progress) bool { return p.stream != before.stream || p.asOf.After(called) })
	return err == nil && p.stream == before.stream
}

var errNotStreaming = errors.New("the change feed is not streaming")

// Settle waits until every transaction whose keys have gone to OnArrival is visible.
func (f *Feed) Settle(ctx context.Context) error {
	// The first OnCurrent of a stream comes just before the stream is shown here.
	before, err := f.await(ctx, func(p progress) bool { return p.stream != nil })
	if err != nil {
		return err
	}
	begun := before.stream.begun.Load()
	p, err := f.await(ctx, func(p progress) bool { return p.stream != before.stream || p.settled >= begun })
	if err == nil && p.stream != before.stream {
		return errNotStreaming
	}
	return err
}

const (
	startingReason = "its slot is being created, which waits for open write transactions to end"
	behindReason   = "it has not been shown to be current for over a second"
	behindRemedy   = "if this lasts, look for very large transactions or an overloaded server"
)

// Status describes the feed.
func (f *Feed) Status() Status {
	p := f.now()
	status := Status{RetainedWAL: p.retainedWAL, Transactions: p.transactions}
	switch {
	case p.obstacle != nil:
		status.State, status.Reason, status.Remedy = Absent, p.obstacle.reason, p.obstacle.remedy
	case p.stream == nil:
		status.State, status.Reason = Starting, startingReason
	default:
		status.State, status.Lag = Streaming, time.Since(p.asOf)
		if status.Lag > behindAfter {
			status.State, status.Reason, status.Remedy = Behind, behindReason, behindRemedy
		}
	}
	return status
}
