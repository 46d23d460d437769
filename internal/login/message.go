package login

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/wire"
)

const (
	authentication = 'R'
	// passwordMessage is the type of every answer to a challenge.
	passwordMessage = 'p'
	// maxMessage is Postgres's limit on a password or token, with its length word.
	maxMessage = 65535 + 4

	refusalTimeout = time.Second
)

const (
	codeProtocolViolation    = "08P01"
	codeNotSupported         = "0A000"
	codeBadEncoding          = "22021"
	codeInvalidAuthorization = "28000"
	codeInvalidPassword      = "28P01"
	codeCannotConnectNow     = "57P03"
)

var errLength = refusal(codeProtocolViolation, "invalid message length during login")

// readMessage reads one message and not a byte more.
func readMessage(r io.Reader) (wire.Message, error) {
	var header [wire.HeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(header[1:])
	if length < 4 || length > maxMessage {
		return nil, errLength
	}
	m := make(wire.Message, 1+length)
	copy(m, header[:])
	_, err := io.ReadFull(r, m.Body())
	return m, err
}

func appendMessage(dst []byte, kind byte, body []byte) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, kind), uint32(4+len(body)))
	return append(dst, body...)
}

// challenge is an Authentication message. Its kind is one of pgproto3's AuthType constants.
type challenge struct {
	kind uint32
	data []byte
}

func (c challenge) append(dst []byte) []byte {
	return appendMessage(dst, authentication, append(binary.BigEndian.AppendUint32(nil, c.kind), c.data...))
}

// refusal is a reason to end a login that the client may be told.
func refusal(code, format string, args ...any) error {
	return &pgconn.PgError{Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: code, Message: fmt.Sprintf(format, args...)}
}

// verdict is a refusal by Postgres, which reaches the client byte for byte.
type verdict struct {
	*pgconn.PgError
	message wire.Message
}

func (v *verdict) Unwrap() error { return v.PgError }

func decodeVerdict(m wire.Message) error {
	var response pgproto3.ErrorResponse
	if err := response.Decode(m.Body()); err != nil {
		return fmt.Errorf("reading an error from Postgres: %w", err)
	}
	return &verdict{pgconn.ErrorResponseToPgError(&response), m}
}

// sqlstate returns the code of a refusal or verdict, and "" for any other error.
func sqlstate(err error) string {
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refused.Code
	}
	return ""
}

// appendFailure appends what a client is told of err. Addresses and pgmemo's own login are left to the log.
func appendFailure(dst []byte, err error) []byte {
	if v, ok := errors.AsType[*verdict](err); ok {
		return append(dst, v.message...)
	}
	report := wire.Report{Severity: "FATAL", Code: codeCannotConnectNow, Message: "pgmemo cannot reach Postgres; try again"}
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		report.Code, report.Message = refused.Code, refused.Message
	}
	return report.Append(dst, wire.ErrorResponse)
}

// Refuse sends a client a fatal error. The caller closes the connection.
func Refuse(conn net.Conn, sqlstate, message string) {
	sendLast(conn, appendFailure(nil, refusal(sqlstate, "%s", message)))
}

// sendLast has a deadline of its own, since the login's may be the reason for the refusal.
func sendLast(conn net.Conn, messages []byte) {
	_ = conn.SetWriteDeadline(time.Now().Add(refusalTimeout))
	_, _ = conn.Write(messages)
}
