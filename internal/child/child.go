// Package child runs helper servers that refuse to run as root and should not
// outlive this process. Under root they run as "nobody".
package child

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// nobody is the unprivileged user and group that every Linux has.
const nobody = 65534

// Process is a running child.
type Process struct {
	*os.Process
	name   string
	log    string
	logged int64 // The log's size before this process wrote to it.
	done   chan struct{}
}

// Start runs argv in dir and appends its output to the file log. On Linux the
// child gets the signal onOrphan if this process dies first.
func Start(dir, log string, onOrphan syscall.Signal, argv []string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	info, err := out.Stat()
	if err != nil {
		return nil, err
	}
	cmd := command(context.Background(), dir, onOrphan, argv)
	cmd.Stdout, cmd.Stderr = out, out

	p := &Process{name: filepath.Base(argv[0]), log: log, logged: info.Size(), done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.done)
		// Linux signals the child when the thread that forked it ends, so keep the thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The log says more than the exit status.
		}
	}()
	if err := <-started; err != nil {
		return nil, explain(err)
	}
	p.Process = cmd.Process
	return p, nil
}

// Run runs argv in dir to completion. An error carries its output.
func Run(ctx context.Context, dir string, argv []string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if out, err := command(ctx, dir, syscall.SIGKILL, argv).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(argv[0]), explain(errors.Join(ctx.Err(), err)), out)
	}
	return nil
}

func explain(err error) error {
	if isRoot() && errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w (under root it runs as nobody, who must be able to reach it)", err)
	}
	return err
}

func command(ctx context.Context, dir string, onOrphan syscall.Signal, argv []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = dir
	// PGPORT, PGOPTIONS and their kin are meant for the user's own servers.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	// A group of its own keeps Ctrl-C from the child, so the parent decides the order of stopping.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr, onOrphan)
	if isRoot() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		cmd.Env = append(cmd.Env, "HOME="+dir)
	}
	return cmd
}

// Await polls ready until it holds. If the process exits first, the error carries its output.
func (p *Process) Await(ctx context.Context, ready func() bool) error {
	for !ready() {
		select {
		case <-p.done:
			return fmt.Errorf("%s exited while starting:\n%s", p.name, p.Output())
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w\n%s", p.name, ctx.Err(), p.Output())
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// Output is what the process has written so far.
func (p *Process) Output() string {
	content, _ := os.ReadFile(p.log)
	return string(content[min(int(p.logged), len(content)):])
}

// End sends signal, and reports whether the process was gone within patience.
func (p *Process) End(signal syscall.Signal, patience time.Duration) bool {
	_ = p.Signal(signal) // It fails only if the process is gone already.
	select {
	case <-p.done:
		return true
	case <-time.After(patience):
		return false
	}
}

// Children lists the processes that p has forked.
func (p *Process) Children() ([]int, error) {
	out, err := exec.Command("pgrep", "-P", strconv.Itoa(p.Pid)).Output()
	if err != nil {
		return nil, fmt.Errorf("listing the children of %s: %w", p.name, err)
	}
	var pids []int
	for _, field := range strings.Fields(string(out)) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			return nil, err
		}
		pids = append(pids, pid)
	}
	return pids, nil
}

// TempDir makes a temporary directory that children own. It is under /tmp, since
// a private TMPDIR may be closed to them, or too long for a socket's path.
func TempDir(prefix string) (string, error) {
	dir, err := os.MkdirTemp("/tmp", prefix)
	if err != nil {
		return "", err
	}
	return dir, handOver(dir)
}

// WriteFile writes a file that only children can read.
func WriteFile(path string, content []byte) error {
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return err
	}
	return handOver(path)
}

func handOver(path string) error {
	if !isRoot() {
		return nil
	}
	return os.Lchown(path, nobody, nobody)
}

func isRoot() bool { return os.Geteuid() == 0 }

// FreePort returns a loopback TCP port that was free a moment ago.
func FreePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}
