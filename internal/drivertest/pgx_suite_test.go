//go:build drivers && pgxsuite

package drivertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/login/logintest"
	"github.com/pgmemo/pgmemo/internal/proxytest"
)

const pgxModule = "github.com/jackc/pgx/v5"

// expectedDifferences names, by pool mode, the tests that docs/drivers.md explains.
var expectedDifferences = map[string][]string{
	"session": {"TestConnectProtocolVersion32", "TestSendBatchHandlesTimeoutBetweenParseAndDescribe"},
	"transaction": {
		"TestConnectProtocolVersion32", "TestSendBatchHandlesTimeoutBetweenParseAndDescribe",
		"TestConnContextCanceledCancelsRunningQueryOnServer", "TestCheckIdleConn", "TestConnCheckConn",
		"TestConnCopyFromConnectionTerminated", "TestConnPing", "TestFatalTxError", "TestPoolAcquireChecksIdleConns",
	},
}

// tempSuffix is the random part of a test's directory, which some subtests have in their names.
var tempSuffix = regexp.MustCompile(`\d+/001/`)

type result struct{ outcome, output string }

// TestPgxSuite runs pgx's own tests from the module cache, directly and through pgmemo.
func TestPgxSuite(t *testing.T) {
	dir := strings.TrimSpace(endpoint{}.run(t, "go", "list", "-m", "-f", "{{.Dir}}", pgxModule))
	direct := runPgxSuite(t, dir, "")
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) {
			through := runPgxSuite(t, dir, mode)
			for _, name := range slices.Sorted(maps.Keys(direct)) {
				want, got := direct[name], through[name]
				if got.outcome == want.outcome {
					continue
				}
				report := t.Errorf
				if top, _, _ := strings.Cut(name[strings.Index(name, " ")+1:], "/"); slices.Contains(expectedDifferences[mode], top) {
					report = t.Logf
				}
				report("%s: %s directly, %q through pgmemo\n%.1500s", name, want.outcome, got.outcome, got.output)
			}
		})
	}
}

// runPgxSuite gives the suite a new cluster, behind pgmemo if there is a pool mode.
func runPgxSuite(t *testing.T, dir, poolMode string) map[string]result {
	authority := logintest.NewAuthority(t)
	options := authority.Postgres(t, "host all pgx_md5 all md5\nhost all pgx_pw all password\nhost all pgx_scram,pgx_ssl all scram-sha-256\n")
	options.Settings["wal_level"] = "logical"
	server := pgtest.Start(t, options)
	defer func() { _ = server.Stop() }()
	e := endpoint{address: server.Addr(), user: localpg.Superuser, database: "pgx_test"}
	pgtest.Exec(t, pgtest.Connect(t, server.URL(e.user, e.user)), "CREATE DATABASE "+e.database)
	e.run(t, server.Bin("psql"), "-X", "--set=ON_ERROR_STOP=1", "--file="+filepath.Join(dir, "testsetup", "postgresql_setup.sql"))
	if poolMode != "" {
		certificate := authority.Issue(t, "127.0.0.1")
		e.rootCert = authority.CertFile
		p := proxytest.Start(t, e.url(), fmt.Sprintf("[pool]\nmode = %q\n[tls]\ncert = %q\nkey = %q\n", poolMode, certificate.CertFile, certificate.KeyFile))
		defer func() { t.Log("pgmemo's outcomes:", p.Stats.Totals().Outcomes) }()
		e.address = p.Addr
	}

	host, port, _ := net.SplitHostPort(e.address)
	cmd := exec.CommandContext(t.Context(), "go", "test", "-json", "-count=1", "-vet=off", "-p=1", "-timeout=4m", "./...")
	cmd.Dir, cmd.Env = dir, os.Environ()
	for variable, keys := range map[string]string{
		"DATABASE":                   "user=pgx_md5",
		"TCP_CONN_STRING":            "user=pgx_md5",
		"MD5_PASSWORD_CONN_STRING":   "user=pgx_md5",
		"PLAIN_PASSWORD_CONN_STRING": "user=pgx_pw",
		"SCRAM_PASSWORD_CONN_STRING": "user=pgx_scram channel_binding=disable",
		"SCRAM_PLUS_CONN_STRING":     "user=pgx_ssl sslmode=require channel_binding=require",
		"TLS_CONN_STRING":            "user=pgx_ssl sslmode=require channel_binding=disable",
	} {
		cmd.Env = append(cmd.Env, fmt.Sprintf("PGX_TEST_%s=host=%s port=%s dbname=%s password=%s sslmode=disable %s", variable, host, port, e.database, password, keys))
	}
	// Failing tests are results too, so the exit status counts only if nothing passed.
	out, err := cmd.Output()
	results, counts := map[string]result{}, map[string]int{}
	for line := range bytes.Lines(out) {
		var event struct{ Action, Package, Test, Output string }
		if err := json.Unmarshal(line, &event); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		if event.Test == "" {
			continue
		}
		name := filepath.Base(event.Package) + " " + tempSuffix.ReplaceAllString(event.Test, "/")
		r := results[name]
		r.output += event.Output
		if slices.Contains([]string{"pass", "fail", "skip"}, event.Action) {
			r.outcome = event.Action
			counts[event.Action]++
		}
		results[name] = r
	}
	if counts["pass"] == 0 {
		t.Fatalf("the suite did not run: %v\n%.2000s", err, out)
	}
	t.Log(counts)
	return results
}
