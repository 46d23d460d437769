package main

import (
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/localpg/pgtest"
)

func TestHelpAndVersion(t *testing.T) {
	launch(t, "--help").expect(0, "serve", "demo", "check", "explain", "top", "purge", "Exit codes")
	launch(t, "serve", "--help").expect(0, "PGMEMO_UPSTREAM", "127.0.0.1:7432", "SIGHUP")
	if v := decode[map[string]string](t, launch(t, "version", "--json").expect(0)); !strings.HasPrefix(v["go"], "go1.") {
		t.Errorf("%v", v)
	}
	launch(t, "--version").expect(0, "pgmemo ", "go1.")
}

func TestExplain(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	pgtest.Exec(t, d.conn, "CREATE SCHEMA archive; CREATE TABLE archive.products (LIKE products)")
	file := newFile(t, `rule = [
		{name = "reports", user = "report", invalidate = false, ttl = "1m"},
		{name = "catalogue", tables = ["listing"], ttl = "5m", empty_ttl = "3s"},
		{tables = ["orders"], cache = false},
	]`)
	explain := func(args ...string) *process {
		return launch(t, append([]string{"PGMEMO_CONFIG=" + file, "PGMEMO_UPSTREAM=" + d.url, "explain"}, args...)...)
	}
	explain(readProduct).expect(0, "cached yes", "tables public.products", "id = 1", "ttl 10m0s", "within milliseconds")
	explain("SELECT name FROM products WHERE 'today'::date > '2020-01-01'").expect(3, "no (clock)")
	explain("SELECT name FROM products WHERE id = $1").expect(0, "id = $1")
	explain(readProduct, "-c", newFile(t, "feed.mode = 'off'")).expect(0, "ttl 1s", "others within 1s")
	explain(readProduct, "--search-path", "archive").expect(0, "tables archive.products")
	explain(readProduct, "-U", "report").expect(0, "rule reports", "writes do not evict it, and show within 1m0s")
	explain("/* pgmemo: ttl=9s */ "+readProduct).expect(0, "ttl 9s")
	explain("TABLE listing").expect(0, "rule catalogue", "5m0s, or 3s if the result is empty", "whole tables")
	explain(readOrder).expect(3, "no (rule)", "rule line 4")
	explain("SELECT now()").expect(3, "no (clock)", "allow_clock")
	explain("SELECT random()").expect(3, "cached no", "random")
	explain("SELECT * FROM missing").expect(3, "cached no", "missing")
	explain("SELEC 1").expect(3, "no (unparsed)")
	explain("DELETE FROM products").expect(3, "no (not a read)")
	explain(readProduct, "-d", "missing").expect(1, "does not exist")

	type explanation struct {
		Fingerprint string
		TTL         time.Duration `json:"ttl_ns"`
	}
	x := decode[explanation](t, explain(readProduct, "--json").expect(0))
	s := serve(t, "serve", "--upstream", d.url)
	s.expectOutcomes(s.connect(d), readProduct, "miss")
	if found := api[[]admin.Query](s, "queries?search="+x.Fingerprint); len(found) != 1 || x.TTL != 10*time.Minute {
		t.Errorf("explain says %+v, and the server has %+v", x, found)
	}
}

func TestCheck(t *testing.T) {
	postgres := pgtest.Shared(t)
	d := newDatabase(t, postgres)
	role := d.name + "_plain"
	pgtest.Exec(t, d.conn, "CREATE ROLE "+role+" LOGIN")
	check := func(url, toml string, args ...string) *process {
		return launch(t, append([]string{"check", "--upstream", url, "-c", newFile(t, toml)}, args...)...)
	}
	const filter = "filter = [{table = 'products', column = 'id'}]\n"
	check(d.url, filter+"rule = [{tables = ['Public.Products', 'listing']}]", "--strict").
		expect(0, "ok login", "ok version", "ok pooler", "ok feed", "ok rules", "ok filter", "ok nodes")
	check(d.url, "\n[[rule]]\ntables = ['prodcts']").expect(0, "warn rules", "line 2 names prodcts", "→ Correct the name")
	check(d.url, "filter = [{table = 'products', column = 'sku'}]", "--strict").expect(1, "no column products.sku")
	check(d.url, "rule = [{database = 'missing'}]").expect(1, "FAIL login", `"missing" does not exist`, "→ Correct the database's name")
	check(d.url, "cache.ttl = 30").expect(2, "FAIL config", "pgmemo.toml:1")
	check(postgres.URL("nobody", d.name), "").expect(1, "FAIL login", "→ Create the role")

	plain := postgres.URL(role, d.name)
	check(plain, filter).expect(0, "warn feed", "within 1s", "REPLICATION", "may not read products.id")
	type report struct {
		OK       bool
		Findings []struct{ Check, Status, Remedy string }
	}
	r := decode[report](t, check(plain, "feed.mode = 'on'", "--json").expect(1))
	if f := r.Findings[4]; r.OK || f.Check != "feed" || f.Status != "fail" || f.Remedy == "" {
		t.Errorf("%+v", r)
	}
}

