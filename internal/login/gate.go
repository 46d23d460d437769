// Package login takes an accepted socket to two authenticated connections.
//
// Postgres is the judge: a login opens a connection as the client's role, and
// succeeds only if that does, or if it repeats one that just did. Messages are
// read exactly, so both connections are handed over with nothing left in a buffer.
package login

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// alpn names the protocol in a TLS handshake.
const alpn = "postgresql"

// Options are fixed for a gate's life.
type Options struct {
	// Upstream is a connection string. Its login is pgmemo's own.
	Upstream string
	Log      *slog.Logger
	// Guard, if set, wraps each upstream dial. dial fails only when Postgres
	// cannot be reached, not when it refuses a login.
	Guard func(dial func() error) error
}

// Policy says how clients may connect.
type Policy struct {
	CertFile, KeyFile string
	// RequireTLS refuses TCP clients that do not use TLS.
	RequireTLS bool
	// AllowTrust passes on a login that Postgres admits with no challenge, wherever it comes from.
	AllowTrust bool
}

// Gate logs clients in. It is safe for concurrent use.
type Gate struct {
	options Options
	setup   atomic.Pointer[setup]
	target  *target
	secrets *secrets
}

// setup is a policy, with the files that it and the upstream string name as they were when it was set.
type setup struct {
	Policy
	own *pgconn.Config
	tls *tls.Config // nil without a certificate
	// binding is the channel binding of the certificate, or nil if it has none.
	binding []byte
}

// New returns a gate. It does not connect to anything.
func New(o Options, p Policy) (*Gate, error) {
	if o.Guard == nil {
		o.Guard = func(dial func() error) error { return dial() }
	}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	g := &Gate{options: o, target: newTarget()}
	g.secrets = newSecrets(func() *pgconn.Config { return g.Own("") }, o.Log)
	if err := g.SetPolicy(p); err != nil {
		return nil, err
	}
	return g, nil
}

// SetPolicy applies p to new logins and reads the certificates of both legs
// again. After an error the old policy stays.
func (g *Gate) SetPolicy(p Policy) error {
	// The pool's parser also takes out the keys that only pgx knows, which Postgres would refuse.
	parsed, err := pgxpool.ParseConfig(g.options.Upstream)
	if err != nil {
		return fmt.Errorf("upstream: %w", err)
	}
	s := &setup{Policy: p, own: &parsed.ConnConfig.Config}
	s.own.Database = cmp.Or(s.own.Database, s.own.User)
	if len(hostsOf(s.own)) > 1 {
		s.own.ConnectTimeout = cmp.Or(s.own.ConnectTimeout, hostTimeout)
	}
	switch {
	case p.CertFile != "" || p.KeyFile != "":
		certificate, err := tls.LoadX509KeyPair(p.CertFile, p.KeyFile)
		if err != nil {
			return fmt.Errorf("loading the TLS certificate: %w", err)
		}
		s.binding = channelBinding(certificate.Leaf)
		s.tls = &tls.Config{
			Certificates: []tls.Certificate{certificate},
			MinVersion:   tls.VersionTLS12,
			NextProtos:   []string{alpn},
			// As in Postgres. A resumed session could be bound to a certificate since replaced.
			SessionTicketsDisabled: true,
		}
	case p.RequireTLS:
		return errors.New("TLS is required, but there is no certificate")
	}
	g.setup.Store(s)
	g.secrets.forget()
	return nil
}

// Own returns pgmemo's own login to a database, or to the upstream string's if
// database is empty. The caller may change it.
func (g *Gate) Own(database string) *pgconn.Config {
	own := g.setup.Load().own.Copy()
	own.Database = cmp.Or(database, own.Database)
	return own
}

// Close drops the stored passwords that the gate has read.
func (g *Gate) Close() { g.secrets.forget() }

func encrypted(conn net.Conn) bool {
	_, ok := conn.(*tls.Conn)
	return ok
}

func overLoopback(conn net.Conn) bool {
	peer, ok := conn.RemoteAddr().(*net.TCPAddr)
	return ok && peer.IP.IsLoopback()
}

func overUnixSocket(conn net.Conn) bool {
	_, ok := conn.LocalAddr().(*net.UnixAddr)
	return ok
}

// private reports whether a password may cross conn as it is.
func private(conn net.Conn) bool {
	return encrypted(conn) || overLoopback(conn) || overUnixSocket(conn)
}
