package config

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("test.toml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func read(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestEveryKey(t *testing.T) {
	want := &Config{
		Upstream: "postgres://memo@db/shop", Listen: "[::1]:6432", UnixSocketDir: "/run/pgmemo", Mode: ModeShadow,
		Cache: Cache{Size: 3 << 29, MaxResult: 512 << 10, TTL: 90 * time.Minute, EmptyTTL: 250 * time.Millisecond, AllowFunctions: []string{"app.slug"}},
		Rules: []Rule{{
			Name: "all", Tables: []string{"a", "b.c"}, Query: "SELECT 1", Fingerprint: 0xff00000000000001, HasFingerprint: true,
			Pattern: regexp.MustCompile(`^select\b`), User: "web", Database: "shop", TTL: 7 * 24 * time.Hour, EmptyTTL: time.Second,
			RefreshAhead: new(false), StaleWhileRefresh: Forever, StaleIfError: 10 * time.Minute, KeepOnWrite: true, AllowClock: true, Line: 14,
		}, {NoCache: true, Line: 30}},
		Filters: []Filter{{"products", "id", "shop"}},
		Feed:    Feed{FeedOn, []string{"shop"}, 2 << 30},
		Pool:    Pool{PoolTransaction, 7, 2 * time.Second, 3 * time.Second},
		Fleet:   Fleet{"redis://cache", "blue", false, 4 * time.Second},
		TLS:     TLS{"a.crt", "a.key", true},
		Auth:    Auth{true},
		Limits:  Limits{60000, 5 * time.Second, 1 << 20, 8, 2 << 20, 3 << 20, 4 << 20, 0},
		Protect: Protect{9, 0, 6 * time.Second, 10, 7 * time.Second},
		Admin:   Admin{AdminOff, "secret", true},
		Log:     Log{slog.LevelDebug, LogText, 0},
	}
	text := read(t, "testdata/every_key.toml")
	for form, text := range map[string]string{"LF": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text} {
		if got := parse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("with %s:\n got %+v\nwant %+v", form, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"[cache]\nttl = 30":                                 `2: cache.ttl: want a duration with a unit`,
		"[cache]\nttl = '30'":                               `2: cache.ttl: want a duration with a unit`,
		"[cache]\nttl = '1 5s'":                             `2: cache.ttl: want a duration with a unit`,
		"[cache]\nttl = '1M'":                               `2: cache.ttl: want a duration with a unit`,
		"[cache]\nttl = '-5s'":                              `2: cache.ttl: want a duration with a unit`,
		"[cache]\nttl = '99999999999999999d'":               `2: cache.ttl: want a duration with a unit`,
		"[cache]\nttl = '0s'":                               `2: cache.ttl: cannot be zero`,
		"[cache]\nttl = 30s":                                `2: ttl: put the value in quotes`,
		"[cache]\nsize = 256":                               `2: cache.size: want a size with a unit`,
		"[cache]\nsize = '1,5GB'":                           `2: cache.size: want a size with a unit`,
		"[cache]\nsize = '99999999999999999999TB'":          `2: cache.size: must be between 1MB and 1024TB`,
		"[cache]\njitter = nan":                             `2: cache.jitter: want a number`,
		"[cache]\nsize = '2MB'\nmax_result = '3MB'":         `3: cache.max_result: is larger than cache.size`,
		"[cache]\nsise = '1GB'":                             `2: cache.sise: unknown key; did you mean size under [cache]?`,
		"\n[cahce]":                                         `2: cahce: unknown key; did you mean cache?`,
		"ttl = '1s'":                                        `1: ttl: unknown key; did you mean ttl under [cache]?`,
		"[tls]\nupstream = 'x'":                             `2: tls.upstream: unknown key; did you mean upstream?`,
		"[[rules]]":                                         `1: rules: unknown key; did you mean rule?`,
		"[rule]":                                            `1: rule: start each one with [[rule]]`,
		"admin = ':7433'":                                   `1: admin: is a table`,
		"mode = 'on'\nmode = 'off'":                         `2: key mode is already defined`,
		"mode = true":                                       `1: mode: want one of "off", "on", "shadow"`,
		"listen = '7432'":                                   `1: listen: want host:port`,
		"\nlimits.clients = 60001":                          `2: limits.clients: want a whole number from 1 to 60000`,
		"[tls]\nrequire = true":                             `2: tls.require: needs tls.cert`,
		"[[rule]]\nttl='1s'\n[[rule]]\n\ntable = ['a']":     `5: rule.table: unknown key; did you mean tables?`,
		"rule = [\n{ttl='1s'},\n{ttl=1},\n]":                `3: rule.ttl: want a duration`,
		"[[rule]]\ntables = []":                             `2: rule.tables: is empty`,
		"[[rule]]\nuser = ''":                               `2: rule.user: is empty`,
		"[[rule]]\npattern = '('":                           `2: rule.pattern: error parsing regexp`,
		"[[rule]]\nfingerprint = 'abc'":                     `2: rule.fingerprint: want 16 hex digits`,
		"[[rule]]\ncache = false\nttl = '1s'":               `3: rule.ttl: has no effect beside cache = false`,
		"[[filter]]\ntable='a'\ncolumn='b'\n[[filter]]":     `4: filter: needs both table and column`,
		"upstream = postgres://u:hunter2@db":                `1: upstream: put the value in quotes`,
		"upstream = \"postgres://u:hunter2@db":              `1: `,
		"listen = 'postgres://u:hunter2@db'":                `1: listen: want host:port`,
		"upstream = ['postgres://u:hunter2@db']":            `1: upstream: want a string`,
		"[admin]\ntoken = 123456789012345678901234hunter2":  `2: token: put the value in quotes`,
		strings.Repeat("#", int(maxFileSize)+1):             ` a config file may hold at most 4MB`,
		"a = " + strings.Repeat("[", int(maxFileSize)-1000): `1: `,
	} {
		_, err := Parse("f.toml", []byte(text))
		if err == nil || !strings.HasPrefix(err.Error(), "f.toml:"+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q:\n got %.200v\nwant f.toml:%s", text, err, want)
		}
	}
}

func TestSomeOtherFileIsRefusedAtOnce(t *testing.T) {
	var text []byte
	for i := range 300_000 {
		text = fmt.Appendf(text, "k%d = 1\n", i)
	}
	if _, err := Parse("f.toml", text); err == nil || !strings.Contains(err.Error(), "different keys") {
		t.Errorf("got %v", err)
	}
}

func TestLoad(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pgmemo.toml")
	if _, err := Load(path, Overrides{}); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("a missing file: %v", err)
	}
	if err := os.WriteFile(path, []byte("upstream = 'file'\nlisten = ':1'\ncache.ttl = '1s'"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := Load(path, Overrides{Upstream: "flag", Admin: "off", AdminToken: "t", TTL: "7d", LogLevel: "WARN", LogFormat: "json"})
	want := Default()
	want.Upstream, want.Listen, want.Cache.TTL = "flag", ":1", 7*24*time.Hour
	want.Admin, want.Log.Level, want.Log.Format = Admin{Listen: AdminOff, Token: "t"}, slog.LevelWarn, LogJSON
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
	if _, err := Load("", Overrides{TTL: "30"}); err == nil || !strings.HasPrefix(err.Error(), "--ttl or PGMEMO_TTL: want a duration") {
		t.Errorf("a bare number: %v", err)
	}
}

func TestReloaded(t *testing.T) {
	old, next := Default(), parse(t, read(t, "testdata/every_key.toml"))
	merged, needRestart := old.Reloaded(next)

	want := Default()
	want.Mode, want.Cache, want.Rules, want.TLS, want.Auth, want.Log.Level = next.Mode, next.Cache, next.Rules, next.TLS, next.Auth, next.Log.Level
	want.Cache.Size = old.Cache.Size
	want.Limits.Clients, want.Limits.LoginTimeout, want.Limits.DrainTimeout = next.Limits.Clients, next.Limits.LoginTimeout, next.Limits.DrainTimeout
	if !reflect.DeepEqual(merged, want) || !reflect.DeepEqual(old, Default()) {
		t.Errorf("got %+v\nwant %+v, and the old settings unchanged", merged, want)
	}
	for _, k := range append(old.keys(), key{name: "filter"}) {
		if slices.Contains(needRestart, k.name) == k.reloads {
			t.Errorf("%s (reloads: %v) in %v", k.name, k.reloads, needRestart)
		}
	}
	if _, needRestart := next.Reloaded(next); needRestart != nil {
		t.Errorf("with no change: %v", needRestart)
	}
}

func TestExampleChangesNothingUntilUncommented(t *testing.T) {
	example := read(t, "../../pgmemo.example.toml")
	if got := parse(t, example); !reflect.DeepEqual(got, Default()) {
		t.Errorf("got %+v, want the defaults", got)
	}
	if got := parse(t, regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(example, "$1")); len(got.Rules) == 0 {
		t.Error("uncommenting the example gave no rules")
	}
}

func TestManualListsEveryKey(t *testing.T) {
	manual := read(t, "../../docs/configuration.md")
	for _, k := range Default().keys() {
		reloads := map[bool]string{true: "yes", false: "no"}[k.reloads]
		if !regexp.MustCompile("(?m)^\\| `" + k.name + "` \\|[^|]*\\| " + reloads + " \\|").MatchString(manual) {
			t.Errorf("no row for %s with reloads = %s", k.name, reloads)
		}
	}
	for _, k := range slices.Concat(new(Rule).keys(), new(Filter).keys()) {
		if !strings.Contains(manual, "| `"+k.name+"` |") {
			t.Errorf("no row for %s", k.name)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(read(f, "testdata/every_key.toml"))
	f.Add("cache = {ttl = '1h30m'}\nrule = [{tables = ['a']}, {}]\n[[filter.x]]")
	f.Add("\"cache.ttl\" = '1s'\n'' = 1")
	located := regexp.MustCompile(`^f:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("f", []byte(text))
		if err != nil {
			if !located.MatchString(err.Error()) {
				t.Errorf("an error with no line: %v", err)
			}
		} else if c.Cache.TTL < 0 || c.Cache.MaxResult <= 0 || c.Cache.MaxResult > c.Cache.Size {
			t.Errorf("accepted %+v", c.Cache)
		}
	})
}
