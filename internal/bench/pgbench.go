package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pgmemo/pgmemo/internal/shop"
)

const (
	simple   = "simple"
	extended = "extended"
	prepared = "prepared"

	usualClients = 16
)

// script is a pgbench script and its weight in a mix.
type script struct {
	text   string
	weight int
}

func inline(text string) []script { return []script{{text, 1}} }

func shopScript(name string) string {
	text, err := shop.Scripts.ReadFile("scripts/" + name + ".sql")
	if err != nil {
		panic(err)
	}
	return string(text)
}

// pgbench is one way to call it.
type pgbench struct {
	scripts []script
	mode    string
	clients int // usualClients if 0
	// logAll logs every transaction's time. Otherwise it is one in twenty, so that logging does not slow the client.
	logAll bool
	// settled leaves out of the times each client's first transaction, which meets a cold backend.
	settled bool
	// transactions is how many each client runs, in place of running for the turn's length.
	transactions int
	tls          bool
	flags        []string
}

var pgbenchRate = regexp.MustCompile(`(?m)^tps = ([\d.]+)`)

func (p pgbench) run(ctx context.Context, t turn) (sample, error) {
	dir, err := os.MkdirTemp(t.dir, "pgbench-")
	if err != nil {
		return sample{}, err
	}
	defer os.RemoveAll(dir)
	args := []string{"--no-vacuum", "--protocol", p.mode, "--client", strconv.Itoa(cmp.Or(p.clients, usualClients)),
		"--log", "--log-prefix", filepath.Join(dir, "log")}
	if !p.logAll {
		args = append(args, "--sampling-rate=0.05")
	}
	if p.transactions > 0 {
		args = append(args, "--transactions", strconv.Itoa(p.transactions))
	} else {
		args = append(args, "--time", strconv.Itoa(t.seconds))
	}
	for i, s := range p.scripts {
		path := filepath.Join(dir, fmt.Sprint(i, ".sql"))
		if err := os.WriteFile(path, []byte(s.text), 0o644); err != nil {
			return sample{}, err
		}
		args = append(args, "--file", fmt.Sprint(path, "@", s.weight))
	}
	address := url(t.port)
	if p.tls {
		address = strings.Replace(address, "sslmode=disable", "sslmode=require", 1)
	}
	report, err := output(ctx, t.pgbenchPath(), append(append(args, p.flags...), address)...)
	if err != nil {
		return sample{}, err
	}
	rate, err := findNumber(pgbenchRate, report)
	if err != nil {
		return sample{}, err
	}
	logs, _ := filepath.Glob(filepath.Join(dir, "log.*"))
	if len(logs) != 1 {
		return sample{}, fmt.Errorf("pgbench wrote %d logs, not one", len(logs))
	}
	log, err := os.ReadFile(logs[0])
	if err != nil {
		return sample{}, err
	}
	if p.settled {
		log = firstTransactions.ReplaceAll(log, nil)
	}
	latencies, err := microseconds(string(log), 2)
	return summarize(rate, latencies, p.logAll), err
}

var firstTransactions = regexp.MustCompile(`(?m)^\d+ [01] .*\n`)

func findNumber(pattern *regexp.Regexp, report string) (float64, error) {
	m := pattern.FindStringSubmatch(report)
	if m == nil {
		return 0, fmt.Errorf("nothing like %s in:\n%s", pattern, tail(report))
	}
	return strconv.ParseFloat(m[1], 64)
}

// microseconds reads one column, counted from 0, of a log with a line for each operation.
func microseconds(log string, column int) (latencies []time.Duration, err error) {
	for line := range strings.Lines(log) {
		fields := strings.Fields(line)
		if len(fields) <= column {
			return nil, fmt.Errorf("no time in the log line %q", line)
		}
		n, err := strconv.ParseUint(fields[column], 10, 40)
		if err != nil {
			return nil, fmt.Errorf("no time in the log line %q", line)
		}
		latencies = append(latencies, time.Duration(n)*time.Microsecond)
	}
	return latencies, nil
}
