package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/alecthomas/kong"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/cli"
	"github.com/pgmemo/pgmemo/internal/config"
)

type commands struct {
	Serve   serveCommand   `cmd:"" help:"Run the cache in front of Postgres."`
	Demo    demoCommand    `cmd:"" help:"Try it on a throwaway Postgres with sample data."`
	Check   checkCommand   `cmd:"" help:"Validate the configuration and see what the upstream supports."`
	Explain explainCommand `cmd:"" help:"Say whether and how a statement is cached."`
	Top     topCommand     `cmd:"" help:"Watch the busiest queries of a running pgmemo."`
	Purge   purgeCommand   `cmd:"" help:"Drop entries from a running pgmemo."`
	Version versionCommand `cmd:"" help:"Print the version."`

	VersionFlag kong.VersionFlag `name:"version" hidden:""`
}

type configFlag struct {
	Config string `short:"c" env:"PGMEMO_CONFIG" placeholder:"FILE" help:"The TOML config file."`
}

// source takes the token from the environment only: other users can read a command line.
func (f configFlag) source(o config.Overrides) cli.Source {
	o.AdminToken = os.Getenv("PGMEMO_ADMIN_TOKEN")
	return cli.Source{Path: f.Config, Overrides: o}
}

type upstreamFlags struct {
	configFlag
	Upstream string `env:"PGMEMO_UPSTREAM" placeholder:"URL" help:"Postgres, and pgmemo's own login to it. Clients keep their logins."`
	TTL      string `env:"PGMEMO_TTL" placeholder:"DURATION" help:"An entry's longest life, and so how long a write around pgmemo may go unseen without the change feed. Unset: 10m with the feed, otherwise 1s."`
}

type serverFlags struct {
	upstreamFlags
	Listen    string `env:"PGMEMO_LISTEN" placeholder:"HOST:PORT" help:"Where clients connect. Default: ${listen}."`
	Admin     string `env:"PGMEMO_ADMIN" placeholder:"HOST:PORT" help:"Where the status page, metrics and API are served, or off. Off loopback, set PGMEMO_ADMIN_TOKEN. Default: ${admin}."`
	LogLevel  string `env:"PGMEMO_LOG_LEVEL" placeholder:"LEVEL" help:"debug, info, warn or error. Default: info."`
	LogFormat string `env:"PGMEMO_LOG_FORMAT" placeholder:"FORMAT" help:"json or text. Default: text on a terminal, otherwise json."`
}

func (f serverFlags) settings() cli.Source {
	return f.source(config.Overrides{Upstream: f.Upstream, TTL: f.TTL, Listen: f.Listen, Admin: f.Admin, LogLevel: f.LogLevel, LogFormat: f.LogFormat})
}

type clientFlags struct {
	configFlag
	Admin string `env:"PGMEMO_ADMIN" placeholder:"HOST:PORT" help:"The admin listener, as an address or a URL. Its token comes from PGMEMO_ADMIN_TOKEN or the config file. Default: ${admin}."`
}

func (f clientFlags) call(run func(context.Context, admin.Client) error) error {
	client, err := f.source(config.Overrides{Admin: f.Admin}).Client()
	if err != nil {
		return err
	}
	return interruptible(func(ctx context.Context) error { return run(ctx, client) })
}

type jsonFlag struct {
	JSON bool `help:"Print JSON."`
}

type serveCommand struct {
	serverFlags
	DrainDelay time.Duration `env:"PGMEMO_DRAIN_DELAY" placeholder:"DURATION" help:"How long after SIGTERM to keep accepting clients while /readyz fails, so that a load balancer can notice. Default: 0s."`
}

func (serveCommand) Help() string {
	return `SIGHUP reloads the config file; a bad file is refused and the old settings stay. SIGTERM or Ctrl-C lets open transactions finish, and a second one ends them.

Example:

    pgmemo serve --upstream postgres://pgmemo@db.internal/shop`
}

func (c serveCommand) Run() error {
	return cli.Serve{Source: c.settings(), Version: version, DrainDelay: c.DrainDelay}.Run(context.Background(), os.Stderr)
}

type demoCommand struct {
	Port      uint16 `default:"7432" help:"The loopback port for clients. If it is taken, a free one is used."`
	AdminPort uint16 `default:"7433" help:"The loopback port for the status page, likewise."`
	Exit      bool   `help:"Exit after the tour instead of serving."`
}

