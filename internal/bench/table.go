package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// blank stands where there is no figure.
const blank = "-"

var headings = []string{"Case", "Target", "Per second", "Spread", "pgmemo ÷ this", "p50", "p99", "Longest", "Hits", "Peak RSS", "CPU"}

// writeTable prints one suite, leaving out the columns that it has no figures for.
func writeTable(w io.Writer, outcomes []outcome) {
	if len(outcomes) == 0 {
		return
	}
	var lines [][]string
	for _, o := range outcomes {
		lines = append(lines, o.cells()...)
	}
	rule := slices.Repeat([]string{"--:"}, len(headings))
	rule[0], rule[1] = "---", "---"
	fmt.Fprintf(w, "\n### %s\n\n", outcomes[0].suite)
	for _, line := range slices.Concat([][]string{headings, rule}, lines) {
		for column, cell := range line {
			if slices.ContainsFunc(lines, func(l []string) bool { return l[column] != blank }) {
				fmt.Fprintf(w, "| %s ", cell)
			}
		}
		fmt.Fprintln(w, "|")
	}
}

// cells compares each row with the case's first pgmemo.
func (o outcome) cells() (lines [][]string) {
	reference := slices.IndexFunc(o.rows, func(r row) bool { return r.target.kind == kindPgmemo })
	for i, r := range o.rows {
		s, ratio := r.summary(), blank
		if reference >= 0 && reference != i && s.rate > 0 {
			ratio = figure("%.2fx", o.rows[reference].summary().rate/s.rate)
		}
		line := []string{"", r.target.label, formatRate(s.rate), figure("%.0f%%", 100*r.spread()), ratio,
			formatTime(s.p50), formatTime(s.p99), formatTime(s.longest), s.reads.String(),
			figure("%.0f MB", float64(s.peakRSS)/(1<<20)), figure("%.1f%%", 100*s.cpu)}
		if i == 0 {
			line[0] = o.name
		}
		if r.err != nil {
			line[2] = "failed"
		}
		lines = append(lines, line)
	}
	return lines
}

// summary is empty for a target that failed in any round.
func (r row) summary() sample {
	if r.err != nil {
		return sample{}
	}
	return median(r.samples)
}

// spread is the distance from the slowest round to the fastest, as a share of the median.
func (r row) spread() float64 {
	rate := r.summary().rate
	if rate == 0 {
		return 0
	}
	least, most := rate, rate
	for _, s := range r.samples {
		least, most = min(least, s.rate), max(most, s.rate)
	}
	return (most - least) / rate
}

func figure(format string, value float64) string {
	if value == 0 {
		return blank
	}
	return fmt.Sprintf(format, value)
}

func formatRate(rate float64) string {
	if rate < 100 {
		return figure("%.3g", rate)
	}
	return humanize.Comma(int64(math.Round(rate)))
}

func formatTime(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return figure("%.0f µs", float64(d)/float64(time.Microsecond))
	case d < time.Second:
		return strings.Replace(figure("%.1f ms", float64(d)/float64(time.Millisecond)), ".0 ", " ", 1)
	}
	return figure("%.2f s", d.Seconds())
}
