package cli

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgmemo/pgmemo/internal/config"
	"github.com/pgmemo/pgmemo/internal/login"
)

const connectTimeout = 10 * time.Second

// gate reads the upstream's connection string and the certificates, as serve would.
func (s *settings) gate() (*login.Gate, error) {
	gate, err := login.New(login.Options{Upstream: s.Upstream}, login.Policy{CertFile: s.TLS.Cert, KeyFile: s.TLS.Key, RequireTLS: s.TLS.Require})
	if err != nil {
		return nil, Exit{ExitUsage, err}
	}
	return gate, nil
}

func (s *settings) wantsFeed(database string) bool {
	return s.Feed.Mode != config.FeedOff && (len(s.Feed.Databases) == 0 || slices.Contains(s.Feed.Databases, database))
}

func connect(ctx context.Context, own *pgconn.Config) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return pgconn.ConnectConfig(ctx, own)
}

// ask returns a query's rows as text.
func ask(ctx context.Context, conn *pgconn.PgConn, sql string, params ...string) ([][]string, error) {
	var values [][]byte
	for _, param := range params {
		values = append(values, []byte(param))
	}
	result := conn.ExecParams(ctx, sql, values, nil, nil, nil).Read()
	rows := make([][]string, len(result.Rows))
	for i, row := range result.Rows {
		for _, value := range row {
			rows[i] = append(rows[i], string(value))
		}
	}
	return rows, result.Err
}
