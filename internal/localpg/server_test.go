package localpg_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

const orphanVariable = "LOCALPG_TEST_ORPHAN"

func TestMain(m *testing.M) {
	if os.Getenv(orphanVariable) != "" {
		server, err := localpg.Start(context.Background(), localpg.Options{})
		if err != nil {
			panic(err)
		}
		fmt.Println(server.Addr(), server.Dir)
		time.Sleep(time.Minute)
		return
	}
	pgtest.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, server *localpg.Server) *pgx.Conn {
	t.Helper()
	return pgtest.Connect(t, server.URL("postgres", "postgres"))
}

func value(t *testing.T, conn *pgx.Conn, sql string) (v string) {
	t.Helper()
	must(t, conn.QueryRow(t.Context(), sql).Scan(&v))
	return v
}

func expect(t *testing.T, conn *pgx.Conn, sql, want string) {
	t.Helper()
	if got := value(t, conn, sql); got != want {
		t.Errorf("%s = %q, want %q", sql, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

func TestDefaults(t *testing.T) {
	server := pgtest.Shared(t)
	name := pgtest.NewDatabase(t, server)
	conn := pgtest.Connect(t, fmt.Sprintf("host=%s port=%d user=postgres dbname=%s", server.Dir, server.Port, name))
	expect(t, conn, "SHOW listen_addresses", "127.0.0.1")
	expect(t, conn, "SHOW server_encoding", "UTF8")
	expect(t, conn, "SHOW wal_level", "logical")
	pgtest.Exec(t, conn, "CREATE EXTENSION pg_stat_statements")
	expect(t, conn, "SELECT (count(*) > 0)::text FROM pg_stat_statements", "true")
}

func TestOptionsAndLifeCycle(t *testing.T) {
	server := pgtest.Start(t, localpg.Options{
		Settings: map[string]string{"app.note": `it's a \`},
		HBA:      "host all banned 127.0.0.1/32 reject",
	})
	conn := connect(t, server)
	expect(t, conn, "SHOW app.note", `it's a \`)
	if _, err := pgx.Connect(t.Context(), server.URL("banned", "postgres")); err == nil || !strings.Contains(err.Error(), "rejects") {
		t.Errorf("login against a reject line: %v", err)
	}

	pgtest.Exec(t, conn, "ALTER SYSTEM SET work_mem = '7MB'")
	must(t, server.Reload())
	eventually(t, "the reload is seen", func() bool { return value(t, conn, "SHOW work_mem") == "7MB" })

	pgtest.Exec(t, conn, "CREATE TABLE kept AS SELECT 'row' AS v")
	must(t, server.Restart(t.Context()))
	must(t, server.Kill())
	must(t, server.Restart(t.Context()))
	expect(t, connect(t, server), "TABLE kept", "row")
	if n := strings.Count(server.Log(), "automatic recovery"); n != 1 {
		t.Errorf("recovered from a crash %d times, want once", n)
	}

	must(t, server.Freeze())
	must(t, server.Stop())
	if _, err := os.Stat(server.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the directory after Stop: %v", err)
	}
}

func TestFreeze(t *testing.T) {
	server := pgtest.Start(t, localpg.Options{})
	conn := connect(t, server)
	must(t, server.Freeze())
	answered := make(chan error, 1)
	go func() { answered <- conn.Ping(t.Context()) }()
	select {
	case err := <-answered:
		t.Fatalf("a frozen server answered: %v", err)
	case <-time.After(200 * time.Millisecond):
	}
	must(t, server.Thaw())
	must(t, <-answered)
}

func TestStandby(t *testing.T) {
	primary := pgtest.Shared(t)
	standby := pgtest.Standby(t, primary, localpg.Options{})
	conn := connect(t, standby)
	expect(t, conn, "SELECT pg_is_in_recovery()::text", "true")
	pgtest.Exec(t, connect(t, primary), "CREATE TABLE IF NOT EXISTS streamed (v int)")
	eventually(t, "the table arrives", func() bool {
		return value(t, conn, "SELECT (to_regclass('streamed') IS NOT NULL)::text") == "true"
	})
	must(t, standby.Promote(t.Context()))
	pgtest.Exec(t, conn, "INSERT INTO streamed VALUES (1)")
}

func TestStartSaysWhyItFailed(t *testing.T) {
	_, err := localpg.Start(t.Context(), localpg.Options{Settings: map[string]string{"no_such_setting": "1"}})
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("with a bad setting: %v", err)
	}
	t.Setenv("PGMEMO_PG_BIN", t.TempDir())
	if _, err = localpg.Start(t.Context(), localpg.Options{}); err == nil || !strings.Contains(err.Error(), "PGMEMO_PG_BIN") {
		t.Errorf("with an empty directory of programs: %v", err)
	}
}

func TestServerDiesWithItsParent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux ties a child's life to its parent's")
	}
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env = append(os.Environ(), orphanVariable+"=1")
	out, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	var addr, dir string
	_, err = fmt.Fscanln(bufio.NewReader(out), &addr, &dir)
	must(t, err)
	defer os.RemoveAll(dir)

	must(t, parent.Process.Kill())
	_ = parent.Wait()
	eventually(t, "the port is closed", func() bool {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
}
