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
	// lookoutInterval is about the longest that a scan holds up a statement which needs its table.
	lookoutInterval = 100 * time.Millisecond
)

var (
	errKeyType  = errors.New("the column holds a value that is not of its key type")
	errInTheWay = errors.New("a statement is waiting for the scan's lock")
)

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

const blockingSQL = `select from pg_locks where not granted and locktype = 'relation' and $1 = any (pg_blocking_pids(pid))`

// lookOut returns errInTheWay once a statement waits for this source. Every
// later query of the table would queue behind that one until the scan was over.
func (s *source) lookOut(ctx context.Context) error {
	pid := [][]byte{strconv.AppendUint(nil, uint64(s.conn.PID()), 10)}
	lookout, err := openSource(ctx, s.Options)
	if err != nil {
		return err
	}
	defer lookout.close()
	for ticks := time.Tick(lookoutInterval); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticks:
		}
		switch result := lookout.conn.ExecParams(ctx, blockingSQL, pid, nil, nil, nil).Read(); {
		case result.Err != nil:
			return result.Err
		case len(result.Rows) > 0:
			return errInTheWay
		}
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
