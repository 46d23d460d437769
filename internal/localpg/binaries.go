package localpg

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres"
)

const fetchedVersion = embeddedpostgres.V18

// BinDir finds the directory of Postgres's server programs: PGMEMO_PG_BIN, or an
// installed one, or a download, which is kept for next time. PGMEMO_PG_MIRROR
// names another Maven repository to download from.
func BinDir(ctx context.Context) (string, error) {
	if dir := os.Getenv("PGMEMO_PG_BIN"); dir != "" {
		if !hasServer(dir) {
			return "", fmt.Errorf("PGMEMO_PG_BIN: %s does not hold initdb and postgres", dir)
		}
		return filepath.Abs(dir)
	}
	if dir := installed(ctx); dir != "" {
		return dir, nil
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	return fetch(ctx, cache, os.Getenv("PGMEMO_PG_MIRROR"))
}

func installed(ctx context.Context) string {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		// A link on PATH may stand alone; the other programs are beside its target.
		if initdb, err = filepath.EvalSymlinks(initdb); err == nil && hasServer(filepath.Dir(initdb)) {
			return filepath.Dir(initdb)
		}
	}
	if dir := pgConfig(ctx, "pg_config", "--bindir"); hasServer(dir) {
		return dir
	}
	for _, pattern := range []string{
		"/usr/lib/postgresql/[1-9][0-9]/bin",
		"/usr/pgsql-[1-9][0-9]/bin",
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
	} {
		dirs, _ := filepath.Glob(pattern)
		for _, dir := range slices.Backward(dirs) {
			if hasServer(dir) {
				return dir
			}
		}
	}
	return ""
}

func hasServer(dir string) bool {
	return dir != "" && exists(filepath.Join(dir, "initdb")) && exists(filepath.Join(dir, "postgres"))
}

func hasLibrary(binDir, name string) bool {
	for _, lib := range []string{"lib", "lib/postgresql*", "lib64/pgsql"} {
		if found, _ := filepath.Glob(filepath.Join(binDir, "..", lib, name+".*")); len(found) > 0 {
			return true
		}
	}
	return false
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func pgConfig(ctx context.Context, program, flag string) string {
	out, _ := exec.CommandContext(ctx, program, flag).Output()
	return strings.TrimSpace(string(out))
}

func cacheDir() (string, error) {
	if os.Geteuid() == 0 {
		// The account that runs the server cannot see into root's home.
		return "/var/cache/pgmemo", nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "pgmemo"), err
}

// fetch downloads Postgres into cache, unless it is there already.
func fetch(ctx context.Context, cache, mirror string) (string, error) {
	home := filepath.Join(cache, "postgres-"+string(fetchedVersion))
	bin := filepath.Join(home, "bin")
	if hasServer(bin) {
		return bin, nil
	}
	done := make(chan error, 1)
	go func() { done <- download(home, mirror) }() // The library takes no context.
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		if !hasServer(bin) { // Otherwise an error only means that another process got there first.
			return "", fmt.Errorf("no Postgres is installed, and fetching one failed (install it, or set PGMEMO_PG_BIN): %w", err)
		}
		return bin, nil
	}
}

// download unpacks beside home and then renames, so that home is whole or absent.
func download(home, mirror string) error {
	if err := os.MkdirAll(filepath.Dir(home), 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(home), "download-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	// The library only downloads on the way to starting a server, which it cannot
	// do as root. An encoding that initdb refuses stops it after the unpacking.
	unpacked := filepath.Join(staging, "postgres")
	config := embeddedpostgres.DefaultConfig().Version(fetchedVersion).Port(0).Logger(io.Discard).
		CachePath(staging).RuntimePath(filepath.Join(staging, "run")).BinariesPath(unpacked).Encoding("none")
	if mirror != "" {
		config = config.BinaryRepositoryURL(mirror)
	}
	if err := embeddedpostgres.NewDatabase(config).Start(); !hasServer(filepath.Join(unpacked, "bin")) {
		return err
	}
	if err := os.Chmod(unpacked, 0o755); err != nil {
		return err
	}
	return os.Rename(unpacked, home)
}
