// Package filter knows which keys a column certainly does not hold.
//
// A Bloom filter is filled by a scan and kept up by Add. No key falls between the two:
//
//  1. the new filter starts to take in Add;
//  2. Settle waits until the keys of every earlier Add are visible;
//  3. the scan takes its snapshot.
//
// Doubt at any point after 1 throws the new filter away.
package filter

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/slot"
)

const (
	// A rest of restFactor times the last build's length keeps scans to a small share of the server's time.
	restFactor = 4
	minRest    = 100 * time.Millisecond
	maxRetry   = time.Minute
)

// Options configure a Filter.
type Options struct {
	// Conn is connected only for the length of a build.
	Conn                  *pgconn.Config
	Log                   *slog.Logger
	Schema, Table, Column string
	Class                 slot.Class
	// Settle returns once every write that led to an earlier Add or Doubt is
	// visible or rolled back. It runs before each scan and may take long.
	Settle func(context.Context) error
}

// The values of Status.State.
const (
	Waiting  = "waiting"
	Building = "building"
	Ready    = "ready"
	Refused  = "refused"
)

// Status is what a filter is doing. In any state but Ready it stands aside, and Reason says why.
type Status struct {
	State, Reason string
	// Keys is an estimate of the distinct keys taken in.
	Keys, Bytes uint64
	BuildTime   time.Duration
}

// Filter covers one column.
type Filter struct {
	Options
	// live is nil while the filter stands aside. It changes under mu.
	live atomic.Pointer[bloom]
	// wake tells Run that a build may be needed.
	wake chan struct{}

	mu sync.Mutex
	// next is the filter being built, and abandon ends that build.
	next    *bloom
	abandon context.CancelFunc
	// since names the unbroken run of Add calls. It is zero before the first.
	since     time.Time
	refusal   string
	buildTime time.Duration
}

// New returns a filter that stands aside until Run has built it, which begins at the first Vouch.
func New(o Options) *Filter {
	o.Log = o.Log.With("table", o.Schema+"."+o.Table, "column", o.Column)
	return &Filter{Options: o, wake: make(chan struct{}, 1)}
}

// Absent reports whether no row has the key, as far as Add has been told.
func (f *Filter) Absent(v slot.Value) bool {
	live := f.live.Load()
	return live != nil && live.lacks(v)
}

// Add takes in keys that may be new. Unknown keys are a Doubt.
func (f *Filter) Add(known slot.Known) {
	if !known.OK {
		f.Doubt()
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	live := f.live.Load()
	for _, v := range known.Values {
		if f.next != nil {
			f.next.add(v)
		}
		if live != nil {
			live.add(v)
		}
	}
	if live == nil || live.fill() < crowdedFill {
		return
	}
	if live.fill() > maxFill {
		f.live.Store(nil)
	}
	f.nudge()
}

// Vouch says that Add has heard of every new key since that time. A time
// other than the last one means that there was a gap.
func (f *Filter) Vouch(since time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !since.Equal(f.since) {
		f.since = since
		f.discard()
	}
}

// Doubt says that keys may have been added unheard. The filter stands aside until it is rebuilt.
func (f *Filter) Doubt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.discard()
}

func (f *Filter) discard() {
	f.live.Store(nil)
	if f.next != nil {
		f.next = nil
		f.abandon()
	}
	f.nudge()
}

func (f *Filter) nudge() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// Run builds the filter whenever that is needed, until ctx ends.
func (f *Filter) Run(ctx context.Context) {
	defer f.Doubt()
	retry := minRest
	for ctx.Err() == nil {
		if !f.needsBuild() {
			select {
			case <-ctx.Done():
			case <-f.wake:
			}
			continue
		}
		started := time.Now()
		err := f.build(ctx)
		rest := max(minRest, restFactor*time.Since(started))
		if err == nil {
			retry = minRest
		} else if ctx.Err() == nil {
			f.refuse(err)
			retry = min(2*retry, maxRetry)
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(rest, retry)):
		}
	}
}

func (f *Filter) needsBuild() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	live := f.live.Load()
	return !f.since.IsZero() && (live == nil || live.fill() >= crowdedFill)
}

// build returns no error if it is abandoned, or gives way to another statement.
func (f *Filter) build(ctx context.Context) error {
	source, err := openSource(ctx, &f.Options)
	if err != nil {
		return err
	}
	defer source.close()
	ctx, stop := context.WithCancelCause(ctx)
	var looking sync.WaitGroup
	looking.Go(func() { stop(source.lookOut(ctx)) })
	err = f.fill(ctx, source)
	stop(err)
	looking.Wait()
	switch cause := context.Cause(ctx); {
	case err == nil:
		return nil
	case errors.Is(cause, errInTheWay):
		f.Log.Info("the key filter will be built later", "reason", cause)
		return nil
	default:
		return cause
	}
}

func (f *Filter) fill(ctx context.Context, source *source) error {
	started := time.Now()
	rows, err := source.count(ctx)
	if err != nil {
		return err
	}
	f.Log.Info("building a key filter", "rows", rows)

	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	next := newBloom(rows)
	f.mu.Lock()
	f.next, f.abandon, f.refusal = next, abandon, ""
	f.mu.Unlock()

	if err = f.Settle(ctx); err == nil {
		err = source.scan(ctx, next, rows)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.next != next {
		return nil
	}
	f.next = nil
	if err == nil && next.fill() <= maxFill {
		f.live.Store(next)
		f.buildTime = time.Since(started)
		f.Log.Info("the key filter is ready", "keys", next.keys.Load(), "bytes", next.bytes(), "took", f.buildTime)
	}
	return err
}

// refuse logs why a build failed, unless the one before failed in the same way.
func (f *Filter) refuse(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if reason := err.Error(); reason != f.refusal {
		f.refusal = reason
		f.Log.Warn("the key filter could not be built", "error", reason,
			"remedy", "pgmemo's role needs SELECT on the column, and BYPASSRLS if the table has row security")
	}
}

// Status describes the filter.
func (f *Filter) Status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch live := f.live.Load(); {
	case live != nil:
		return Status{State: Ready, Keys: live.keys.Load(), Bytes: live.bytes(), BuildTime: f.buildTime}
	case f.refusal != "":
		return Status{State: Refused, Reason: f.refusal}
	case f.since.IsZero():
		return Status{State: Waiting, Reason: "it needs the change feed"}
	case f.next != nil:
		return Status{State: Building, Reason: "the table is being scanned", Keys: f.next.keys.Load(), Bytes: f.next.bytes()}
	}
	return Status{State: Building, Reason: "a scan of the table is due"}
}
