package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/child"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localredis"
)

const (
	kindPostgres  = "postgres"
	kindPgbouncer = "pgbouncer"
	kindPgpool    = "pgpool"
	kindCeiling   = "ceiling"
	kindPgmemo    = "pgmemo"
)

// target is a kind of server and how to set it up.
type target struct {
	kind, label string
	// pooled selects transaction pooling.
	pooled bool
	// config holds further lines for pgmemo's file.
	config string
	// nodes is the size of a pgmemo fleet, of which the first node takes the load. With 0 there is no Redis.
	nodes int
}

var (
	postgres  = target{kind: kindPostgres, label: "Postgres"}
	pgbouncer = target{kind: kindPgbouncer, label: "PgBouncer"}
	pgpool    = target{kind: kindPgpool, label: "Pgpool-II"}
	ceiling   = target{kind: kindCeiling, label: "Ceiling"}
	pgmemo    = target{kind: kindPgmemo, label: "pgmemo"}
)

func (t target) String() string { return t.label }

func (t target) with(label, config string) target {
	t.label, t.config = t.label+" ("+label+")", config
	return t
}

func (t target) pooling() target {
	t.pooled = true
	return t.with("transaction pool", "")
}

// server is a running target.
type server struct {
	target
	cluster   *cluster
	port      int
	processes []*child.Process
	// admins holds the admin address of each pgmemo node.
	admins []string
	redis  *localredis.Server
	// held are idle connections that keep pgmemo from letting go of the database between turns.
	held []*pgconn.PgConn
}

// start returns a server that needs stopping even if there is an error.
func (l *lab) start(ctx context.Context, t target) (s *server, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	s = &server{target: t, cluster: l.clusterOf(t)}
	if t.kind == kindPostgres {
		s.port = s.cluster.Port
		return s, nil
	}
	if t.nodes > 0 {
		if s.redis, err = localredis.Start(ctx, localredis.Options{Wrapper: l.onServerCore()}); err != nil {
			return s, err
		}
	}
	for range max(1, t.nodes) {
		if err := s.launch(ctx, l); err != nil {
			return s, err
		}
	}
	if err := s.awaitCaching(ctx); err != nil {
		return s, fmt.Errorf("%w%s", err, s.lastWords())
	}
	return s, nil
}

// placement fills the templates in assets.
type placement struct {
	Dir                   string
	Port, Admin, Upstream int
	Pooled                bool
	Redis, Config         string
}

func (s *server) launch(ctx context.Context, l *lab) (err error) {
	p := placement{Dir: l.dir, Upstream: s.cluster.Port, Pooled: s.pooled, Config: s.config}
	if s.redis != nil {
		p.Redis = s.redis.URL()
	}
	if p.Port, err = child.FreePort(); err != nil {
		return err
	}
	if p.Admin, err = child.FreePort(); err != nil {
		return err
	}
	argv, err := s.command(l, p)
	if err != nil {
		return err
	}
	process, err := child.Start(l.dir, l.path(fmt.Sprint(s.kind, "-", p.Port, ".log")), syscall.SIGTERM, slices.Concat(l.onServerCore(), argv))
	if err != nil {
		return err
	}
	if s.processes = append(s.processes, process); s.port == 0 {
		s.port = p.Port
	}
	err = process.Await(ctx, func() bool {
		conn, err := net.Dial("tcp", loopback(p.Port))
		return err == nil && conn.Close() == nil
	})
	if err != nil || s.kind != kindPgmemo {
		return err
	}
	s.admins = append(s.admins, loopback(p.Admin))
	conn, err := pgconn.Connect(ctx, url(p.Port))
	if err != nil {
		return err
	}
	s.held = append(s.held, conn)
	return conn.Exec(ctx, "SELECT 1").Close()
}

func (s *server) command(l *lab, p placement) ([]string, error) {
	switch s.kind {
	case kindPgbouncer:
		file, err := p.write("pgbouncer.ini")
		return []string{daemon("pgbouncer"), file}, errors.Join(err, child.WriteFile(l.path("users.txt"), []byte(`"postgres" ""`+"\n")))
	case kindPgpool:
		file, err := p.write("pgpool.conf")
		return []string{daemon("pgpool"), "--dont-detach", "--discard-status", "--config-file", file, "--pcp-file", os.DevNull}, err
	case kindCeiling:
		return []string{l.path("ceiling"), "--ceiling-port", strconv.Itoa(p.Port)}, nil
	}
	file, err := p.write("pgmemo.toml")
	return []string{l.path("pgmemo"), "serve", "--upstream", url(p.Upstream), "--listen", loopback(p.Port), "--admin", loopback(p.Admin), "--config", file}, err
}

func (p placement) write(asset string) (path string, err error) {
	var text bytes.Buffer
	if err := template.Must(template.ParseFS(assets, "assets/"+asset)).Execute(&text, p); err != nil {
		return "", err
	}
	path = filepath.Join(p.Dir, fmt.Sprint(p.Port, "-", asset))
	return path, child.WriteFile(path, text.Bytes())
}

// stop may be called on nil.
func (s *server) stop() {
	if s == nil {
		return
	}
	for _, conn := range s.held {
		conn.Conn().Close()
	}
	for _, process := range s.processes {
		if !process.End(syscall.SIGTERM, 5*time.Second) {
			process.End(syscall.SIGKILL, time.Minute)
		}
	}
	if s.redis != nil {
		_ = s.redis.Stop() // At worst it leaves an empty directory.
	}
}

// lastWords is the end of the server's log, to append to an error.
func (s *server) lastWords() string {
	if s.processes == nil {
		return ""
	}
	return "\nthe end of " + s.label + "'s log:\n" + tail(s.processes[0].Output())
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func url(port int) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", localpg.Superuser, loopback(port), database)
}