func (demoCommand) Help() string {
	return "It uses the Postgres programs in PGMEMO_PG_BIN, or installed ones, or else downloads them."
}

func (c demoCommand) Run() error {
	demo := cli.Demo{Port: c.Port, AdminPort: c.AdminPort, Exit: c.Exit, Version: version}
	return interruptible(func(ctx context.Context) error { return demo.Run(ctx, os.Stdout) })
}

type checkCommand struct {
	serverFlags
	jsonFlag
	Strict bool `help:"Treat warnings as failures."`
}

func (checkCommand) Help() string {
	return `It takes the settings of serve, leaves nothing behind, and gives a remedy for each problem.

Exit codes: 0 pgmemo can work here, perhaps with warnings; 1 a check failed; 2 the configuration is wrong.`
}

func (c checkCommand) Run() error {
	check := cli.Check{Source: c.settings(), Strict: c.Strict, JSON: c.JSON}
	return interruptible(func(ctx context.Context) error { return check.Run(ctx, os.Stdout) })
}

type explainCommand struct {
	SQL string `arg:"" name:"sql" help:"The statement, with values or parameters. It is analysed, never run. If it starts with a -- comment, put -- before it."`
	upstreamFlags
	Database   string `short:"d" placeholder:"NAME" help:"The client's database. Default: the upstream's."`
	User       string `short:"U" placeholder:"ROLE" help:"The client's role, for rules that name one. Default: the upstream's."`
	SearchPath string `placeholder:"SCHEMAS" help:"The client's search_path. Default: that of the upstream's login."`
	jsonFlag
}

func (explainCommand) Help() string {
	return `It reads the upstream's catalog and needs no running pgmemo.

Exit codes: 0 cached, 3 not cached, 1 failure, 2 a wrong command line or configuration.

Example:

    pgmemo explain -c pgmemo.toml 'SELECT name FROM products WHERE id = 42'`
}

func (c explainCommand) Run() error {
	explain := cli.Explain{
		Source: c.source(config.Overrides{Upstream: c.Upstream, TTL: c.TTL}),
		SQL:    c.SQL, Database: c.Database, User: c.User, SearchPath: c.SearchPath, JSON: c.JSON,
	}
	return interruptible(func(ctx context.Context) error { return explain.Run(ctx, os.Stdout) })
}

type topCommand struct {
	clientFlags
	Sort  string        `default:"calls" enum:"${sort_keys}" help:"One of ${sort_keys}."`
	Limit uint          `short:"n" default:"20" help:"How many queries to show."`
	Every time.Duration `default:"2s" help:"How often to redraw a terminal. With 0s, or into a pipe, it prints once."`
	jsonFlag
}

func (c topCommand) Run() error {
	return c.call(func(ctx context.Context, client admin.Client) error {
		return cli.Top{Client: client, Sort: c.Sort, Limit: int(c.Limit), Every: c.Every, JSON: c.JSON}.Run(ctx, os.Stdout)
	})
}

type purgeCommand struct {
	All         bool   `xor:"what" help:"Drop every entry."`
	Table       string `xor:"what" placeholder:"NAME" help:"Drop the entries that read this table."`
	Fingerprint string `xor:"what" placeholder:"HEX" help:"Drop the entries of this fingerprint, as top prints it."`
	Database    string `short:"d" placeholder:"NAME" help:"Only in this database."`
	clientFlags
	jsonFlag
}

func (purgeCommand) Help() string { return "In a fleet, the purge reaches every node." }

// Validate keeps an empty shell variable from purging everything.
func (c purgeCommand) Validate() error {
	if !c.All && c.Table == "" && c.Fingerprint == "" {
		return errors.New("give --all, --table or --fingerprint")
	}
	return nil
}

func (c purgeCommand) Run() error {
	return c.call(func(ctx context.Context, client admin.Client) error {
		return cli.Purge(ctx, os.Stdout, client, admin.PurgeRequest{Database: c.Database, Table: c.Table, Fingerprint: c.Fingerprint}, c.JSON)
	})
}

type versionCommand struct{ jsonFlag }

func (c versionCommand) Run() error {
	if c.JSON {
		return json.NewEncoder(os.Stdout).Encode(map[string]string{"version": version, "go": runtime.Version()})
	}
	_, err := fmt.Println(versionLine())
	return err
}
