package feed

import (
	"context"
	"slices"
	"time"
)

const (
	heartbeatInterval = 100 * time.Millisecond
	// batchInterval is the least time between probes made for the sake of commits.
	batchInterval = 4 * time.Millisecond
	// stalledInterval is the most, reached while a commit stays invisible.
	stalledInterval = 20 * time.Millisecond
)

// follower applies a stream's transactions as they become visible, and keeps the heartbeat.
type follower struct {
	*session
	stream *stream
	beats  heartbeats

	// invisible holds, oldest first, the commits that no snapshot has shown finished.
	invisible []*transaction
	// position and received say how far the stream has been taken in, in WAL and in transactions.
	position, received uint64

	probed, acknowledged, costed, heard, asOf time.Time
	behind                                    bool
}

func (f *follower) run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		cancel(f.stream.read(ctx))
	}()
	err := f.follow(ctx)
	cancel(err)
	_ = f.stream.conn.SetDeadline(time.Now()) // It fails only if the reading has too.
	<-stopped
	return context.Cause(ctx)
}

func (f *follower) follow(ctx context.Context) error {
	f.heard, f.costed, f.asOf = f.since, f.since, f.since
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case e := <-f.stream.events:
			f.take(e)
		case <-f.feed.wake:
			err = f.probe(ctx)
		case <-timer.C:
			err = f.probe(ctx)
		}
		if err != nil {
			return err
		}
		for range len(f.stream.events) {
			f.take(<-f.stream.events)
		}
		f.advance()
		timer.Reset(time.Until(f.nextProbe()))
	}
}

func (f *follower) take(e event) {
	f.position = e.position
	if e.commit != nil {
		f.invisible, f.received = append(f.invisible, e.commit), e.commit.serial
	}
}

func (f *follower) nextProbe() time.Time {
	if len(f.invisible) == 0 {
		return f.probed.Add(heartbeatInterval)
	}
	waited := f.probed.Sub(f.invisible[len(f.invisible)-1].received)
	return f.probed.Add(min(max(waited/2, batchInterval), stalledInterval))
}

// probe takes a new snapshot, and does whatever upkeep is due.
func (f *follower) probe(ctx context.Context) error {
	p, err := f.monitor.probe(ctx)
	if err != nil {
		return err
	}
	f.beats.add(p)
	f.probed = p.sent
	if p.sent.Sub(f.acknowledged) < heartbeatInterval {
		return nil
	}
	f.acknowledged = p.sent
	// The probe has just shown that no commit up to this position waits for us.
	if err := f.stream.acknowledge(f.position); err != nil {
		return err
	}
	if f.stream.heard.Swap(false) {
		f.heard = p.sent
	} else if p.sent.Sub(f.heard) > f.feed.silence {
		return errSilent
	}
	if p.sent.Sub(f.costed) < costInterval {
		return nil
	}
	f.costed = p.sent
	return f.checkCost(ctx, 1)
}

// advance applies what is visible. To apply sooner would let a refill store the old row.
func (f *follower) advance() {
	latest, applied := f.beats.latest(), uint64(0)
	f.invisible = slices.DeleteFunc(f.invisible, func(t *transaction) bool {
		if !latest.finished(t.xid) {
			return false
		}
		t.apply(&f.feed.Options)
		f.beats.count(t.xid)
		t.recycle()
		applied++
		return true
	})
	settled := f.received
	if len(f.invisible) > 0 {
		settled = f.invisible[0].serial - 1
	}
	if asOf := f.beats.advance(f.position); asOf.After(f.asOf) {
		if f.asOf.Equal(f.since) {
			f.feed.Log.Info("the change feed is streaming", "slot", f.slotName)
		}
		f.asOf = asOf
		f.feed.OnCurrent(f.since, asOf)
	}
	f.feed.update(func(p *progress) {
		p.transactions += applied
		if f.asOf.After(f.since) {
			p.stream, p.obstacle, p.asOf, p.settled = f.stream, nil, f.asOf, settled
		}
	})
	f.logLag()
}

func (f *follower) logLag() {
	switch lag := time.Since(f.asOf); {
	case !f.behind && lag > behindAfter:
		f.behind = true
		f.feed.Log.Warn("the change feed is behind", "reason", behindReason, "remedy", behindRemedy)
	case f.behind && lag < behindAfter/2:
		f.behind = false
		f.feed.Log.Info("the change feed has caught up")
	}
}
