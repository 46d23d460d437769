package login

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
)

// The codes that stand in a startup packet in place of a protocol version.
const (
	cancelRequest = 1234<<16 | 5678
	sslRequest    = 1234<<16 | 5679
	gssRequest    = 1234<<16 | 5680
)

const (
	newestMinor  = 2
	tlsHandshake = 0x16 // the first byte of a TLS connection
	// These limits are Postgres's.
	maxStartup      = 10000 + 4
	maxCancelSecret = 256
	maxName         = 63
)

// Hello is what a client opened with: a cancel request, or else a login.
type Hello struct {
	// Conn replaces the accepted connection.
	Conn   net.Conn
	Cancel *CancelKey
	// User and Database are as Postgres takes them: defaulted, and cut to the longest name.
	User, Database string
	// Params holds the other startup parameters.
	Params map[string]string
	// Minor is the agreed minor version of the protocol.
	Minor uint16

	setup *setup
	// negotiation is the NegotiateProtocolVersion that is owed, if any.
	negotiation []byte
}

// CancelKey identifies a session in a cancel request.
type CancelKey struct {
	PID    uint32
	Secret []byte
}

// Accept reads a client's opening, with TLS if it asks for that, and tells it
// of anything wrong with it. The caller sets the deadline, and closes conn
// after an error. The error is io.EOF if the client left without a word.
func (g *Gate) Accept(conn net.Conn) (*Hello, error) {
	h := &Hello{Conn: conn, setup: g.setup.Load()}
	if err := h.read(); err != nil {
		if sqlstate(err) != "" {
			sendLast(h.Conn, appendFailure(nil, err))
		}
		return nil, err
	}
	return h, nil
}

func (h *Hello) read() error {
	var askedTLS, askedGSS bool
	for first := true; ; first = false {
		var header [4]byte
		if _, err := io.ReadFull(h.Conn, header[:]); err != nil {
			return err
		}
		if first && header[0] == tlsHandshake {
			if err := h.startDirectTLS(header[:]); err != nil {
				return err
			}
			continue
		}
		length := binary.BigEndian.Uint32(header[:])
		if length < 8 || length > maxStartup {
			return refusal(codeProtocolViolation, "invalid length of startup packet")
		}
		packet := make([]byte, length-4)
		if _, err := io.ReadFull(h.Conn, packet); err != nil {
			return err
		}
		var err error
		switch code, body := binary.BigEndian.Uint32(packet), packet[4:]; {
		case code == cancelRequest:
			return h.parseCancel(body)
		case code == sslRequest && !askedTLS:
			askedTLS = true
			err = h.answerSSLRequest()
		case code == gssRequest && !askedGSS:
			askedGSS = true
			_, err = h.Conn.Write([]byte{'N'})
		default:
			return h.parseStartup(code, body)
		}
		if err != nil {
			return err
		}
	}
}

func (h *Hello) offersTLS() bool {
	return h.setup.tls != nil && !encrypted(h.Conn) && !overUnixSocket(h.Conn)
}

func (h *Hello) answerSSLRequest() error {
	if !h.offersTLS() {
		_, err := h.Conn.Write([]byte{'N'})
		return err
	}
	if _, err := h.Conn.Write([]byte{'S'}); err != nil {
		return err
	}
	_, err := h.startTLS(h.Conn)
	return err
}

func (h *Hello) startDirectTLS(read []byte) error {
	if !h.offersTLS() {
		return errors.New("the client opened with TLS, which is not on offer")
	}
	conn, err := h.startTLS(&rewound{h.Conn, read})
	if err == nil && conn.ConnectionState().NegotiatedProtocol != alpn {
		return refusal(codeProtocolViolation, "a direct TLS connection must ask for the ALPN protocol %q", alpn)
	}
	return err
}

func (h *Hello) startTLS(raw net.Conn) (*tls.Conn, error) {
	conn := tls.Server(raw, h.setup.tls)
	if err := conn.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	h.Conn = conn
	return conn, nil
}

// rewound gives TLS back the bytes by which it was recognised.
type rewound struct {
	net.Conn
	unread []byte
}

func (r *rewound) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// parseCancel needs no TLS even where logins do, since most drivers cancel without it.
func (h *Hello) parseCancel(body []byte) error {
	if len(body) <= 4 || len(body) > 4+maxCancelSecret {
		return refusal(codeProtocolViolation, "invalid length of cancel request")
	}
	h.Cancel = &CancelKey{PID: binary.BigEndian.Uint32(body), Secret: body[4:]}
	return nil
}

func (h *Hello) parseStartup(version uint32, body []byte) error {
	major, minor := version>>16, uint16(version)
	if major != 3 {
		return refusal(codeNotSupported, "unsupported frontend protocol %d.%d: server supports 3.0 to 3.%d", major, minor, newestMinor)
	}
	h.Minor, h.Params = min(minor, newestMinor), map[string]string{}
	var unknown []string
	spelling := map[string]string{}
	for !bytes.Equal(body, []byte{0}) {
		name, rest, _ := bytes.Cut(body, []byte{0})
		value, rest, whole := bytes.Cut(rest, []byte{0})
		if len(name) == 0 || !whole {
			return refusal(codeProtocolViolation, "invalid startup packet layout: expected terminator as last byte")
		}
		body = rest
		switch name := string(name); {
		case name == "user":
			h.User = string(value[:min(len(value), maxName)])
		case name == "database":
			h.Database = string(value[:min(len(value), maxName)])
		case name == "replication":
			if !slices.Contains([]string{"0", "f", "false", "n", "no", "off"}, strings.ToLower(string(value))) {
				return refusal(codeNotSupported, "pgmemo does not carry replication connections; connect to Postgres directly")
			}
		case strings.HasPrefix(name, "_pq_."):
			unknown = append(unknown, name)
		default:
			// Settings ignore case and the last one wins, but a map has no last.
			folded := strings.ToLower(name)
			delete(h.Params, spelling[folded])
			spelling[folded], h.Params[name] = name, string(value)
		}
	}
	if h.User == "" {
		return refusal(codeInvalidAuthorization, "no PostgreSQL user name specified in startup packet")
	}
	h.Database = cmp.Or(h.Database, h.User)
	if h.setup.RequireTLS && !encrypted(h.Conn) && !overUnixSocket(h.Conn) {
		return refusal(codeInvalidAuthorization, "pgmemo requires TLS; connect with sslmode=require or stricter")
	}
	if minor == h.Minor && len(unknown) == 0 {
		return nil
	}
	offer := pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: major<<16 | uint32(h.Minor), UnrecognizedOptions: unknown}
	var err error
	h.negotiation, err = offer.Encode(nil)
	return err
}
