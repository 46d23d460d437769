package rules

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgmemo/pgmemo/internal/analysis"
	"github.com/pgmemo/pgmemo/internal/catalog"
	"github.com/pgmemo/pgmemo/internal/config"
)

func compile(t *testing.T, toml string) (*Set, error) {
	t.Helper()
	cfg, err := config.Parse("test.toml", []byte(toml))
	if err != nil {
		t.Fatal(err)
	}
	return Compile(cfg)
}

func mustCompile(t *testing.T, toml string) *Set {
	t.Helper()
	set, err := compile(t, toml)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func relations(names string) (all []*catalog.Relation) {
	for name := range strings.FieldsSeq(names) {
		all = append(all, &catalog.Relation{Schema: "public", Name: name})
	}
	return all
}

func TestTables(t *testing.T) {
	shape, _ := Parse("SELECT 1")
	for _, c := range []struct {
		rule, named, tables string
		want                bool
	}{
		{`tables = ["products"]`, "products", "products", true},
		{`tables = ["PUBLIC.Products"]`, "products", "products", true},
		{`tables = ["products"]`, "Products", "Products", true},
		{`tables = ['"Products"']`, "products", "products", false},
		{`tables = ['public."a.""b"']`, `a."b`, `a."b`, true},
		{`tables = ["archive.products"]`, "products", "products", false},
		{`tables = ["products", "reviews"]`, "products", "products", true},
		{`tables = ["products"]`, "products orders", "products orders", false},
		{`tables = ["products"]`, "", "", false},
		{`tables = ["listing"]`, "listing", "products reviews", true},
		{`tables = ["products", "reviews"]`, "listing", "products reviews", true},
		{`tables = ["products"]`, "listing", "products reviews", false},
		{`tables = ["orders"]` + "\ncache = false", "products orders", "products orders", true},
		{`tables = ["reviews"]` + "\ncache = false", "listing", "products reviews", true},
		{`tables = ["listing"]` + "\ncache = false", "listing orders", "products orders", true},
		{`tables = ["orders"]` + "\ncache = false", "products", "products", false},
	} {
		plan := &analysis.Plan{Named: relations(c.named), Tables: relations(c.tables)}
		if got := mustCompile(t, "[[rule]]\n"+c.rule).Policy(shape, plan, "app", "shop").Rule != ""; got != c.want {
			t.Errorf("%s on %q (%q): matched = %v", c.rule, c.named, c.tables, got)
		}
	}
}

func TestFirstRuleWhoseMatchersAllHoldApplies(t *testing.T) {
	counting, _ := Parse("SELECT count(*) FROM t")
	set := mustCompile(t, fmt.Sprintf(`[[rule]]
		user = "report"
		database = "shop"
		[[rule]]
		name = "example"
		query = "select a from t where id in (1, 2) and b = 'x'"
		[[rule]]
		name = "fingerprint"
		fingerprint = "%016x"
		[[rule]]
		name = "pattern"
		pattern = "FROM t\\b"`, counting.Fingerprint))
	for _, c := range []struct{ sql, user, database, want string }{
		{"SELECT count(*) FROM t", "report", "shop", "line 1"},
		{"SELECT count(*) FROM t", "report", "other", "fingerprint"},
		{"/* trace */ SELECT a FROM t WHERE id IN ($1, $2, $3) AND b = $4", "app", "shop", "example"},
		{"SELECT z FROM t", "app", "shop", "pattern"},
		{"SELECT 'FROM t' FROM u", "app", "shop", ""},
	} {
		shape, _ := Parse(c.sql)
		if got := set.Policy(shape, &analysis.Plan{}, c.user, c.database).Rule; got != c.want {
			t.Errorf("%s as %s in %s: rule %q, want %q", c.sql, c.user, c.database, got, c.want)
		}
	}
}

func TestLifetimes(t *testing.T) {
	shape, _ := Parse("SELECT 1")
	for toml, want := range map[string][2]time.Duration{
		``:                                       {0, 0},
		`cache.ttl = "9s"`:                       {9, 9},
		`cache.empty_ttl = "2s"`:                 {0, 2},
		`rule = [{ttl = "7s"}]`:                  {7, 7},
		"cache.ttl = '9s'\nrule = [{name='r'}]":  {9, 9},
		"cache.ttl = '9s'\nrule = [{ttl='20s'}]": {20, 20},
		"cache.empty_ttl = '2s'\nrule = [{ttl='7s'}]":                   {7, 2},
		"cache.empty_ttl = '9s'\nrule = [{ttl='7s'}]":                   {7, 7},
		"cache.empty_ttl = '2s'\nrule = [{ttl='7s', empty_ttl = '8s'}]": {7, 8},
	} {
		set := mustCompile(t, toml)
		p := set.Policy(shape, &analysis.Plan{}, "", "")
		if p.TTL != want[0]*time.Second || p.EmptyTTL != want[1]*time.Second || set.TTL(p.Rule) != p.TTL {
			t.Errorf("%s: %+v", toml, p)
		}
	}
}

func TestWhatRulesAskOfSessions(t *testing.T) {
	for rule, want := range map[string][2]bool{
		`ttl = "1m"`: {}, `refresh_ahead = false`: {}, `stale_if_error = "1m"`: {true, false},
		`refresh_ahead = true`: {false, true}, `stale_while_refresh = "forever"`: {false, true},
	} {
		if set := mustCompile(t, "[[rule]]\n"+rule); [2]bool{set.ServesStale(), set.Refreshes()} != want {
			t.Errorf("%s: stale %v, refreshes %v", rule, set.ServesStale(), set.Refreshes())
		}
	}
}

func TestBadMatchersAreRefusedWithTheirLine(t *testing.T) {
	for rule, want := range map[string]string{
		`query = "SELECT FROM WHERE 'secret'"`: "line 3: query: does not parse",
		`query = "DELETE FROM t"`:              "line 3: query: must be one SELECT",
		`query = "SELECT 1; SELECT 2"`:         "line 3: query: must be one SELECT",
		`tables = ["shop.public.t"]`:           "line 3: tables:",
	} {
		if _, err := compile(t, "\n\n[[rule]]\n"+rule); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", rule, err)
		}
	}
}

func FuzzParseTable(f *testing.F) {
	f.Add("public", `a."b`)
	f.Fuzz(func(t *testing.T, schema, name string) {
		_, _ = ParseTable(name)
		if schema == "" || name == "" || strings.ContainsRune(schema+name, 0) {
			return
		}
		if table, err := ParseTable(pgx.Identifier{schema, name}.Sanitize()); err != nil || !table.Matches(schema, name) {
			t.Errorf("%+v, %v", table, err)
		}
	})
}
