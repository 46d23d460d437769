package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Check says what would keep pgmemo from working, or from working well.
type Check struct {
	Source       Source
	Strict, JSON bool
}

// The statuses of a finding.
const (
	passed = "ok"
	warned = "warn"
	failed = "fail"
)

type finding struct {
	Check    string `json:"check"`
	Database string `json:"database,omitempty"`
	Status   string `json:"status"`
	Detail   string `json:"detail"`
	Remedy   string `json:"remedy,omitempty"`
}

// Run prints the findings. Its error carries the exit code.
func (c Check) Run(ctx context.Context, out io.Writer) error {
	findings, err := c.examine(ctx)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	exit := Exit{}
	if err != nil {
		findings = []finding{{Check: "config", Status: failed, Detail: err.Error()}}
		exit.Code = ExitUsage
	} else if slices.ContainsFunc(findings, func(f finding) bool { return f.Status == failed || c.Strict && f.Status == warned }) {
		exit.Code = ExitFailed
	}
	if c.JSON {
		err = printJSON(out, map[string]any{"ok": exit.Code == 0, "findings": findings})
	} else {
		err = printFindings(out, findings)
	}
	if err != nil || exit.Code == 0 {
		return err
	}
	return exit
}

// examine fails only if the configuration is wrong.
func (c Check) examine(ctx context.Context) ([]finding, error) {
	s, err := c.Source.load()
	if err != nil {
		return nil, err
	}
	gate, err := s.gate()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	e := examination{settings: s}
	e.note("config", passed, fmt.Sprintf("%s: mode %s, rules %d, filters %d", cmp.Or(c.Source.Path, "no file"), s.Mode, len(s.Rules), len(s.Filters)), "")
	for i, name := range s.databases(gate.Own("").Database) {
		if !e.examineDatabase(ctx, gate.Own(name), i == 0) && i == 0 {
			break
		}
	}
	e.database = ""
	e.redis(ctx)
	return e.findings, nil
}

// databases lists the upstream's own database, then the others that the configuration names.
func (s *settings) databases(own string) []string {
	named := slices.Clone(s.Feed.Databases)
	for _, r := range s.Rules {
		named = append(named, r.Database)
	}
	for _, f := range s.Filters {
		named = append(named, f.Database)
	}
	slices.Sort(named)
	return append([]string{own}, slices.DeleteFunc(slices.Compact(named), func(name string) bool { return name == "" || name == own })...)
}

func printFindings(out io.Writer, findings []finding) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, f := range findings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.Replace(f.Status, failed, "FAIL", 1), f.Check, oneLine(f.Detail))
		if f.Remedy != "" {
			fmt.Fprintf(table, "\t\t→ %s\n", oneLine(f.Remedy))
		}
	}
	return table.Flush()
}
