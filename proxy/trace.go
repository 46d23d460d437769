package proxy

import (
	"fmt"
	"log/slog"

	"github.com/pgmemo/pgmemo/cache"
	"github.com/pgmemo/pgmemo/internal/query"
	"github.com/pgmemo/pgmemo/internal/stats"
	"github.com/pgmemo/pgmemo/wire"
)

// trace is the debug log's line for one statement.
type trace struct {
	started      cache.Time
	shape        *query.Shape
	outcome      stats.Outcome
	reason, rule string
}

func (s *session) startTrace(c *call) {
	if s.server.log.Enabled(s.ctx, slog.LevelDebug) {
		c.trace = &trace{started: cache.Now(), shape: c.shape}
	}
}

// explain tells the debug log, and a client that has set pgmemo.debug, what becomes of a statement.
func (s *session) explain(c *call, outcome stats.Outcome, reason string) {
	if c.trace == nil && !s.settings.debug {
		return
	}
	rule := ""
	if c.policy != nil {
		rule = c.policy.Rule
	}
	if c.trace != nil {
		c.trace.outcome, c.trace.reason, c.trace.rule = outcome, reason, rule
	}
	if !s.settings.debug || outcome == stats.Other && s.settings.state == nil || s.drain() != nil {
		return
	}
	text := "pgmemo: " + outcome.String()
	if outcome == stats.Bypass && c.plan != nil && reason == c.plan.Bypass && c.plan.Detail != "" {
		reason += ": " + c.plan.Detail
	}
	if reason != "" {
		text += " (" + reason + ")"
	}
	text += ", fingerprint " + stats.FormatFingerprint(c.shape.Fingerprint)
	if rule != "" {
		text += fmt.Sprintf(", rule %q", rule)
	}
	s.out.Buf = wire.Report{Severity: "NOTICE", Code: "00000", Message: text}.Append(s.out.Buf, wire.NoticeResponse)
}

func (s *session) logStatement(t *trace) {
	s.db.log.Debug("statement", "user", s.origin.user, "fingerprint", stats.FormatFingerprint(t.shape.Fingerprint),
		"statement", t.shape.Display, "outcome", t.outcome.String(), "reason", t.reason, "rule", t.rule, "duration", since(t.started))
}
