package login

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// choiceLife is how long a server is taken to go on meeting target_session_attrs.
const choiceLife = time.Second

// target finds the server that meets target_session_attrs. That shows only
// after a login, and a client's login cannot be repeated on the next host, so
// pgmemo's own login goes ahead.
type target struct {
	choosing lock
	chosen   atomic.Pointer[choice]
}

type choice struct {
	route   route
	host    host
	standby string // the server's in_hot_standby
	made    time.Time
}

func newTarget() *target { return &target{choosing: newLock()} }

func (t *target) open(ctx context.Context, own *pgconn.Config, startup []byte) (*backend, error) {
	for asked := time.Now(); ; {
		c, err := t.choose(ctx, own)
		if err != nil {
			return nil, err
		}
		b, err := c.route.open(ctx, own.ConnectTimeout, c.host.modes, startup)
		if err == nil {
			b.check = func(status map[string]string) error { return t.confirm(c, status) }
			return b, nil
		}
		if code := sqlstate(err); code != "" && code != codeCannotConnectNow {
			return nil, err
		}
		t.chosen.CompareAndSwap(c, nil)
		if !c.made.Before(asked) {
			return nil, err
		}
	}
}

// confirm catches a server that changed its part after it was chosen.
func (t *target) confirm(c *choice, status map[string]string) error {
	if status["in_hot_standby"] == c.standby {
		return nil
	}
	t.chosen.CompareAndSwap(c, nil)
	return refusal(codeCannotConnectNow, "the upstream is failing over; try again")
}

func (t *target) choose(ctx context.Context, own *pgconn.Config) (*choice, error) {
	if err := t.choosing.acquire(ctx); err != nil {
		return nil, err
	}
	defer t.choosing.release()
	if c := t.chosen.Load(); c != nil && time.Since(c.made) < choiceLife {
		return c, nil
	}
	conn, err := pgconn.ConnectConfig(ctx, own)
	if err != nil {
		return nil, ownFailure(err)
	}
	defer conn.Close(ctx)
	info := conn.ConnectionInfo()
	c := &choice{
		route:   route{own: own, network: info.Network, address: info.Address},
		standby: conn.ParameterStatus("in_hot_standby"),
		made:    time.Now(),
	}
	for _, h := range hostsOf(own) {
		if h.name == info.Host && h.port == info.Port {
			c.host = h
		}
	}
	t.chosen.Store(c)
	return c, nil
}

// ownFailure does not wrap err, since a refusal of pgmemo's own login is not the client's.
func ownFailure(err error) error {
	return fmt.Errorf("pgmemo's own login: %s", err.Error())
}

// lock is a mutex whose waiters can leave.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lock) release() { <-l }
