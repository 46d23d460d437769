// Package wire frames, reads and writes messages of the Postgres protocol
// without copying or decoding more than a relay needs. It holds no policy.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// HeaderSize is the length of a message's type byte and length word.
const HeaderSize = 5

// The types of message that a client sends.
const (
	Query        = 'Q'
	Parse        = 'P'
	Bind         = 'B'
	Describe     = 'D'
	Execute      = 'E'
	Close        = 'C'
	Flush        = 'H'
	Sync         = 'S'
	FunctionCall = 'F'
	Terminate    = 'X'
	CopyFail     = 'f'
)

// The types of message that both sides send.
const (
	CopyData = 'd'
	CopyDone = 'c'
)

// The types of message that a server sends.
const (
	ParseComplete        = '1'
	BindComplete         = '2'
	CloseComplete        = '3'
	ParameterDescription = 't'
	RowDescription       = 'T'
	NoData               = 'n'
	DataRow              = 'D'
	CommandComplete      = 'C'
	EmptyQueryResponse   = 'I'
	PortalSuspended      = 's'
	ErrorResponse        = 'E'
	NoticeResponse       = 'N'
	NotificationResponse = 'A'
	ParameterStatus      = 'S'
	ReadyForQuery        = 'Z'
	CopyInResponse       = 'G'
	BackendKeyData       = 'K'
)

// What Describe and Close refer to.
const (
	Statement = 'S'
	Portal    = 'P'
)

// The transaction statuses in ReadyForQuery.
const (
	Idle    = 'I'
	InBlock = 'T'
	Failed  = 'E'
)

// ErrMalformed says that a message's body does not fit its type.
var ErrMalformed = errors.New("invalid message format")

// Message is one whole message, header included.
type Message []byte

// Type returns the message's type byte.
func (m Message) Type() byte { return m[0] }

// Body returns what follows the header.
func (m Message) Body() []byte { return m[HeaderSize:] }

// Cut splits the first message from a run of whole ones.
func Cut(messages []byte) (first Message, rest []byte) {
	size := 1 + int(binary.BigEndian.Uint32(messages[1:]))
	return messages[:size], messages[size:]
}

// cursor reads a body's fields. After a short read it yields zeros and stays broken.
type cursor struct {
	rest   []byte
	broken bool
}

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest, c.broken = nil, true
		return nil
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) text() []byte {
	text := c.take(bytes.IndexByte(c.rest, 0))
	c.take(1)
	return text
}

func (c *cursor) uint8() byte {
	if b := c.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (c *cursor) uint16() uint16 {
	if b := c.take(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (c *cursor) uint32() uint32 {
	if b := c.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

// value reads a length and that many bytes, or nil for NULL.
func (c *cursor) value() []byte {
	size := int32(c.uint32())
	if size == -1 {
		return nil
	}
	return c.take(int(size))
}

func (c *cursor) end() error {
	if c.broken || len(c.rest) > 0 {
		return ErrMalformed
	}
	return nil
}
