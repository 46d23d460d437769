package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/demo"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/shop"
)

// Demo puts pgmemo in front of a throwaway Postgres.
type Demo struct {
	// Port and AdminPort are given up for free ones if they are taken.
	Port, AdminPort uint16
	// Exit ends the demo after its tour.
	Exit    bool
	Version string
}

// Run shows the tour, then serves until ctx ends.
func (d Demo) Run(ctx context.Context, out io.Writer) error {
	err := d.run(ctx, out)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (d Demo) run(ctx context.Context, out io.Writer) (err error) {
	fmt.Fprintln(out, "Starting a throwaway Postgres and loading a sample shop...")
	postgres, err := localpg.Start(ctx, localpg.Options{})
	if err != nil {
		return fmt.Errorf("starting Postgres: %w", err)
	}
	defer func() { err = errors.Join(err, postgres.Stop()) }()
	upstream := postgres.URL(localpg.Superuser, localpg.Superuser)
	if err := loadShop(ctx, upstream); err != nil {
		return fmt.Errorf("loading the shop: %w", err)
	}

	s, err := Source{Overrides: config.Overrides{Upstream: upstream, Listen: loopback(d.Port), Admin: loopback(d.AdminPort)}}.load()
	if err != nil {
		return err
	}
	n, err := startNode(ctx, s, d.Version, newLogger(os.Stderr, config.LogText, slog.LevelWarn))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.stop(ctx, 0)) }()

	url := fmt.Sprintf("postgres://%s@%s/%[1]s", localpg.Superuser, n.Addr())
	if err := (demo.Tour{URL: url, Stats: n.stats, Health: n.Health, Out: out}).Run(ctx); err != nil || d.Exit {
		return err
	}
	fmt.Fprintf(out, `
Try it yourself:
  psql %s
    \timing on
    SET pgmemo.debug = on;
    %s;

Status page:      http://%s/
Postgres itself:  psql postgres://%s@%s/%[4]s

Serving until Ctrl-C, which also deletes the database.
`, url, demo.Report, n.admin.Addr(), localpg.Superuser, postgres.Addr())
	<-ctx.Done()
	return nil
}

func loadShop(ctx context.Context, url string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return shop.Load(ctx, conn, 1)
}

// loopback returns an address with the port if that is free, and otherwise with any port.
func loopback(port uint16) string {
	addr := fmt.Sprint("127.0.0.1:", port)
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "127.0.0.1:0"
	}
	listener.Close()
	return addr
}
