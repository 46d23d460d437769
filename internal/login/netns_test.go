//go:build netns

package login

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
	"github.com/pgmemo/pgmemo/internal/login/logintest"
)

const (
	insideVariable    = "PGMEMO_TEST_NETNS"
	nearHost, farHost = "192.0.2.1", "192.0.2.2"
)

// The test runs itself again in a network namespace of its own, with Postgres
// and the gate, and joins a second one to it for the clients. It needs root and ip.
func TestBetweenNamespaces(t *testing.T) {
	near, far := fmt.Sprint("pgmemo-near-", os.Getpid()), fmt.Sprint("pgmemo-far-", os.Getpid())
	if inside := os.Getenv(insideVariable); inside != "" {
		testFarClients(t, inside)
		return
	}
	ip := func(format string, args ...any) {
		t.Helper()
		if out, err := exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", format, err, out)
		}
	}
	for _, name := range []string{near, far} {
		ip("netns add %s", name)
		t.Cleanup(func() { ip("netns delete %s", name) })
	}
	ip("-n %s link add wire type veth peer name wire netns %s", near, far)
	for name, address := range map[string]string{near: nearHost, far: farHost} {
		ip("-n %s address add %s/24 dev wire", name, address)
		ip("-n %s link set wire up", name)
		ip("-n %s link set lo up", name)
	}
	again := exec.CommandContext(t.Context(), "ip", "netns", "exec", near, os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), insideVariable+"="+far)
	if out, err := again.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("%v: %s", err, out)
	}
}

func testFarClients(t *testing.T, far string) {
	authority := logintest.NewAuthority(t)
	options := authority.Postgres(t, "local all all peer\n"+hba)
	options.Settings["listen_addresses"] = "127.0.0.1," + nearHost
	server := pgtest.Start(t, options)
	admin := pgtest.Connect(t, server.URL("postgres", "postgres"))
	pgtest.Exec(t, admin, roles+"; CREATE ROLE root LOGIN")
	own, certificate := authority.Issue(t, "certified"), authority.Issue(t, nearHost)

	for _, test := range []struct {
		name, upstream, client string
		far, allowTrust        bool
		refusal                string
	}{
		{"trust from afar", "", "user=trusted", true, false, "auth.allow_trust"},
		{"trust from afar, with TLS", "", "user=trusted sslmode=require", true, false, "auth.allow_trust"},
		{"trust from afar, allowed", "", "user=trusted", true, true, ""},
		{"trust on loopback", "", "user=trusted", false, false, ""},
		{"trust meant for pgmemo's address", "host=" + nearHost, "user=trusted", false, false, "auth.allow_trust"},
		{"peer from afar", "host=" + server.Dir + " user=root", "user=root", true, false, "auth.allow_trust"},
		{"peer on loopback", "host=" + server.Dir + " user=root", "user=root", false, false, "auth.allow_trust"},
		{"pgmemo's certificate", "user=certified sslmode=require sslcert=" + own.CertFile + " sslkey=" + own.KeyFile, "user=certified", true, true, "valid client certificate"},
		{"pgmemo's password", "", "user=managed password=other", true, true, "password authentication failed"},
		{"clear password from afar", "", "user=clear", true, false, "only over TLS"},
		{"clear password from afar, with TLS", "", "user=clear sslmode=require", true, false, ""},
		{"clear password to a far Postgres", "host=" + nearHost, "user=clear sslmode=require", true, false, "has no TLS"},
		{"SCRAM from afar", "sslmode=require", "user=scram", true, false, ""},
		{"SCRAM from afar, with TLS", "sslmode=require", "user=scram sslmode=require", true, false, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			const dsn = "host=%s port=%d user=managed password=secret dbname=postgres sslmode=disable %s"
			listener := listen(t, "tcp", ":0")
			newFront(t, Options{Upstream: fmt.Sprintf(dsn, "127.0.0.1", server.Port, test.upstream)},
				Policy{CertFile: certificate.CertFile, KeyFile: certificate.KeyFile, AllowTrust: test.allowTrust}, true, listener)
			host, command := "127.0.0.1", []string{server.Bin("psql"), "-XAtwc", "SELECT 'admitted'"}
			if test.far {
				host, command = nearHost, append([]string{"ip", "netns", "exec", far}, command...)
			}
			command = append(command, fmt.Sprintf(dsn, host, listener.Addr().(*net.TCPAddr).Port, test.client))
			out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
			if (err == nil) != (test.refusal == "") || !strings.Contains(string(out), test.refusal) {
				t.Errorf("got %v: %s; want refusal %q", err, out, test.refusal)
			}
		})
	}
}
