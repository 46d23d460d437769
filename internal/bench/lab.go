package bench

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"embed"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgmemo/pgmemo/internal/child"
	"github.com/pgmemo/pgmemo/internal/localpg"
)

//go:embed assets
var assets embed.FS

// lab is what all cases share.
type lab struct {
	Options
	log io.Writer
	// dir holds programs, the TLS key and scratch files, where servers run by another account can reach them.
	dir    string
	binDir string
	// pgmemo has a Postgres of its own, or the others would pay for its change feed in their turns.
	forPgmemo, forOthers cluster
}

func openLab(ctx context.Context, o Options, log io.Writer) (*lab, error) {
	dir, err := child.TempDir("pgmemo-bench-")
	if err != nil {
		return nil, err
	}
	l := &lab{Options: o, log: log, dir: dir}
	for _, step := range []func(context.Context) error{l.findPostgres, l.installPrograms, l.makeCertificate, l.prepareProcess} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, l.close())
		}
	}
	return l, nil
}

func (l *lab) close() error {
	return errors.Join(l.forPgmemo.stop(), l.forOthers.stop(), os.RemoveAll(l.dir))
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) pgbenchPath() string { return filepath.Join(l.binDir, "pgbench") }

// onServerCore is the prefix of every server's command. Clients inherit this process's core.
func (l *lab) onServerCore() []string { return []string{"taskset", "-c", strconv.Itoa(l.ServerCPU)} }

func (l *lab) findPostgres(ctx context.Context) (err error) {
	if l.binDir, err = localpg.BinDir(ctx); err != nil {
		return err
	}
	if _, err := os.Stat(l.pgbenchPath()); err != nil {
		return fmt.Errorf("the benchmark needs an installed Postgres with pgbench: %w", err)
	}
	return nil
}

func (l *lab) installPrograms(ctx context.Context) error {
	self, err := os.Executable()
	if err == nil {
		_, err = output(ctx, "install", self, l.path("ceiling"))
	}
	if err == nil && l.Profile != "" {
		err = os.MkdirAll(l.Profile, 0o755)
	}
	switch {
	case err != nil || !slices.Contains(l.Targets, kindPgmemo):
	case l.Pgmemo != "":
		_, err = output(ctx, "install", "--", l.Pgmemo, l.path("pgmemo"))
	default:
		fmt.Fprintln(l.log, "building pgmemo")
		if _, err = output(ctx, "go", "build", "-o", l.path("pgmemo"), "github.com/pgmemo/pgmemo/cmd/pgmemo"); err != nil {
			return fmt.Errorf("building pgmemo (run inside the checkout, or pass --pgmemo): %w", err)
		}
	}
	return err
}

func (l *lab) makeCertificate(context.Context) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotBefore: time.Now(), NotAfter: time.Now().Add(24 * time.Hour)}
	template.Subject.CommonName = "localhost"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return errors.Join(err,
		child.WriteFile(l.path("tls.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		child.WriteFile(l.path("tls.key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

// prepareProcess sets what clients and servers inherit.
func (l *lab) prepareProcess(ctx context.Context) error {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	files.Cur = files.Max
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	// PGHOSTADDR, PGSERVICE and their kin could send the load to the user's own database.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("PGSSLMODE", "disable")
	os.Setenv("PGGSSENCMODE", "disable")
	_, err := output(ctx, "taskset", "--all-tasks", "--pid", "--cpu-list", strconv.Itoa(l.ClientCPU), strconv.Itoa(os.Getpid()))
	return err
}

// describe says where and how the figures were taken.
func (l *lab) describe(ctx context.Context) string {
	parts := []string{cpuModel()}
	for _, program := range []string{filepath.Join(l.binDir, "postgres"), daemon("pgbouncer"), daemon("pgpool")} {
		if out, err := exec.CommandContext(ctx, program, "--version").CombinedOutput(); err == nil {
			first, _, _ := strings.Cut(string(out), "\n")
			parts = append(parts, first)
		}
	}
	return fmt.Sprintf("%s. Clients on one core, servers on another; median of %d turns of %d s; scale %g.",
		strings.Join(parts, "; "), l.Rounds, l.Seconds, l.Scale)
}

// daemon finds a server program, which Debian keeps off an ordinary user's PATH.
func daemon(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return "/usr/sbin/" + name
}

// output runs a client program to its end.
func output(ctx context.Context, program string, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(program), errors.Join(ctx.Err(), err), tail(string(out)+complaints.String()))
	}
	return string(out), nil
}

func tail(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-8):], "\n")
}

// poll waits until holds reports true or fails.
func poll(ctx context.Context, holds func() (bool, error)) error {
	for {
		if ok, err := holds(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
}
