package bench

import (
	"encoding/xml"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/config"
)

var usual = Options{Seconds: 1, Rounds: 1, Scale: 1, Targets: []string{kindPostgres, kindPgbouncer, kindPgpool, kindCeiling, kindPgmemo}}

func TestChoose(t *testing.T) {
	o := usual
	o.Case, o.Targets = "^overhead/buy", []string{kindPgmemo, kindPgbouncer}
	cases, err := choose(o)
	if err != nil || len(cases) != 2 || fmt.Sprint(cases[0], cases[0].targets) != "overhead/buy, simple [PgBouncer pgmemo pgmemo (feed off)]" {
		t.Errorf("got %v, %v", cases, err)
	}
	for want, spoil := range map[string]func(*Options){
		"no suite":  func(o *Options) { o.Suites = []string{"hit"} },
		"no case":   func(o *Options) { o.Case = "nothing" },
		"--case":    func(o *Options) { o.Case = "(" },
		"--seconds": func(o *Options) { o.Seconds = 0 },
	} {
		o := usual
		spoil(&o)
		if _, err := choose(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryPgmemoConfigIsValid(t *testing.T) {
	o := usual
	o.Suites = []string{"all"}
	cases, err := choose(o)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for _, c := range cases {
		for _, target := range c.targets {
			path, err := placement{Dir: dir, Pooled: target.pooled, Config: target.config, Redis: "redis://127.0.0.1"}.write("pgmemo.toml")
			if err == nil {
				_, err = config.Load(path, config.Overrides{})
			}
			if err != nil {
				t.Errorf("%s, %s: %v", c, target, err)
			}
		}
	}
}

func TestCeilingSpeaksEachProtocol(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() { _ = serveCeiling(listener) }()
	ctx := t.Context()
	conn, err := pgconn.Connect(ctx, url(listener.Addr().(*net.TCPAddr).Port))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, "SELECT "+strings.Repeat(" ", 10000)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	results = append(results, conn.ExecParams(ctx, "SELECT", nil, nil, nil, nil).Read(), conn.ExecPrepared(ctx, "s", nil, nil, nil).Read())
	for i, r := range results {
		if r.Err != nil || len(r.Rows) != 1 || string(r.Rows[0][1]) != "product 2500" {
			t.Errorf("result %d: %+v", i, r)
		}
	}
}

func TestPercentiles(t *testing.T) {
	var log strings.Builder
	for us := 200; us > 0; us-- {
		fmt.Fprintln(&log, 3, 17, us, 0, 1700000000, 123456)
	}
	latencies, err := microseconds(log.String(), 2)
	want := sample{rate: 5, p50: 100 * time.Microsecond, p99: 198 * time.Microsecond, longest: 200 * time.Microsecond}
	if got := summarize(5, latencies, true); err != nil || got != want {
		t.Errorf("got %#v, %v", got, err)
	}
	if _, err := microseconds("0 1 failed 0 1 2\n", 2); err == nil {
		t.Error("a failed transaction was given a time")
	}
}

const sysbenchReport = `
       value  ------------- distribution ------------- count
       0.100 |****************************************    60
       0.250 |**************************                  39
      12.500 |                                            1
    transactions:                        100  (49.50 per sec.)
    queries:                             1600 (792.00 per sec.)
`

func TestReadSysbench(t *testing.T) {
	got, err := readSysbench(sysbenchReport)
	if want := (sample{rate: 49.5, p50: 100 * time.Microsecond, p99: 250 * time.Microsecond}); err != nil || got != want {
		t.Errorf("got %#v, %v", got, err)
	}
}

func FuzzReports(f *testing.F) {
	f.Add(sysbenchReport)
	f.Add("0 1 250 0 1 2\n")
	f.Fuzz(func(t *testing.T, report string) {
		latencies, _ := microseconds(report, 2)
		if s := summarize(1, latencies, true); s.p50 < 0 || s.p50 > s.p99 || s.p99 > s.longest {
			t.Errorf("percentiles out of order: %#v", s)
		}
		if s, _ := readSysbench(report); s.rate < 0 {
			t.Errorf("a negative rate: %#v", s)
		}
	})
}

func TestReport(t *testing.T) {
	outcomes := []outcome{{benchCase{suite: "hits", name: "a < b"}, []row{
		{target: postgres, samples: []sample{{rate: 1100, p50: 3 * time.Millisecond}, {rate: 900, p50: time.Millisecond}, {rate: 1000, p50: 2 * time.Millisecond}}},
		{target: pgpool, samples: []sample{{rate: 7}}, err: errors.New("crashed")},
		{target: pgmemo, samples: []sample{{rate: 2500, p50: 40 * time.Microsecond, reads: readCounts{99, 100}}}},
	}}}
	var table strings.Builder
	writeTable(&table, outcomes)
	const want = `
### hits

| Case | Target | Per second | Spread | pgmemo ÷ this | p50 | Hits |
| --- | --- | --: | --: | --: | --: | --: |
| a < b | Postgres | 1,000 | 20% | 2.50x | 2 ms | - |
|  | Pgpool-II | failed | - | - | - | - |
|  | pgmemo | 2,500 | - | - | 40 µs | 99.0% |
`
	if table.String() != want {
		t.Errorf("got%s\nwant%s", table.String(), want)
	}

	var chart struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(drawChart(outcomes), &chart); err != nil || fmt.Sprint(chart.Bars[1:]) != "[{172.0} {0.0} {430.0}]" {
		t.Errorf("bars %v, %v", chart.Bars, err)
	}
}
