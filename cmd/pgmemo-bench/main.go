// Command pgmemo-bench measures pgmemo beside Postgres, PgBouncer, Pgpool-II and a server that does no work.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/pgmemo/pgmemo/internal/bench"
)

func main() {
	var flags struct {
		bench.Options
		CeilingPort int `hidden:"" help:"Be the server that does no work. The benchmark starts itself this way."`
	}
	cli := kong.Parse(&flags, kong.Name("pgmemo-bench"),
		kong.Description("Measure pgmemo and its peers on throwaway servers. Markdown tables go to standard output, progress to standard error."))
	if flags.CeilingPort != 0 {
		cli.FatalIfErrorf(bench.ServeCeiling(flags.CeilingPort))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := bench.Run(ctx, flags.Options, os.Stdout, os.Stderr)
	stop()
	cli.FatalIfErrorf(err)
}
