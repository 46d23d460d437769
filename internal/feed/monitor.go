package feed

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// monitor asks the server about itself over an ordinary connection.
type monitor struct {
	conn    *pgconn.PgConn
	timeout time.Duration

	pageSize, segmentSize uint64
}

// probe is the server's state at some moment after `sent`.
type probe struct {
	sent     time.Time
	snapshot snapshot
	// position lies at or past the commit record of everything that the snapshot shows.
	position uint64
}

// The snapshot is the statement's, so it is taken before the position is read.
const probeSQL = `select pg_current_snapshot(), pg_current_wal_insert_lsn() - '0/0', current_setting('synchronous_standby_names')`

func (m *monitor) prepare(ctx context.Context) error {
	row, err := m.row(ctx, `select pg_size_bytes(current_setting('wal_segment_size')), current_setting('wal_block_size')`)
	if err != nil {
		return err
	}
	m.segmentSize, m.pageSize = uint64(number(row[0])), uint64(number(row[1]))
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	_, err = m.conn.Prepare(ctx, "probe", probeSQL, nil)
	return err
}

// probe fails if the feed could now be taken for a synchronous standby.
func (m *monitor) probe(ctx context.Context) (probe, error) {
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	p := probe{sent: time.Now()}
	row, err := onlyRow(m.conn.ExecPrepared(ctx, "probe", nil, nil, nil))
	if err != nil {
		return p, err
	}
	if couldMatch(string(row[2]), m.conn.ParameterStatus("application_name")) {
		return p, errSynchronous
	}
	if p.snapshot, err = parseSnapshot(string(row[0])); err != nil {
		return p, err
	}
	insert, err := strconv.ParseUint(string(row[1]), 10, 64)
	p.position = recordEnd(insert, m.pageSize, m.segmentSize)
	return p, err
}

// recordEnd turns the place of the next WAL record into the end of the last.
// They differ when the header of a page lies between them.
func recordEnd(insert, pageSize, segmentSize uint64) uint64 {
	const pageHeader, segmentHeader = 24, 40
	switch {
	case insert%segmentSize == segmentHeader:
		return insert - segmentHeader
	case insert%pageSize == pageHeader:
		return insert - pageHeader
	}
	return insert
}

// findSlot fails if the two connections have reached different servers.
func (m *monitor) findSlot(ctx context.Context, slotName string) error {
	row, err := m.row(ctx, `select exists (select from pg_replication_slots where slot_name = $1)`, slotName)
	if err == nil && !isTrue(row[0]) {
		return errTwoServers
	}
	return err
}

const costSQL = `select (select pg_current_wal_insert_lsn() - restart_lsn from pg_replication_slots where slot_name = $1),` + roomSQL

// cost returns the WAL that the slot retains, and fails unless that many slots and senders are free.
func (m *monitor) cost(ctx context.Context, slotName string, free int64) (retained int64, err error) {
	row, err := m.row(ctx, costSQL, slotName)
	if err != nil {
		return 0, err
	}
	return number(row[0]), checkRoom(row[1], row[2], free)
}

// A snapshot would not do here: it does not list the running transactions that are newer than the last to end.
const writersSQL = `select coalesce(array_agg(xid::text), '{}') from (
	select backend_xid from pg_stat_get_activity(null) a join pg_database d on d.oid = a.datid where datname = current_database()
	union all select transaction from pg_prepared_xacts where database = current_database()
) writers (xid) where xid::text is not null and ($1 = '' or xid::text = any (nullif($1, '')::text[]))`

const noWriters = "{}"

// writers returns, as an array literal, the database's open write transactions:
// all of them, or those that remain of an earlier answer.
func (m *monitor) writers(ctx context.Context, among string) (string, error) {
	row, err := m.row(ctx, writersSQL, among)
	if err != nil {
		return "", err
	}
	return string(row[0]), nil
}

// endSender ends the WAL sender, which may be waiting for a lock and deaf to its
// socket, and waits until it has gone. Its slot goes with it.
func (m *monitor) endSender(ctx context.Context, pid uint32, slotName string) error {
	// The slot's name proves that the process ID has not been reused.
	_, err := m.row(ctx, `select count(pg_terminate_backend(active_pid)) from pg_replication_slots where slot_name = $1`, slotName)
	for err == nil {
		var row [][]byte
		row, err = m.row(ctx, `select exists (select from pg_stat_get_activity($1))`, strconv.FormatUint(uint64(pid), 10))
		if err == nil && !isTrue(row[0]) {
			break
		}
		time.Sleep(2 * time.Millisecond)
	}
	return err
}

func (m *monitor) row(ctx context.Context, sql string, args ...string) ([][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	return queryRow(ctx, m.conn, sql, args...)
}

func queryRow(ctx context.Context, conn *pgconn.PgConn, sql string, args ...string) ([][]byte, error) {
	params := make([][]byte, len(args))
	for i, arg := range args {
		params[i] = []byte(arg)
	}
	return onlyRow(conn.ExecParams(ctx, sql, params, nil, nil, nil))
}

func onlyRow(reader *pgconn.ResultReader) ([][]byte, error) {
	result := reader.Read()
	if result.Err != nil {
		return nil, result.Err
	}
	if len(result.Rows) != 1 {
		return nil, fmt.Errorf("expected one row, got %d", len(result.Rows))
	}
	return result.Rows[0], nil
}

func isTrue(column []byte) bool { return string(column) == "t" }

// number reads an integer column. NULL reads as zero.
func number(column []byte) int64 {
	n, _ := strconv.ParseInt(string(column), 10, 64)
	return n
}
