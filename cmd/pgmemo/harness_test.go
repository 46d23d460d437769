package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

// asMain makes the test binary run as pgmemo.
const asMain = "RUN_AS_PGMEMO"

func TestMain(m *testing.M) {
	if os.Getenv(asMain) != "" {
		main()
	}
	pgtest.Main(m)
}

// process is a run of pgmemo, with its two outputs merged.
type process struct {
	t    *testing.T
	cmd  *exec.Cmd
	done chan struct{}
	mu   sync.Mutex
	text bytes.Buffer
}

// launch takes variables, then arguments, as a shell does.
func launch(t *testing.T, words ...string) *process {
	t.Helper()
	split := slices.IndexFunc(words, func(w string) bool { return !strings.HasPrefix(w, "PGMEMO_") })
	p := &process{t: t, cmd: exec.Command(os.Args[0], words[split:]...), done: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PGMEMO_") && !strings.HasPrefix(v, "PGMEMO_PG_")
	})
	p.cmd.Env = slices.Concat(inherited, words[:split], []string{asMain + "=1", "GORACE=atexit_sleep_ms=0"})
	p.cmd.Stdout, p.cmd.Stderr = p, p
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.done
		if strings.Contains(p.output(), "DATA RACE") || t.Failed() {
			t.Errorf("%v wrote:\n%s", words, p.output())
		}
	})
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.Write(b)
}

func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.String()
}

// await returns the nth line, from 1, that contains text.
func (p *process) await(text string, nth int) (line string) {
	p.t.Helper()
	eventually(p.t, "a line with "+text, func() bool {
		lines := slices.DeleteFunc(strings.Split(p.output(), "\n"), func(l string) bool { return !strings.Contains(l, text) })
		if len(lines) >= nth {
			line = lines[nth-1]
		}
		return line != ""
	})
	return line
}

func (p *process) signal(s os.Signal) { must(p.t, p.cmd.Process.Signal(s)) }

// expect waits for the process to exit with code, having written all the texts.
func (p *process) expect(code int, texts ...string) string {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(time.Minute):
		p.t.Fatal("pgmemo did not exit")
	}
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("exit code %d, want %d", got, code)
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(p.output()), " "), text) {
			p.t.Fatalf("no %q in the output", text)
		}
	}
	return p.output()
}

// server is a running pgmemo serve.
type server struct {
	*process
	addr, admin string
}

func serve(t *testing.T, words ...string) *server {
	t.Helper()
	s := &server{process: launch(t, append([]string{"PGMEMO_LISTEN=127.0.0.1:0", "PGMEMO_ADMIN=127.0.0.1:0"}, words...)...)}
	s.addr = decode[struct{ Address string }](t, s.await(`"msg":"listening"`, 1)).Address
	s.admin = decode[struct{ Address string }](t, s.await(`"msg":"admin listening"`, 1)).Address
	return s
}

func (s *server) connect(d database) *pgx.Conn {
	s.t.Helper()
	return pgtest.Connect(s.t, "postgres://"+localpg.Superuser+"@"+s.addr+"/"+d.name+"?sslmode=disable&default_query_exec_mode=simple_protocol")
}

func (s *server) get(path string) (int, string) {
	s.t.Helper()
	response, err := http.Get("http://" + s.admin + path)
	must(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(s.t, err)
	return response.StatusCode, string(body)
}

// outcome runs a statement and returns how it was counted.
func (s *server) outcome(conn *pgx.Conn, sql string) string {
	s.t.Helper()
	before := api[admin.Stats](s, "stats").Outcomes
	pgtest.Exec(s.t, conn, sql)
	for outcome, n := range api[admin.Stats](s, "stats").Outcomes {
		if n > before[outcome] {
			return outcome
		}
	}
	return "uncounted"
}

func (s *server) expectOutcomes(conn *pgx.Conn, sql string, outcomes ...string) {
	s.t.Helper()
	for i, want := range outcomes {
		if got := s.outcome(conn, sql); got != want {
			s.t.Fatalf("%s, run %d: %s, want %s", sql, i+1, got, want)
		}
	}
}

func api[T any](s *server, path string) T {
	s.t.Helper()
	_, body := s.get("/api/" + path)
	return decode[T](s.t, body)
}

type database struct {
	name, url string
	conn      *pgx.Conn
}

func newDatabase(t *testing.T, postgres *localpg.Server) database {
	t.Helper()
	d := database{name: pgtest.NewDatabase(t, postgres)}
	d.url = postgres.URL(localpg.Superuser, d.name)
	d.conn = pgtest.Connect(t, d.url)
	pgtest.Exec(t, d.conn, `CREATE TABLE products (id int PRIMARY KEY, name text); CREATE TABLE orders (id int PRIMARY KEY);
		CREATE VIEW listing AS SELECT name FROM products;
		INSERT INTO products SELECT n, 'product ' || n FROM generate_series(1, 10) n; INSERT INTO orders VALUES (1)`)
	return d
}

func newFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "pgmemo.toml")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
