package login

import (
	"bytes"
	"crypto/tls"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/internal/login/logintest"
	"github.com/pgmemo/pgmemo/wire"
)

// script is a connection from a far address that delivers fixed bytes.
type script struct {
	net.Conn
	in  *bytes.Reader
	out bytes.Buffer
}

func newScript(parts ...[]byte) *script { return &script{in: bytes.NewReader(slices.Concat(parts...))} }

func (s *script) Read(p []byte) (int, error)       { return s.in.Read(p) }
func (s *script) Write(p []byte) (int, error)      { return s.out.Write(p) }
func (s *script) Close() error                     { return nil }
func (s *script) SetWriteDeadline(time.Time) error { return nil }
func (s *script) LocalAddr() net.Addr              { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }
func (s *script) RemoteAddr() net.Addr             { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 2)} }

func startup(minor uint32, words ...string) []byte {
	return startupPacket(3<<16|minor, []byte(strings.Join(append(words, "\x00"), "\x00")))
}

func idleGate(t testing.TB, p Policy) *Gate {
	g, err := New(Options{Upstream: "host=localhost user=me"}, p)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestAccept(t *testing.T) {
	long := strings.Repeat("n", maxName)
	conn := newScript(startupPacket(gssRequest, nil), startupPacket(sslRequest, nil),
		startup(2, "user", long+"more", "timezone", "UTC", "TimeZone", "CET", "replication", "False", "options", ""), []byte("next"))
	h, err := idleGate(t, Policy{}).Accept(conn)
	if err != nil {
		t.Fatal(err)
	}
	if h.User != long || h.Database != long || h.Minor != 2 || h.negotiation != nil || !maps.Equal(h.Params, map[string]string{"TimeZone": "CET", "options": ""}) {
		t.Errorf("got %+v", h)
	}
	if conn.out.String() != "NN" || conn.in.Len() != len("next") {
		t.Errorf("sent %q, left %d bytes", conn.out.String(), conn.in.Len())
	}
}

func TestAcceptCancel(t *testing.T) {
	certificate := logintest.NewAuthority(t).Issue(t, "localhost")
	g := idleGate(t, Policy{CertFile: certificate.CertFile, KeyFile: certificate.KeyFile, RequireTLS: true})
	for _, secret := range []string{"four", strings.Repeat("k", 32)} {
		h, err := g.Accept(newScript(startupPacket(cancelRequest, []byte("\x00\x00\x00\x07"+secret))))
		if err != nil || h.Cancel.PID != 7 || string(h.Cancel.Secret) != secret {
			t.Errorf("got %+v, %v", h, err)
		}
	}
}

func TestAcceptRefuses(t *testing.T) {
	ssl := startupPacket(sslRequest, nil)
	for name, test := range map[string]struct {
		input []byte
		code  string
	}{
		"HTTP":              {[]byte("GET / HTTP/1.1\r\n\r\n"), "08P01"},
		"short":             {[]byte{0, 0, 0, 4}, "08P01"},
		"long":              {startup(0, "user", strings.Repeat("u", maxStartup)), "08P01"},
		"protocol 2":        {startupPacket(2<<16, []byte{0}), "0A000"},
		"TLS asked twice":   {slices.Concat(ssl, ssl), "0A000"},
		"no terminator":     {startupPacket(3<<16, []byte("user\x00u\x00")), "08P01"},
		"no value":          {startupPacket(3<<16, []byte("user\x00")), "08P01"},
		"after terminator":  {startupPacket(3<<16, []byte("user\x00u\x00\x00a\x00b\x00\x00")), "08P01"},
		"no user":           {startup(0, "database", "d"), "28000"},
		"physical":          {startup(0, "user", "u", "replication", "true"), "0A000"},
		"logical":           {startup(0, "user", "u", "replication", "database"), "0A000"},
		"cancel has no key": {startupPacket(cancelRequest, []byte{0, 0, 0, 1}), "08P01"},
	} {
		conn := newScript(test.input)
		_, err := idleGate(t, Policy{}).Accept(conn)
		sent := wire.Message(bytes.TrimPrefix(conn.out.Bytes(), []byte("N")))
		if sqlstate(err) != test.code || wire.ErrorField(sent, wire.CodeField) != test.code {
			t.Errorf("%s: got %v and sent %q, want %s", name, err, sent, test.code)
		}
	}
}

func TestOpeningsOnTheWire(t *testing.T) {
	c := newCluster(t)
	f := c.front(t, "user=managed", c.tls, false)
	dial := func(t *testing.T, opening ...[]byte) net.Conn {
		conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: f.port})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		if _, err := conn.Write(slices.Concat(opening...)); err != nil {
			t.Fatal(err)
		}
		return conn
	}
	receive := func(t *testing.T, conn net.Conn, kind byte) wire.Message {
		t.Helper()
		m, err := readMessage(conn)
		if err != nil || m.Type() != kind {
			t.Fatalf("got %q, %v; want type %c", m, err, kind)
		}
		return m
	}

	t.Run("a newer protocol is negotiated down", func(t *testing.T) {
		for asked, agreed := range map[uint32]uint32{0: 0, 2: 2, 9999: 2} {
			conn := dial(t, startup(asked, "user", "postgres", "_pq_.new", "1"))
			var offer pgproto3.NegotiateProtocolVersion
			err := offer.Decode(receive(t, conn, 'v').Body())
			if err != nil || offer.NewestMinorProtocol != 3<<16|agreed || !slices.Equal(offer.UnrecognizedOptions, []string{"_pq_.new"}) {
				t.Errorf("3.%d: got %+v, %v", asked, offer, err)
			}
			receive(t, conn, authentication)
			if minor := (<-f.logins).hello.Minor; uint32(minor) != agreed {
				t.Errorf("3.%d: agreed on 3.%d", asked, minor)
			}
		}
		f.admitted(t, c.dsn(f.port, "user=scram min_protocol_version=3.2 max_protocol_version=3.2"))
	})

	t.Run("plain text behind a request for TLS is not a login", func(t *testing.T) {
		conn := dial(t, startupPacket(sslRequest, nil), startup(0, "user", "postgres"))
		if reply, _ := io.ReadAll(conn); bytes.Contains(reply, []byte("server_version")) || len(f.logins) > 0 {
			t.Errorf("got %q", reply)
		}
	})

	t.Run("direct TLS needs ALPN", func(t *testing.T) {
		receive(t, tls.Client(dial(t), &tls.Config{InsecureSkipVerify: true}), wire.ErrorResponse)
	})

	t.Run("bad answers to a challenge", func(t *testing.T) {
		for _, role := range []string{"clear", "md5", "scram"} {
			for _, answer := range [][]byte{wire.AppendText(nil, wire.Query, "SELECT 1"), {'p', 0x7f, 0, 0, 0}, appendMessage(nil, 'p', []byte("a\x00b"))} {
				conn := dial(t, startup(0, "user", role, "database", "postgres"), answer)
				receive(t, conn, authentication)
				if code := wire.ErrorField(receive(t, conn, wire.ErrorResponse), wire.CodeField); code != "08P01" {
					t.Errorf("%s, %q: got %s", role, answer, code)
				}
			}
		}
	})
}
