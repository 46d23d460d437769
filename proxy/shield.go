package proxy

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/pgmemo/pgmemo/internal/config"
)

const (
	dialTimeout = 5 * time.Second
	// queuePatience is how long a miss queues before it goes upstream anyway, unless it is to fail instead.
	queuePatience = time.Second
	// pooledLogins is how many logins may be in progress when connections are pooled.
	pooledLogins = 32
	// slowLogin is the time after which a login no longer counts among them.
	slowLogin = 5 * time.Second
)

// shield bounds what all sessions together may ask of Postgres and of memory.
type shield struct {
	config.Protect
	breaker *gobreaker.CircuitBreaker[struct{}]
	// places has an element for each miss that may yet start.
	places chan struct{}
	logins chan struct{}

	queued, waiters, fillBytes atomic.Int64
	maxFillBytes               int64
}

func newShield(cfg *config.Config, log *slog.Logger) *shield {
	sh := &shield{
		Protect:      cfg.Protect,
		places:       make(chan struct{}, cfg.Protect.MaxMisses),
		logins:       make(chan struct{}, pooledLogins),
		maxFillBytes: cfg.Limits.FillBytes,
	}
	for range cap(sh.places) {
		sh.places <- struct{}{}
	}
	sh.breaker = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     cfg.Protect.BreakerCooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= cfg.Protect.BreakerFailures },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				log.Error("Postgres cannot be reached; new connections fail at once until it can")
			} else if to == gobreaker.StateClosed {
				log.Info("Postgres can be reached again")
			}
		},
	})
	return sh
}

// dial runs an attempt to connect, unless the last ones have all failed.
func (sh *shield) dial(attempt func() error) error {
	_, err := sh.breaker.Execute(func() (struct{}, error) { return struct{}{}, attempt() })
	return err
}

// book counts bytes against limits.fill_bytes, or with a negative number gives them back.
func (sh *shield) book(bytes int64) bool {
	if sh.fillBytes.Add(bytes) > sh.maxFillBytes && bytes > 0 {
		sh.fillBytes.Add(-bytes)
		return false
	}
	return true
}

// enterBulkhead waits for a place among the concurrent misses. On an error the fill is abandoned.
func (s *session) enterBulkhead(f *fill) error {
	sh := s.server.shield
	select {
	case <-sh.places:
		f.inBulkhead = true
		return nil
	default:
	}
	result, patience := timedOut, sh.QueueTimeout
	if patience == 0 {
		patience = queuePatience
	}
	if sh.queued.Add(1) <= int64(sh.Queue) {
		result = s.waitOn(sh.places, patience)
	}
	sh.queued.Add(-1)
	if f.inBulkhead = result == arrived; f.inBulkhead || result == timedOut && sh.QueueTimeout == 0 {
		return nil
	}
	f.abandon(result == interrupted)
	if result == interrupted {
		return s.refuse(cancelledByUser)
	}
	return s.refuse(errorMessage(codeTooManyConnections, "too many reads are waiting for Postgres (pgmemo's [protect] settings); try again"))
}

// awaitLoginTurn keeps a crowd of logins from using up Postgres's connections. It also returns when ctx ends.
func (sh *shield) awaitLoginTurn(ctx context.Context) (leave func()) {
	select {
	case sh.logins <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	release := sync.OnceFunc(func() { <-sh.logins })
	// A client that stalls at the password prompt must not keep the others out.
	timer := time.AfterFunc(slowLogin, release)
	return func() { timer.Stop(); release() }
}
