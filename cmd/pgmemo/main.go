// Command pgmemo is a read-through cache that speaks the Postgres wire protocol.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/cli"
	"github.com/pgmemo/pgmemo/internal/config"
)

// version is set by the linker in release builds.
var version string

const description = `A read-through cache that speaks the Postgres wire protocol.

A flag beats a PGMEMO_* variable, which beats the config file.

Exit codes: 0 success, 1 failure, 2 a wrong command line or configuration.`

func main() {
	if info, ok := debug.ReadBuildInfo(); ok {
		version = cmp.Or(version, info.Main.Version)
	}
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	defaults := config.Default()
	parser := kong.Must(&commands{}, kong.Name("pgmemo"), kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}),
		kong.Vars{
			"version": versionLine(), "listen": defaults.Listen, "admin": defaults.Admin.Listen,
			"sort_keys": strings.Join(admin.SortKeys(), ", "),
		})
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "pgmemo: %v (see --help)\n", err)
		return cli.ExitUsage
	}
	if err = command.Run(); err == nil {
		return 0
	}
	exit, ok := errors.AsType[cli.Exit](err)
	if !ok {
		exit = cli.Exit{Code: cli.ExitFailed, Err: err}
	}
	if exit.Err != nil {
		fmt.Fprintln(os.Stderr, "pgmemo:", err)
	}
	return exit.Code
}

func versionLine() string {
	return fmt.Sprintf("pgmemo %s (%s, %s/%s)", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// interruptible runs a command with a context that ends on a signal to stop.
func interruptible(run func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return run(ctx)
}
