//go:build drivers

package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/stats"
)

const (
	markup     = `SELECT "<img src=x><b>bold</b>"`
	statements = `$$("#queries .statement").map(e => e.innerText).join("|")`
)

func TestPage(t *testing.T) {
	b := startBrowser(t)
	run := func(name string, o Options, test func(t *testing.T, f fixture, url string)) {
		t.Run(name, func(t *testing.T) {
			b.t = t
			f := start(t, o)
			hot, clock := f.stats.Query(1, "SELECT hot"), f.stats.Query(2, markup)
			clock.Describe([]string{markup}, markup)
			repeat(60, func() { hot.Served(stats.Hit, 100, 10*time.Millisecond) })
			repeat(20, func() { clock.Bypassed(stats.ReasonClock) })
			test(t, f, "http://"+f.Addr().String()+"/")
		})
	}

	run("figures, charts, health and suggestions", Options{}, func(t *testing.T, f fixture, url string) {
		f.proxy.set(stats.Health{
			Mode: "on", UpstreamUp: true, Fleet: &stats.FleetHealth{State: "serving", Nodes: 3},
			Databases: []stats.DatabaseHealth{{Name: markup, Feed: stats.FeedHealth{State: "absent", Remedy: "Set wal_level."}}},
			Pools:     []stats.PoolHealth{{User: markup, Database: "shop", Open: 4}},
		})
		b.open(url)
		b.expect(`$$("#totals .value").slice(0, 2).map(e => e.innerText).join("|")`, "75%|600 ms")
		b.expect(statements, "SELECT hot|"+markup)
		b.expect(`$("#queries tbody tr:last-child td:last-child").innerText`, "bypass: clock ×20")
		b.expect(`$("#suggestions pre").textContent`, "[[rule]]\nfingerprint = \"0000000000000002\"\nallow_clock = true\nttl = \"5s\"\n")
		b.expect(`$$("#health h2").map(e => e.innerText).join("|")`, "Databases|Pools|Fleet")
		b.expect(`$("#health td:last-child").innerText`, "Set wal_level.")
		b.expect(`String($$("main img, main b").length)`, "0")
		b.expect(`String($("#shadow").checkVisibility())`, "false")

		for b.eval(`String($$("#charts path.line").length)`) != "3" && time.Since(f.started) < time.Minute {
			f.stats.Query(1, "").Served(stats.Hit, 1, 0)
			time.Sleep(50 * time.Millisecond)
		}
		b.expect(`$$("#charts path.line").map(p => /^M[-\d.,eL]+$/.test(p.getAttribute("d"))).join()`, "true,true,true")
		b.expect(`String(performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin)))`, "true")

		f.Close()
		b.expect(`$("#error").innerText.slice(0, 30)`, "These figures are not current.")
	})

	run("sorting and searching", Options{}, func(_ *testing.T, _ fixture, url string) {
		b.open(url)
		b.expect(statements, "SELECT hot|"+markup)
		b.eval(`$("[data-sort=bypasses]").click()`)
		b.expect(statements, markup+"|SELECT hot")
		b.eval(`$("[data-sort=bypasses]").click()`)
		b.expect(statements, "SELECT hot|"+markup)
		b.eval(`$("#search").focus()`)
		b.call("Input.insertText", map[string]any{"text": "BOLD"})
		b.expect(statements, markup)
	})

	run("shadow mode", Options{}, func(_ *testing.T, f fixture, url string) {
		f.proxy.set(stats.Health{Mode: "shadow", UpstreamUp: true})
		q := f.stats.Query(3, "SELECT shadowed")
		repeat(9, func() { q.Shadowed(true, time.Second) })
		q.Shadowed(false, time.Second)
		repeat(10, func() { q.ShadowedWithFeed(time.Second) })
		b.open(url)
		b.expect(`$$("#shadow:not([hidden]) .value").map(e => e.innerText).join("|")`, "70%|10 s|1|80%")
	})

	run("token", Options{Token: "sesame"}, func(_ *testing.T, _ fixture, url string) {
		b.open(url)
		b.expect(`[$("#login").checkVisibility(), $("main").checkVisibility()].join()`, "true,false")
		b.eval(`$("#token").value = "wrong"; $("#login button").click()`)
		b.expect(`$("#error").innerText`, "the admin token is missing or wrong")
		b.eval(`$("#token").value = "sesame"; $("#login button").click()`)
		b.expect(statements, "SELECT hot|"+markup)
	})

	run("another site", Options{}, func(t *testing.T, f fixture, url string) {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>other") }))
		defer other.Close()
		b.open(other.URL + "/")
		b.expect(fmt.Sprintf(`Promise.allSettled([
			fetch("%sapi/queries"),
			fetch("%[1]sapi/purge", {method: "POST", mode: "no-cors", body: "{}"}),
			fetch("%[1]sapi/purge", {method: "POST", headers: {"Content-Type": "application/json"}, body: "{}"}),
		]).then(all => all.map(a => a.status).join())`, url), "rejected,rejected,rejected")
		if purges := f.proxy.purged(); len(purges) > 0 {
			t.Errorf("purged %v", purges)
		}
	})
}
