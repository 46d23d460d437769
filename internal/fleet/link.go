package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

const (
	// everyone is the address of the channel that all nodes hear.
	everyone nodeID = 0

	outboxSize = 1 << 14
	maxBatch   = 256
)

var (
	errUnlinked = errors.New("not connected yet")
	errNoEcho   = errors.New("this node's own messages do not come back in time")
)

type envelope struct {
	to   nodeID
	data []byte
}

// link carries messages over Redis as well as it can, and reconnects for ever.
type link struct {
	option   rueidis.ClientOption
	prefix   string
	self     nodeID
	timing   timing
	receive  func([]byte)
	onHealth func()
	outbox   chan envelope

	// store is a connection apart, so that large results do not hold up acknowledgements.
	store atomic.Pointer[rueidis.Client]
	err   atomic.Pointer[error]
	trip  atomic.Int64
}

func newLink(address string, id Identity, t timing, receive func([]byte), onHealth func()) (*link, error) {
	option, err := parseRedisURL(address)
	if err != nil {
		return nil, fmt.Errorf("the fleet's Redis URL: %w", err)
	}
	l := &link{
		option: option, prefix: fmt.Sprintf("pgmemo:%08x:", id.fleet), self: id.node, timing: t,
		receive: receive, onHealth: onHealth, outbox: make(chan envelope, outboxSize),
	}
	l.err.Store(&errUnlinked)
	return l, nil
}

// health is nil while messages get through.
func (l *link) health() error { return *l.err.Load() }

func (l *link) setHealth(err error) {
	if was := l.err.Swap(&err); (*was == nil) != (err == nil) {
		l.onHealth()
	}
}

// send never blocks: what does not fit is lost.
func (l *link) send(to nodeID, data []byte) {
	if l.health() != nil {
		return
	}
	select {
	case l.outbox <- envelope{to, data}:
	default:
	}
}

func (l *link) channel(node nodeID) string { return l.prefix + node.String() }

func (l *link) run(ctx context.Context) {
	for ctx.Err() == nil {
		l.setHealth(l.connect(ctx))
		sleep(ctx, l.timing.tick())
	}
}

// connect is one spell of being connected. It returns why that ended.
func (l *link) connect(ctx context.Context) error {
	client, err := rueidis.NewClient(l.option)
	if err != nil {
		return err
	}
	defer client.Close()
	store, err := rueidis.NewClient(l.option)
	if err != nil {
		return err
	}
	defer store.Close()
	l.store.Store(&store)
	defer l.store.Store(nil)

	listener, _ := client.Dedicate()
	defer listener.Close()
	echo := make(chan struct{}, 1)
	broken := listener.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: func(m rueidis.PubSubMessage) {
		if m.Message != "" {
			l.receive([]byte(m.Message))
			return
		}
		select {
		case echo <- struct{}{}:
		default:
		}
	}})
	subscribeCtx, cancel := context.WithTimeout(ctx, l.option.Dialer.Timeout)
	defer cancel()
	subscribe := listener.B().Subscribe().Channel(l.channel(everyone), l.channel(l.self)).Build()
	if err := listener.Do(subscribeCtx, subscribe).Error(); err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(ctx)
	var publishing sync.WaitGroup
	defer publishing.Wait()
	publishing.Go(func() { stop(l.publish(ctx, client)) })
	stop(l.listen(ctx, echo, broken))
	l.setHealth(context.Cause(ctx))
	return context.Cause(ctx)
}

// listen watches for the empty messages that the node sends itself.
func (l *link) listen(ctx context.Context, echo <-chan struct{}, broken <-chan error) error {
	for {
		select {
		case <-echo:
			l.setHealth(nil)
		case err := <-broken:
			return cmp.Or(err, rueidis.ErrClosing)
		case <-time.After(l.timing.term()):
			return errNoEcho
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// publish sends the outbox, and a last time when ctx ends.
func (l *link) publish(ctx context.Context, client rueidis.Client) error {
	ticker := time.NewTicker(l.timing.tick())
	defer ticker.Stop()
	next := envelope{to: l.self}
	for {
		last := ctx.Err() != nil
		if err := l.flush(client, next); err != nil || last {
			return err
		}
		next = envelope{to: l.self}
		select {
		case next = <-l.outbox:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (l *link) flush(client rueidis.Client, first envelope) error {
	command := func(e envelope) rueidis.Completed {
		return client.B().Publish().Channel(l.channel(e.to)).Message(rueidis.BinaryString(e.data)).Build()
	}
	batch := rueidis.Commands{command(first)}
	for len(batch) < maxBatch && len(l.outbox) > 0 {
		batch = append(batch, command(<-l.outbox))
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.timing.term())
	defer cancel()
	started := time.Now()
	for _, result := range client.DoMulti(ctx, batch...) {
		if err := result.Error(); err != nil {
			return err
		}
	}
	l.trip.Store((7*l.trip.Load() + int64(time.Since(started))) / 8)
	return nil
}