// fakePooler relays one connection, and makes up its process ID as a pooler does.
func fakePooler(t *testing.T, upstream string) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, err := net.Dial("tcp", upstream)
	must(t, err)
	t.Cleanup(func() { listener.Close(); server.Close() })
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		go func() { _, _ = io.Copy(server, client) }()
		for replies := pgproto3.NewFrontend(server, nil); ; {
			m, err := replies.Receive()
			if err != nil {
				return
			}
			if key, ok := m.(*pgproto3.BackendKeyData); ok {
				key.ProcessID++
			}
			data, _ := m.Encode(nil)
			_, _ = client.Write(data)
		}
	}()
	return listener.Addr().String()
}

func TestCheckFindsAPooler(t *testing.T) {
	url := "postgres://postgres@" + fakePooler(t, pgtest.Shared(t).Addr()) + "/postgres?sslmode=disable"
	launch(t, "check", "--upstream", url).expect(1, "FAIL pooler", "→ Point the upstream at Postgres itself")
}

func TestCheckFindsOtherNodes(t *testing.T) {
	d := newDatabase(t, pgtest.Shared(t))
	first := serve(t, "serve", "--upstream", d.url)
	first.expectOutcomes(first.connect(d), readProduct, "miss")
	launch(t, "check", "--upstream", d.url, "--strict").expect(0, "one pgmemo is running")

	second := serve(t, "serve", "--upstream", d.url)
	second.expectOutcomes(second.connect(d), readProduct, "miss")
	launch(t, "check", "--upstream", d.url).expect(0, "warn nodes", "[fleet] redis")
}

func TestDemoWhenItsPortsAreTaken(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	port := fmt.Sprint(taken.Addr().(*net.TCPAddr).Port)
	p := launch(t, "demo", "--port", port, "--admin-port", port)
	p.await("Ctrl-C", 1)

	var steps []string
	for _, m := range regexp.MustCompile(`(?m)^  (\S.*?) +[\d.]+ ms .* → (.*)$`).FindAllStringSubmatch(p.output(), -1) {
		steps = append(steps, m[1]+": "+m[2])
	}
	want := regexp.MustCompile(`^miss: 2.57\|hit: 2.57\|miss: no rows\|empty hit: no rows\|1 miss, \d+ (collapsed|hit).*: \d+\|` +
		`miss: 42.99\|miss: 43.99\|write: UPDATE 1\|miss: 19.99\|hit: 43.99$`)
	if got := strings.Join(steps, "|"); !want.MatchString(got) {
		t.Errorf("the tour: %s", got)
	}

	urls := regexp.MustCompile(`psql (\S+)`).FindAllStringSubmatch(p.output(), -1)
	pgtest.Exec(t, pgtest.Connect(t, urls[0][1]), "SELECT count(*) FROM categories")
	var dataDir string
	must(t, pgtest.Connect(t, urls[1][1]).QueryRow(t.Context(), "SHOW data_directory").Scan(&dataDir))
	p.signal(os.Interrupt)
	p.expect(0)
	if _, err := os.Stat(dataDir); !os.IsNotExist(err) {
		t.Errorf("%s is left behind", dataDir)
	}
}

func TestCheckFindsThatRedisDoesNotAnswer(t *testing.T) {
	notRedis := httptest.NewServer(nil)
	defer notRedis.Close()
	file := newFile(t, "fleet.redis = 'redis://:sesame@"+notRedis.Listener.Addr().String()+"'")
	out := launch(t, "check", "-c", file, "--upstream", newDatabase(t, pgtest.Shared(t)).url).expect(1, "FAIL redis", "→ Check [fleet] redis")
	if strings.Contains(out, "sesame") {
		t.Error("the password is printed")
	}
}
