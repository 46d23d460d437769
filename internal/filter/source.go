package filter

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	connectTimeout   = 10 * time.Second
	progressInterval = 5 * time.Second
)

var errKeyType = errors.New("the column holds a value that is not of its key type")

// source reads the column.
type source struct {
	*Options
	conn *pgconn.PgConn
	// column and table are quoted.
	column, table string
}

func openSource(ctx context.Context, o *Options) (*source, error) {
	config := o.Conn.Copy()
	config.RuntimeParams = map[string]string{}
	maps.Copy(config.RuntimeParams, o.Conn.RuntimeParams)
	maps.Copy(config.RuntimeParams, map[string]string{
		// A policy that would hide rows from the scan makes it fail instead.
		"row_security":                  "off",
		"client_encoding":               "UTF8",
		"search_path":                   "pg_catalog",
		"default_transaction_isolation": "read committed",
		"statement_timeout":             "0",
		"idle_session_timeout":          "0",
	})
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, config)
	return &source{
		Options: o,
		conn:    conn,
		column:  pgx.Identifier{o.Column}.Sanitize(),
		table:   pgx.Identifier{o.Schema, o.Table}.Sanitize(),
	}, err
}

// close also waits for the cancel request that follows an interrupted statement.
func (s *source) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.conn.Close(ctx)
	select {
	case <-s.conn.CleanupDone():
	case <-ctx.Done():
		_ = s.conn.Conn().Close()
	}
}

func (s *source) count(ctx context.Context) (uint64, error) {
	result := s.conn.ExecParams(ctx, "select count("+s.column+") from "+s.table, nil, nil, nil, nil).Read()
	if result.Err != nil {
		return 0, result.Err
	}
	return strconv.ParseUint(string(result.Rows[0][0]), 10, 64)
}

// scan adds every key that is visible now. expected is only for the log.
func (s *source) scan(ctx context.Context, into *bloom, expected uint64) error {
	sql := "select " + s.column + " from " + s.table + " where " + s.column + " is not null"
	rows := s.conn.ExecParams(ctx, sql, nil, nil, nil, nil)
	logged := time.Now()
	for scanned := uint64(1); rows.NextRow(); scanned++ {
		v, ok := s.Class.FromText(rows.Values()[0])
		if !ok {
			return errKeyType
		}
		into.add(v)
		if scanned%4096 == 0 && time.Since(logged) > progressInterval {
			logged = time.Now()
			s.Log.Info("building a key filter", "scanned", scanned, "rows", expected)
		}
	}
	_, err := rows.Close()
	return err
}
