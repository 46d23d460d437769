package login

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/wire"
)

const maxGreeting = 1 << 20

// Server is a connection to Postgres that is logged in and idle.
type Server struct {
	Conn net.Conn
	// Greeting holds the messages that the client is owed before BackendKeyData and ReadyForQuery.
	Greeting []byte
	// Status holds the settings that Postgres reported.
	Status map[string]string
	Key    CancelKey
	// Precedent is set by Login, unless the password cannot be checked again or may be good only once, as with RADIUS.
	Precedent *Precedent

	route route
}

// Cancel asks Postgres to cancel what the connection is running. It returns
// when Postgres has passed the request on, so it cannot hit a later statement.
func (s *Server) Cancel(ctx context.Context) error {
	conn, err := s.route.connect(ctx, false)
	if err != nil {
		return err
	}
	defer conn.Close()
	return during(ctx, conn, func() error {
		key := append(binary.BigEndian.AppendUint32(nil, s.Key.PID), s.Key.Secret...)
		if _, err := conn.Write(startupPacket(cancelRequest, key)); err != nil {
			return err
		}
		// Postgres answers by hanging up, with or without ending TLS properly.
		if _, err := io.Copy(io.Discard, conn); !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		return nil
	})
}

// backend is a connection to Postgres in the middle of a login.
type backend struct {
	conn  net.Conn
	route route
	// first says how Postgres wants the role to log in.
	first challenge
	// check, if set, can turn the server down by the settings it reports.
	check func(status map[string]string) error
}

// start sends the startup message and reads the first challenge. It closes conn on failure.
func start(ctx context.Context, r route, conn net.Conn, startup []byte) (*backend, error) {
	if !encrypted(conn) {
		r.tls = nil
	}
	b := &backend{conn: conn, route: r}
	err := during(ctx, conn, func() (err error) {
		if _, err = conn.Write(startup); err == nil {
			b.first, err = b.challenge()
		}
		return err
	})
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return b, nil
}

func (b *backend) receive() (wire.Message, error) {
	m, err := readMessage(b.conn)
	if errors.Is(err, errLength) {
		return nil, errors.New("the upstream does not speak the Postgres protocol")
	}
	if err == nil && m.Type() == wire.ErrorResponse {
		return nil, decodeVerdict(m)
	}
	return m, err
}

func (b *backend) challenge() (challenge, error) {
	m, err := b.receive()
	for err == nil && m.Type() == wire.NoticeResponse {
		m, err = b.receive()
	}
	if err != nil {
		return challenge{}, err
	}
	if m.Type() != authentication || len(m.Body()) < 4 {
		return challenge{}, unexpected(m)
	}
	return challenge{binary.BigEndian.Uint32(m.Body()), m.Body()[4:]}, nil
}

func unexpected(m wire.Message) error {
	return fmt.Errorf("unexpected message of type %q from Postgres during login", m.Type())
}

// expect returns the data of the next challenge, which must be of that kind.
func (b *backend) expect(kind uint32) ([]byte, error) {
	c, err := b.challenge()
	if err == nil && c.kind != kind {
		err = fmt.Errorf("unexpected authentication request %d from Postgres", c.kind)
	}
	return c.data, err
}

// answer sends a response, and expects the next challenge.
func (b *backend) answer(response []byte, next uint32) ([]byte, error) {
	if _, err := b.conn.Write(appendMessage(nil, passwordMessage, response)); err != nil {
		return nil, err
	}
	return b.expect(next)
}

func (b *backend) offers(mechanism string) bool {
	return b.first.kind == pgproto3.AuthTypeSASL && slices.Contains(strings.Split(string(b.first.data), "\x00"), mechanism)
}

// permitted checks the method that Postgres asks for against what pgmemo can
// do and what the upstream string allows, before any secret is asked for or sent.
func (b *backend) permitted() error {
	var method string
	switch kind := b.first.kind; {
	case kind == pgproto3.AuthTypeOk:
		method = "none"
	case kind == pgproto3.AuthTypeCleartextPassword:
		method = "password"
	case kind == pgproto3.AuthTypeMD5Password:
		method = "md5"
	case b.offers(scram):
		method = "scram-sha-256"
	default:
		return refusal(codeNotSupported, "Postgres asks for a login method that pgmemo does not carry, such as GSSAPI, SSPI or OAuth")
	}
	if method == "password" && !private(b.conn) {
		return refusal(codeInvalidAuthorization, "Postgres asks for a password in the clear, and pgmemo's connection to it has no TLS")
	}
	if b.mustBind() && b.binding() == nil {
		return refusal(codeInvalidAuthorization, "pgmemo's upstream has channel_binding=require, and Postgres does not offer it for this login")
	}
	if !meetsRequireAuth(b.route.own.RequireAuth, method) {
		return refusal(codeInvalidAuthorization, "pgmemo's upstream has a require_auth that rules out the method %q", method)
	}
	return nil
}

func meetsRequireAuth(list, method string) bool {
	methods := strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	if list == "" || strings.HasPrefix(methods[0], "!") {
		return !slices.Contains(methods, "!"+method)
	}
	return slices.Contains(methods, method)
}

// logIn runs authenticate, which ends with Postgres's AuthenticationOk, and
// reads the greeting. It closes the connection on failure.
func (b *backend) logIn(ctx context.Context, authenticate func() error) (*Server, error) {
	s := &Server{Conn: b.conn, Status: map[string]string{}, route: b.route}
	err := during(ctx, b.conn, func() error {
		if err := b.permitted(); err != nil {
			return err
		}
		if err := authenticate(); err != nil {
			return err
		}
		return b.readGreeting(s)
	})
	if err == nil && b.check != nil {
		err = b.check(s.Status)
	}
	if err != nil {
		_ = b.conn.Close()
		return nil, err
	}
	return s, nil
}

func (b *backend) readGreeting(s *Server) error {
	for len(s.Greeting) < maxGreeting {
		m, err := b.receive()
		if err != nil {
			return err
		}
		switch kind, body := m.Type(), m.Body(); {
		case kind == wire.ReadyForQuery:
			return nil
		case kind == wire.BackendKeyData && len(body) > 4:
			s.Key = CancelKey{PID: binary.BigEndian.Uint32(body), Secret: body[4:]}
		case kind == wire.ParameterStatus:
			name, value := wire.DecodeParameterStatus(m)
			s.Status[name] = value
			s.Greeting = append(s.Greeting, m...)
		case kind == wire.NoticeResponse:
			s.Greeting = append(s.Greeting, m...)
		default:
			return unexpected(m)
		}
	}
	return errors.New("too long a greeting from Postgres")
}
