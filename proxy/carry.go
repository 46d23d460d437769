package proxy

import (
	"slices"

	"github.com/pgmemo/pgmemo/wire"
)

const (
	resetSQL = "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL"
	setSQL   = `select pg_catalog.set_config(pg_catalog.convert_from($1, 'UTF8'), pg_catalog.convert_from($2, 'UTF8'), false) is null`
	// maxPrepared is how many statements of earlier clients a pooled connection keeps.
	maxPrepared = 1024
)

// perTransaction settings are listed with those of the session, but do not last.
var perTransaction = []string{"transaction_isolation", "transaction_read_only", "transaction_deferrable"}

// carried is the list of settings that makes a new connection look like a session's. It is immutable.
type carried struct {
	settings [][2]string
	key      digest
	// custom has the names that a connection can never forget once it has seen these settings.
	custom []string
}

func newCarried(settings [][2]string, custom []string) *carried {
	var flat []string
	for _, setting := range settings {
		flat = append(flat, setting[:]...)
	}
	return &carried{settings: settings, key: digestOf(flat), custom: custom}
}

func (st *settings) carriedFrom(r *report, known *state) *carried {
	settings := slices.DeleteFunc(r.Set, func(s [2]string) bool { return slices.Contains(perTransaction, s[0]) })
	var custom []string
	for _, name := range slices.Sorted(slices.Values(st.touched)) {
		if value := known.values[name]; value != nil {
			settings, custom = append(settings, [2]string{name, *value}), append(custom, name)
		}
	}
	// These come last: the role may not be allowed to set the others.
	return newCarried(append(settings, [2]string{"session_authorization", r.SessionUser}, [2]string{"role", r.Role}), custom)
}

// canBecome reports whether a connection with these settings can be given the other ones and show no trace.
func (c *carried) canBecome(other *carried) bool {
	return !slices.ContainsFunc(c.custom, func(name string) bool { return !slices.Contains(other.custom, name) })
}

// handOver makes a newly attached link look like the session's own.
func (s *session) handOver() error {
	l, want := s.link, s.settings.carried
	if l.sequencesOf != nil && l.sequencesOf != s.origin {
		l.sequencesOf = nil
		s.sendReset("DISCARD SEQUENCES")
	}
	if len(l.prepared.named) > maxPrepared+len(s.statements.named) {
		clear(l.prepared.named)
		s.sendReset("DEALLOCATE ALL")
	}
	if l.applied.key == want.key {
		return nil
	}
	s.sendReset(resetSQL)
	for _, setting := range want.settings {
		s.sendOwn(setSQL, wire.BinaryArguments(setting[:]...), reply{vital: true})
	}
	s.sendOwnSync(reply{vital: true})
	// Nothing of the client's may run before its role is known to be in place.
	return s.drain()
}

func (s *session) sendReset(sql string) {
	s.link.prepared.unnamed = prepared{}
	s.up.Buf = wire.AppendText(s.up.Buf, wire.Query, sql)
	s.expect(reply{kind: wire.Query, hidden: true, vital: true})
}
