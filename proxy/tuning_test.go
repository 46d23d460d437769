package proxy_test

import (
	"strings"
	"testing"

	"github.com/pgmemo/pgmemo/internal/stats"
)

const noFeed = "[feed]\nmode = \"off\"\n"

func TestSwitchesAndNotices(t *testing.T) {
	r := newRig(t, longTTL)
	c := r.client()
	c.expect("set pgmemo.debug = on", "")
	c.expect(hotRead, "item 1")
	c.expect(hotRead, "item 1")
	c.expect("/* pgmemo: off */ "+hotRead, "item 1")
	c.expect("set pgmemo.cache = off", "")
	c.expect(hotRead, "item 1")
	c.expect("reset all", "")
	c.expectAs(stats.Hit, hotRead, "item 1")
	want := []string{"miss (cold)", "hit", "bypass (hint)", "other", "bypass (switched off)", "other"}
	if len(c.notices) != len(want) {
		t.Fatalf("got %q", c.notices)
	}
	for i, notice := range c.notices {
		if !strings.HasPrefix(notice, "pgmemo: "+want[i]) {
			t.Errorf("notice %q, want %q", notice, want[i])
		}
	}
}

func TestAHintLoosensOnlyItsOwnRead(t *testing.T) {
	const loose = "/* pgmemo: ttl=1h */ " + hotRead
	r := newRig(t, noFeed+"[cache]\nttl = \"1ms\"")
	c := r.client()
	c.expect(loose, "item 1")
	r.outside("update items set name = 'new'")
	eventually(t, "the plain read expires", func() bool {
		c.expectAs(stats.Hit, loose, "item 1")
		return c.query(hotRead) == "new"
	})
}

func TestEmptyResultsHaveTheirOwnTTL(t *testing.T) {
	r := newRig(t, noFeed+longTTL+`empty_ttl = "1ms"`)
	c := r.client()
	c.expect(hotRead, "item 1")
	c.expect("select name from items where id = 0", "")
	r.outside("insert into items values (0, 'new')")
	eventually(t, "the row shows", func() bool { return c.query("select name from items where id = 0") == "new" })
	c.expectAs(stats.Hit, hotRead, "item 1")
}

func TestRules(t *testing.T) {
	const clockRead = "select now() > '2000-01-01' from others"
	r := newRig(t, longTTL)
	c := r.client()
	c.expectAs(stats.Bypass, clockRead, "t")
	r.Reload(t, longTTL+`
[[rule]]
query = "select id from items where id = 5"
cache = false
[[rule]]
tables = ["items"]
invalidate = false
[[rule]]
tables = ["others"]
allow_clock = true`)
	c.expectAs(stats.Bypass, "/* pgmemo: ttl=1h */ select id from items where id = 6", "6")
	c.expectAs(stats.Miss, clockRead, "t")
	c.expectAs(stats.Hit, clockRead, "t")
	c.expect(hotRead, "item 1")
	c.expect("update items set name = 'new'", "")
	c.expectAs(stats.Hit, hotRead, "item 1")
	c.expect("alter table items add column extra int", "")
	c.expectAs(stats.Miss, hotRead, "new")
}

func TestModesSwitchOnReload(t *testing.T) {
	r := newRig(t, noFeed+longTTL)
	c := r.client()
	c.expect(hotRead, "item 1")
	r.Reload(t, "mode = \"off\"\n"+noFeed+longTTL)
	c.expectAs(stats.Bypass, hotRead, "item 1")
	c.expect("update items set name = 'new'", "")

	r.Reload(t, "mode = \"shadow\"\n"+noFeed+longTTL)
	c.expect(hotRead, "new")
	c.expect(hotRead, "new")
	r.outside("update items set name = 'newer'")
	c.expect(hotRead, "newer")
	if shadow := r.Stats.Totals().Shadow; shadow.Matches != 1 || shadow.Mismatches != 1 || r.executions("as marker") != 5 {
		t.Errorf("%+v after %d executions", shadow, r.executions("as marker"))
	}
	r.Reload(t, noFeed+longTTL)
	c.expectAs(stats.Hit, hotRead, "newer")
}

func TestShadowModeEstimatesTheFeed(t *testing.T) {
	r := newRig(t, "mode = \"shadow\"\n"+noFeed)
	c := r.client()
	eventually(t, "an entry expires unchanged", func() bool {
		c.expect(hotRead, "item 1")
		return r.Stats.Totals().Shadow.FeedHits > 0
	})
}

func TestPurge(t *testing.T) {
	r := newRig(t, longTTL)
	c := r.client()
	c.expect(hotRead, "item 1")
	c.expect("select id from others", "1")
	if err := r.Server.Purge(ctx, stats.Purge{Table: "Public.Items"}); err != nil {
		t.Fatal(err)
	}
	c.expectAs(stats.Miss, hotRead, "item 1")
	c.expectAs(stats.Hit, "select id from others", "1")
	if r.Server.Purge(ctx, stats.Purge{Table: "missing"}) == nil || r.Server.Purge(ctx, stats.Purge{}) != nil {
		t.Error("only the purge of a missing table should fail")
	}
	c.expectAs(stats.Miss, "select id from others", "1")
}

func TestLogsHoldNoValues(t *testing.T) {
	r := newRig(t, pooled+"[log]\nlevel = \"debug\"")
	c := r.client()
	c.expect("select id from items where name = 'hunter2'", "")
	c.expect("select 'hunter2'::int", "error 22P02")
	c.expect("begin; create role nobody password 'hunter2'; rollback", "")
	c.expect("do $$ begin perform 'hunter2'; end $$", "")
	logs := r.Logs()
	if strings.Contains(logs, "hunter2") || !strings.Contains(logs, `"outcome":"miss"`) || !strings.Contains(logs, `"freshness"`) {
		t.Errorf("the log:\n%s", logs)
	}
}
