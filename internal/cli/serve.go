package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Serve runs pgmemo until it is told to stop.
type Serve struct {
	Source  Source
	Version string
	// DrainDelay is how long /readyz fails before the drain, while new clients are still accepted.
	DrainDelay time.Duration
}

// Run reloads on SIGHUP and drains on SIGTERM or SIGINT. A second one of those cuts the drain short.
func (s Serve) Run(ctx context.Context, logTo *os.File) error {
	reload, stop := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)
	signal.Notify(stop, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(stop)
	// The first signal ends serving, and the second patience.
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	serving, leave := context.WithCancel(patience)
	defer leave()
	go func() {
		for _, cancel := range []func(){leave, giveUp} {
			select {
			case <-stop:
				cancel()
			case <-patience.Done():
			}
		}
	}()

	cfg, err := s.Source.load()
	if err != nil {
		return err
	}
	var level slog.LevelVar
	level.Set(cfg.Log.Level)
	log := newLogger(logTo, cfg.Log.Format, &level)
	n, err := startNode(serving, cfg, s.Version, log)
	if err != nil {
		return err
	}
	for serving.Err() == nil {
		select {
		case <-serving.Done():
		case <-reload:
			if err := s.reload(n); err != nil {
				log.Error("reload refused; the old configuration stays", "error", err)
			}
			level.Set(n.settings.Load().Log.Level)
		}
	}
	return n.stop(patience, s.DrainDelay)
}

func (s Serve) reload(n *node) error {
	cfg, err := s.Source.load()
	if err != nil {
		return err
	}
	return n.reload(cfg)
}
