package feed

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/wire"
)

const (
	// maxLine is how much of one change is kept. Keys further into a row count as unknown.
	maxLine = 1 << 20
	// maxQueued bounds what is decoded ahead of the session; the rest waits in the server.
	maxQueued = 256
	// readInterval is the least time between reads of a busy stream that pgmemo keeps up with.
	readInterval = time.Millisecond

	// The messages inside CopyData, and their sizes up to any text.
	xLogData, xLogDataSize   = 'w', 25
	keepalive, keepaliveSize = 'k', 18
	statusUpdate             = 'r'
)

// event says that every commit up to position has been delivered, perhaps this one last.
type event struct {
	position uint64
	commit   *transaction
}

// stream reads the replication connection.
type stream struct {
	conn    net.Conn
	timeout time.Duration
	events  chan event
	// begun counts the transactions whose decoding has started.
	begun atomic.Uint64
	// heard is set by each read from the server.
	heard atomic.Bool

	// The rest belongs to the goroutine in read.
	decoder  decoder
	change   change
	open     *transaction
	position uint64
	// lastRead and lastBegun are the time and the count of begun at the end of the last read.
	lastRead  time.Time
	lastBegun uint64
}

// startStream takes the connection over, and asks for the slot's changes.
func startStream(ctx context.Context, f *Feed, conn *pgconn.PgConn, slotName string) (*stream, error) {
	utf8 := conn.ParameterStatus("server_encoding") == "UTF8"
	if err := conn.SyncConn(ctx); err != nil {
		return nil, err
	}
	s := &stream{
		conn:    conn.Conn(),
		timeout: f.silence,
		events:  make(chan event, maxQueued),
		decoder: decoder{options: &f.Options, utf8: utf8},
	}
	return s, s.send(wire.AppendText(nil, wire.Query, "START_REPLICATION SLOT "+slotName+" LOGICAL 0/0"))
}

// read delivers events until the connection fails or passes its deadline.
func (s *stream) read(ctx context.Context) error {
	reader := wire.NewReader(s.conn, math.MaxInt32, wire.CopyData)
	var long []byte
	return reader.Pump(func() error {
		s.heard.Store(true)
		for {
			kind, m, err := reader.Next()
			if err != nil {
				return err
			}
			if m == nil {
				s.pace(reader)
				return nil
			}
			if kind == wire.Rest || reader.Streaming() {
				long = append(long, m[:min(len(m), maxLine-len(long))]...)
				if !reader.Streaming() {
					err = s.copyData(ctx, long[wire.HeaderSize:], len(long) == maxLine)
					long = long[:0]
				}
			} else {
				err = s.message(ctx, kind, m[wire.HeaderSize:])
			}
			if err != nil {
				return err
			}
		}
	})
}

// pace lets commits gather while they come thick and fast, so that each does not cost a wake-up.
func (s *stream) pace(reader *wire.Reader) {
	if gap := time.Since(s.lastRead); gap < readInterval && reader.Drained() && s.begun.Load() > s.lastBegun {
		time.Sleep(readInterval - gap)
	}
	s.lastRead, s.lastBegun = time.Now(), s.begun.Load()
}

func (s *stream) message(ctx context.Context, kind byte, body []byte) error {
	switch kind {
	case wire.CopyData:
		return s.copyData(ctx, body, false)
	case wire.ErrorResponse:
		var response pgproto3.ErrorResponse
		if err := response.Decode(body); err != nil {
			return err
		}
		return pgconn.ErrorResponseToPgError(&response)
	case wire.CopyDone, wire.CommandComplete:
		return errors.New("the server ended the stream")
	}
	return nil
}

func (s *stream) copyData(ctx context.Context, data []byte, cut bool) error {
	switch {
	case len(data) >= xLogDataSize && data[0] == xLogData:
		return s.line(ctx, binary.BigEndian.Uint64(data[1:]), data[xLogDataSize:], cut)
	case len(data) >= keepaliveSize && data[0] == keepalive:
		position := binary.BigEndian.Uint64(data[1:])
		if wantsReply := data[keepaliveSize-1] != 0; wantsReply {
			if err := s.send(appendStatus(nil, position, 0, false)); err != nil {
				return err
			}
		}
		if position <= s.position || s.open != nil {
			return nil
		}
		return s.deliver(ctx, event{position: position})
	}
	return fmt.Errorf("unexpected replication message of %d bytes", len(data))
}

// line takes one line of the plugin's output. For a commit, position is the end of its record.
func (s *stream) line(ctx context.Context, position uint64, text []byte, cut bool) error {
	err := s.change.parse(text, cut)
	switch action := s.change.action; {
	case action == actMessage:
	case (action == actBegin) != (s.open == nil), err != nil && (action == actBegin || action == actCommit):
		return errSyntax
	case err != nil:
		s.open.anything = true
	case action == actBegin:
		s.open = transactions.Get().(*transaction)
		s.open.xid, s.open.serial = s.change.xid, s.begun.Add(1)
		s.open.set.OnArrival = s.decoder.options.OnArrival
	case action == actCommit:
		commit := s.open
		s.open, commit.received = nil, time.Now()
		return s.deliver(ctx, event{position, commit})
	default:
		s.decoder.record(s.open, &s.change)
	}
	return nil
}

func (s *stream) deliver(ctx context.Context, e event) error {
	s.position = e.position
	select {
	case s.events <- e:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// acknowledge lets the slot move on to position, and asks for a sign of life.
//
// A sender whose flush position is zero is never chosen as a synchronous standby.
// So the position is withdrawn in the same write, and a reload that makes
// synchronous_standby_names match finds nothing to count before the next probe ends the stream.
func (s *stream) acknowledge(position uint64) error {
	return s.send(appendStatus(appendStatus(nil, position, position, false), position, 0, true))
}

func (s *stream) send(messages []byte) error {
	if err := s.conn.SetWriteDeadline(time.Now().Add(s.timeout)); err != nil {
		return err
	}
	_, err := s.conn.Write(messages)
	return err
}

var postgresEpoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func appendStatus(dst []byte, written, flushed uint64, wantReply bool) []byte {
	const applied, size = 0, 4 + 1 + 4*8 + 1
	dst = append(dst, wire.CopyData, 0, 0, 0, size, statusUpdate)
	for _, field := range [...]uint64{written, flushed, applied, uint64(time.Since(postgresEpoch).Microseconds())} {
		dst = binary.BigEndian.AppendUint64(dst, field)
	}
	if wantReply {
		return append(dst, 1)
	}
	return append(dst, 0)
}
