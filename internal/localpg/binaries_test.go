package localpg

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/child"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// release packs a jar as the Maven repository has it. Its programs hand over to this machine's Postgres.
func release(t *testing.T) []byte {
	t.Helper()
	bin, err := BinDir(t.Context())
	check(t, err)
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "bin"), 0o755))
	for _, name := range []string{"initdb", "pg_ctl", "postgres"} {
		script := fmt.Sprintf("#!/bin/sh\nexec %q \"$@\"\n", filepath.Join(bin, name))
		check(t, os.WriteFile(filepath.Join(dir, "bin", name), []byte(script), 0o755))
	}
	archive, err := exec.Command("tar", "-cJf", "-", "-C", dir, "bin").Output()
	check(t, err)

	var jar bytes.Buffer
	packer := zip.NewWriter(&jar)
	member, err := packer.Create("postgres.txz")
	check(t, err)
	_, err = member.Write(archive)
	check(t, err)
	check(t, packer.Close())
	return jar.Bytes()
}

func TestFetchFromMirror(t *testing.T) {
	jar := release(t)
	var downloads atomic.Int32
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasPrefix(path, "/empty/"):
			http.NotFound(w, r)
		case strings.HasSuffix(path, ".sha256"):
			fmt.Fprintf(w, "%x", sha256.Sum256(jar))
		case strings.HasPrefix(path, "/damaged/"):
			_, _ = w.Write(jar[1:])
		default:
			downloads.Add(1)
			_, _ = w.Write(jar)
		}
	}))
	defer mirror.Close()
	cache, err := child.TempDir("localpg-cache-")
	check(t, err)
	defer os.RemoveAll(cache)

	for path, cause := range map[string]string{"/empty": "no version found", "/damaged": "checksum"} {
		_, err := fetch(t.Context(), cache, mirror.URL+path)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "PGMEMO_PG_BIN") {
			t.Errorf("from %s: %v, want the cause and the remedy", path, err)
		}
		if left, _ := os.ReadDir(cache); len(left) > 0 {
			t.Errorf("a failed download left %v", left)
		}
	}

	var bin string
	for range 2 {
		bin, err = fetch(t.Context(), cache, mirror.URL)
		check(t, err)
	}
	if n := downloads.Load(); n != 1 {
		t.Errorf("downloaded %d times, want once", n)
	}
	server, err := Start(t.Context(), Options{BinDir: bin})
	check(t, err)
	defer func() { check(t, server.Stop()) }()
	conn, err := pgx.Connect(t.Context(), server.URL(Superuser, Superuser))
	check(t, err)
	check(t, conn.Close(t.Context()))
}
