//go:build drivers

package admin

import (
	"bufio"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"
)

// browser is one tab of a headless Chromium, driven by the DevTools protocol over a pipe.
type browser struct {
	t       *testing.T
	in, out *os.File
	replies *bufio.Reader
	session string
	lastID  int
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	itsIn, in, err := os.Pipe()
	must(t, err)
	out, itsOut, err := os.Pipe()
	must(t, err)
	profile, err := os.MkdirTemp("", "chromium-")
	must(t, err)
	cmd := exec.Command(cmp.Or(os.Getenv("PGMEMO_CHROMIUM"), "chromium"),
		"--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	cmd.ExtraFiles = []*os.File{itsIn, itsOut}
	must(t, cmd.Start())
	itsIn.Close()
	itsOut.Close()
	t.Cleanup(func() {
		// Chromium exits when its pipe closes.
		in.Close()
		out.Close()
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		_ = os.RemoveAll(profile)
	})

	b := &browser{t: t, in: in, out: out, replies: bufio.NewReader(out)}
	target := b.call("Target.createTarget", map[string]any{"url": "about:blank"})["targetId"]
	b.session = b.call("Target.attachToTarget", map[string]any{"targetId": target, "flatten": true})["sessionId"].(string)
	return b
}

func (b *browser) call(method string, params map[string]any) map[string]any {
	b.t.Helper()
	b.lastID++
	request := map[string]any{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	text, err := json.Marshal(request)
	must(b.t, err)
	_, err = b.in.Write(append(text, 0))
	must(b.t, err)
	must(b.t, b.out.SetReadDeadline(time.Now().Add(time.Minute)))
	for {
		text, err := b.replies.ReadBytes(0)
		must(b.t, err)
		var reply struct {
			ID            int
			Result, Error map[string]any
		}
		must(b.t, json.Unmarshal(text[:len(text)-1], &reply))
		if reply.Error != nil {
			b.t.Fatalf("%s: %v", method, reply.Error)
		}
		if reply.ID == b.lastID {
			return reply.Result
		}
	}
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.call("Page.navigate", map[string]any{"url": url})
	b.expect(`document.readyState + " " + location.href`, "complete "+url)
}

// eval runs JavaScript, in which $ is querySelector, and returns its value if that is a string.
func (b *browser) eval(script string) string {
	b.t.Helper()
	reply := b.call("Runtime.evaluate", map[string]any{"expression": script, "awaitPromise": true, "includeCommandLineAPI": true})
	result := reply["result"].(map[string]any)
	text, _ := cmp.Or(result["value"], result["description"]).(string)
	return text
}

// expect waits until the script gives want.
func (b *browser) expect(script, want string) {
	b.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		if got := b.eval(script); got == want {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("%s\n got %q\nwant %q", script, got, want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
