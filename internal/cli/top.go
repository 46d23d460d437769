package cli

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pgmemo/pgmemo/internal/admin"
	"github.com/pgmemo/pgmemo/internal/stats"
)

// Top shows a running pgmemo's busiest queries.
type Top struct {
	Client admin.Client
	Sort   string
	Limit  int
	// Every is how often a terminal is redrawn. With 0, or off a terminal, Run prints once.
	Every time.Duration
	JSON  bool
}

type topReport struct {
	Stats   admin.Stats   `json:"stats"`
	Health  stats.Health  `json:"health"`
	Queries []admin.Query `json:"queries"`
}

// Run prints until ctx ends.
func (t Top) Run(ctx context.Context, out io.Writer) error {
	for {
		report, err := t.fetch(ctx)
		width, height := terminalSize(out)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case t.JSON:
			return printJSON(out, report)
		case t.Every <= 0 || width == 0:
			_, err = io.WriteString(out, report.String())
			return err
		}
		lines := strings.Split(report.String(), "\n")
		lines = lines[:min(len(lines), max(height-1, 1))]
		for i := range lines {
			lines[i] = clip(lines[i], width)
		}
		const clearScreen = "\x1b[H\x1b[2J"
		fmt.Fprint(out, clearScreen+strings.Join(lines, "\n")+"\n")
		select {
		case <-ctx.Done():
		case <-time.After(t.Every):
		}
	}
}

func (t Top) fetch(ctx context.Context) (*topReport, error) {
	var r topReport
	params := url.Values{"sort": {t.Sort}, "limit": {strconv.Itoa(t.Limit)}}
	for path, result := range map[string]any{"/api/stats": &r.Stats, "/api/health": &r.Health, "/api/queries?" + params.Encode(): &r.Queries} {
		if err := t.Client.Get(ctx, path, result); err != nil {
			return nil, err
		}
	}
	return &r, nil
}

func (r *topReport) String() string {
	var b strings.Builder
	s, h := &r.Stats, &r.Health
	fmt.Fprintf(&b, "mode %s, up %s, %d clients, cache %s of %s\n", h.Mode, s.Uptime.Round(time.Second), h.Clients,
		humanize.IBytes(uint64(h.Cache.Bytes)), humanize.IBytes(uint64(h.Cache.Capacity)))
	fmt.Fprintf(&b, "%d reads, %s hits, %s of database time saved\n", s.Reads, percent(s.HitRatio), brief(s.Saved))
	if h.Mode == "shadow" {
		hits, reads := s.Shadow.Matches+s.Shadow.Mismatches, float64(max(s.Reads, 1))
		fmt.Fprintf(&b, "shadow: %s would have hit, saving %s, with %d mismatches", percent(float64(hits)/reads), brief(s.Shadow.Saved), s.Shadow.Mismatches)
		if s.Shadow.FeedHits > 0 {
			fmt.Fprintf(&b, "; about %s with the change feed", percent(float64(hits+s.Shadow.FeedHits)/reads))
		}
		b.WriteByte('\n')
	}
	if !h.UpstreamUp {
		b.WriteString("the upstream is unreachable\n")
	}
	for _, d := range h.Databases {
		if d.Bypass != "" {
			fmt.Fprintln(&b, oneLine(fmt.Sprintf("%s: nothing is cached: %s", d.Name, d.Bypass)))
		} else if d.Feed.Reason != "" {
			fmt.Fprintln(&b, oneLine(fmt.Sprintf("%s: feed %s: %s", d.Name, d.Feed.State, d.Feed.Reason)))
		}
	}

	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nFINGERPRINT\tCALLS\tHITS\tSAVED\tUPSTREAM\tWHY NOT\tSTATEMENT")
	for _, q := range r.Queries {
		ratio := "-"
		if q.Reads > 0 {
			ratio = percent(q.HitRatio)
		}
		commonest, _, _ := strings.Cut(q.Why, " ×")
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\n", q.Fingerprint, q.Calls, ratio, brief(q.Saved), brief(q.Cost), commonest, oneLine(q.Statement))
	}
	table.Flush()
	return b.String()
}
