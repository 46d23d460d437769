package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"syscall"
)

const (
	smallBuffer = 2 << 10
	// bulkBuffer is the size to which a buffer grows while reads keep filling it.
	bulkBuffer = 256 << 10
	// keptBuffer is the most that a quiet connection holds on to.
	keptBuffer = 16 << 10
)

// Rest is the type that Next gives to the later pieces of a streamed message.
const Rest = 0

// LengthError says that a message declares an impossible or forbidden length.
type LengthError struct{ Length, Limit int64 }

func (e *LengthError) Error() string {
	if e.Length < 4 {
		return fmt.Sprintf("invalid message length %d", e.Length)
	}
	return fmt.Sprintf("a message of %d bytes is over the limit of %d", e.Length, e.Limit)
}

// Reader splits a stream into messages. Its buffer grows only as bytes arrive.
type Reader struct {
	source   io.Reader
	limit    int64
	streamed string

	buf        []byte
	start, end int
	// owed counts the bytes of a streamed message that are still to come.
	owed int
	// filled says that the last read took all the room it was given.
	filled bool
}

// NewReader returns a reader that refuses messages longer than limit, and hands
// over long messages of the streamed types in pieces instead of gathering them.
func NewReader(source io.Reader, limit int64, streamed ...byte) *Reader {
	return &Reader{source: source, limit: limit, streamed: string(streamed)}
}

// Next returns the next buffered message, or piece of one, and its type. It
// returns no bytes if more must be read first. The bytes last until the handler
// that was given to Pump returns.
func (r *Reader) Next() (kind byte, m Message, err error) {
	buffered := r.buf[r.start:r.end]
	if r.owed > 0 && len(buffered) > 0 {
		n := min(r.owed, len(buffered))
		r.owed -= n
		r.start += n
		return Rest, buffered[:n], nil
	}
	if len(buffered) < HeaderSize {
		return 0, nil, nil
	}
	kind = buffered[0]
	length := int64(int32(binary.BigEndian.Uint32(buffered[1:])))
	if length < 4 || length > r.limit {
		return kind, nil, &LengthError{length, r.limit}
	}
	if kind == Rest {
		return kind, nil, ErrMalformed
	}
	size := int(length) + 1
	if size > len(buffered) {
		if size <= keptBuffer || strings.IndexByte(r.streamed, kind) < 0 {
			return 0, nil, nil
		}
		r.owed, size = size-len(buffered), len(buffered)
	}
	r.start += size
	return kind, buffered[:size:size], nil
}

// Peek returns the type of the next message if its first byte is buffered, or else zero.
func (r *Reader) Peek() byte {
	if r.start == r.end || r.owed > 0 {
		return 0
	}
	return r.buf[r.start]
}

// Drained reports whether the last read took all that had arrived.
func (r *Reader) Drained() bool { return !r.filled }

// Streaming reports whether pieces of a message are still to come.
func (r *Reader) Streaming() bool { return r.owed > 0 }

// Pump calls handle after each read, until either fails. handle takes what it can through Next.
//
// Whoever wants Pump to stop sets a deadline on the connection: closing it
// waits for handle to return, and so must not be done from there.
func (r *Reader) Pump(handle func() error) error {
	if conn, ok := r.source.(syscall.Conn); ok {
		return r.pumpSocket(conn, handle)
	}
	for {
		room := r.room()
		n, readErr := r.source.Read(room)
		r.end, r.filled = r.end+n, n == len(room)
		if err := handle(); err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
	}
}

// pumpSocket saves the read that would only say EAGAIN, a third of the system
// calls of a request. A short read has emptied the socket, and inside one
// RawConn.Read the poller does not forget what arrives after it.
func (r *Reader) pumpSocket(conn syscall.Conn, handle func() error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	readAndHandle := func(fd uintptr) (stop bool) {
		room := r.room()
		n, err := readSocket(fd, room)
		switch {
		case err == syscall.EAGAIN: //nolint:errorlint // a bare errno
			return false
		case err == syscall.EINTR: //nolint:errorlint // a bare errno
			return true
		case err != nil:
			failure = err
		case n == 0:
			failure = io.EOF
		default:
			r.end, r.filled = r.end+n, n == len(room)
			mayEnd := !r.endsOnRequest()
			failure = handle()
			if failure == nil && !r.filled && !mayEnd {
				r.shrink()
				return false
			}
		}
		return true
	}
	for failure == nil {
		if err := raw.Read(readAndHandle); err != nil {
			return err
		}
	}
	return failure
}

// endsOnRequest reports whether the buffer ends with a Query, a Sync or a
// ReadyForQuery. An end of file that came with the data raises no new event, so
// the extra read is skipped only where the peer is about to be written to.
func (r *Reader) endsOnRequest() bool {
	buffered := r.buf[r.start:r.end]
	if r.owed > 0 {
		return false
	}
	var last byte
	for len(buffered) >= HeaderSize {
		size := 1 + int64(binary.BigEndian.Uint32(buffered[1:]))
		if size < HeaderSize || size > int64(len(buffered)) {
			return false
		}
		last, buffered = buffered[0], buffered[size:]
	}
	return len(buffered) == 0 && (last == Query || last == Sync || last == ReadyForQuery)
}

// room moves what is unread to the front, and returns the space behind it.
func (r *Reader) room() []byte {
	r.shrink()
	unread := r.buf[r.start:r.end]
	switch size := len(r.buf); {
	case len(unread) == size:
		r.buf = make([]byte, max(smallBuffer, r.grown(unread)))
	case r.filled && size < bulkBuffer:
		r.buf = make([]byte, min(4*size, bulkBuffer))
	case r.start == 0:
		return r.buf[r.end:]
	}
	r.start, r.end = 0, copy(r.buf, unread)
	return r.buf[r.end:]
}

// grown returns a larger size for a buffer that one incomplete message has filled.
func (r *Reader) grown(unread []byte) int {
	if len(unread) < HeaderSize {
		return 0
	}
	needed := 1 + int(binary.BigEndian.Uint32(unread[1:]))
	return min(4*len(unread), needed+smallBuffer)
}

// shrink lets go of a large buffer once traffic no longer needs it.
func (r *Reader) shrink() {
	if r.start == r.end && r.owed == 0 && len(r.buf) > keptBuffer && r.end < len(r.buf)/16 {
		r.buf, r.start, r.end = make([]byte, keptBuffer), 0, 0
	}
}
