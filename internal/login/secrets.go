package login

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// deniedFor is how long pgmemo waits before it looks for the grant again.
	deniedFor  = time.Minute
	maxSecrets = 10_000

	mayReadSQL = `SELECT pg_catalog.has_column_privilege('pg_catalog.pg_authid', 'rolname', 'SELECT')
		AND pg_catalog.has_column_privilege('pg_catalog.pg_authid', 'rolpassword', 'SELECT')`
	storedSQL = `SELECT rolpassword FROM pg_catalog.pg_authid WHERE rolname OPERATOR(pg_catalog.=) $1`
)

// secrets reads roles' stored passwords with pgmemo's own login. A stale one
// admits nobody, since Postgres checks each login too.
type secrets struct {
	own func() *pgconn.Config
	log *slog.Logger
	// reading keeps a crowd of logins to one connection of pgmemo's own.
	reading lock

	mu      sync.Mutex
	byRole  map[string]string
	granted bool
	checked time.Time
}

func newSecrets(own func() *pgconn.Config, log *slog.Logger) *secrets {
	return &secrets{own: own, log: log, reading: newLock(), byRole: map[string]string{}}
}

func (s *secrets) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.byRole)
	s.granted, s.checked = false, time.Time{}
}

func (s *secrets) grant() (granted, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.granted, s.granted || time.Since(s.checked) < deniedFor
}

// readable reports whether pgmemo may read stored passwords. It is the same
// for every role, so the method a client is offered does not tell which exist.
func (s *secrets) readable(ctx context.Context) bool {
	if granted, known := s.grant(); known {
		return granted
	}
	if s.reading.acquire(ctx) != nil {
		return false
	}
	defer s.reading.release()
	if granted, known := s.grant(); known {
		return granted
	}
	answer, err := s.query(ctx, mayReadSQL)
	if err != nil {
		s.log.Warn("cannot tell whether stored passwords may be read", "error", err)
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = answer == "t"
	if !s.granted && s.checked.IsZero() {
		s.log.Info("pgmemo's own login may not read pg_authid, so a login that cannot be relayed is asked for its password over TLS")
	}
	s.checked = time.Now()
	return s.granted
}

// try offers fits the role's stored password: the remembered one, and if that
// does not fit, the present one. A role with none has the empty string.
func (s *secrets) try(ctx context.Context, role string, fits func(stored string) bool) error {
	remembered := func() bool {
		s.mu.Lock()
		stored, ok := s.byRole[role]
		s.mu.Unlock()
		return ok && fits(stored)
	}
	if remembered() {
		return nil
	}
	if err := s.reading.acquire(ctx); err != nil {
		return err
	}
	defer s.reading.release()
	if remembered() {
		return nil
	}
	stored, err := s.query(ctx, storedSQL, []byte(role))
	if err != nil {
		s.forget() // the grant may be gone
		return err
	}
	if fits(stored) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.byRole) >= maxSecrets {
			clear(s.byRole)
		}
		s.byRole[role] = stored
	}
	return nil
}

// query keeps no connection: it is rare, and one would be in the way of renaming or copying the database.
func (s *secrets) query(ctx context.Context, sql string, args ...[]byte) (string, error) {
	conn, err := pgconn.ConnectConfig(ctx, s.own())
	if err != nil {
		return "", ownFailure(err)
	}
	defer conn.Close(ctx)
	result := conn.ExecParams(ctx, sql, args, nil, nil, nil).Read()
	// A name that is not text in the database's encoding is no role's.
	if result.Err != nil && sqlstate(result.Err) != codeBadEncoding {
		return "", ownFailure(result.Err)
	}
	if len(result.Rows) == 0 {
		return "", nil
	}
	return string(result.Rows[0][0]), nil
}
