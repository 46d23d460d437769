package login

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// hostTimeout stands in for connect_timeout when there is another host or address to try.
	hostTimeout = 5 * time.Second
	// fairTry is the least time that a dial must have had for its timeout to count against Postgres.
	fairTry = 500 * time.Millisecond
)

var errNoTLS = errors.New("the server does not offer TLS")

// host is one of the upstream string's servers.
type host struct {
	name string
	port uint16
	// modes is what sslmode tries, in order. nil stands for no TLS.
	modes []*tls.Config
}

func hostsOf(own *pgconn.Config) []host {
	hosts := []host{{own.Host, own.Port, []*tls.Config{own.TLSConfig}}}
	for _, f := range own.Fallbacks {
		if last := &hosts[len(hosts)-1]; last.name == f.Host && last.port == f.Port {
			last.modes = append(last.modes, f.TLSConfig)
		} else {
			hosts = append(hosts, host{f.Host, f.Port, []*tls.Config{f.TLSConfig}})
		}
	}
	return hosts
}

// route is one way to one server.
type route struct {
	own              *pgconn.Config
	network, address string
	tls              *tls.Config
}

// connect returns a connection that is ready for a startup packet. With
// orPlain, it carries on without TLS if the server has none.
func (r route) connect(ctx context.Context, orPlain bool) (net.Conn, error) {
	raw, err := r.own.DialFunc(ctx, r.network, r.address)
	if err != nil || r.tls == nil {
		return raw, err
	}
	conn := raw
	err = during(ctx, raw, func() error {
		if r.own.SSLNegotiation != "direct" {
			if err := requestTLS(raw); err != nil {
				return err
			}
		}
		// pgmemo's certificate is its own login, and must not serve a client.
		config := r.tls.Clone()
		config.Certificates, config.GetClientCertificate = nil, nil
		secured := tls.Client(raw, config)
		conn = secured
		return secured.Handshake()
	})
	if err != nil && (!orPlain || !errors.Is(err, errNoTLS)) {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

func requestTLS(conn net.Conn) error {
	if _, err := conn.Write(startupPacket(sslRequest, nil)); err != nil {
		return err
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return err
	}
	switch answer[0] {
	case 'S':
		return nil
	case 'N':
		return errNoTLS
	}
	return errors.New("the server answered a request for TLS with an error")
}

// during runs talk, and closes conn if ctx ends first.
func during(ctx context.Context, conn net.Conn, talk func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := talk()
	if !stop() {
		return ctx.Err()
	}
	return err
}

func startupPacket(code uint32, body []byte) []byte {
	packet := binary.BigEndian.AppendUint32(nil, uint32(8+len(body)))
	return append(binary.BigEndian.AppendUint32(packet, code), body...)
}

func startupMessage(user, database string, params map[string]string) []byte {
	var body []byte
	for _, name := range slices.Sorted(maps.Keys(params)) {
		body = fmt.Appendf(body, "%s\x00%s\x00", name, params[name])
	}
	// These come last, so that no parameter can stand in for them.
	body = fmt.Appendf(body, "user\x00%s\x00database\x00%s\x00\x00", user, database)
	return startupPacket(pgproto3.ProtocolVersion30, body)
}

// open sends a startup message to the upstream, and returns once Postgres has
// said how to log in. A *pgconn.PgError means that it refused instead.
func (g *Gate) open(ctx context.Context, own *pgconn.Config, startup []byte) (*backend, error) {
	// Postgres would hang up without a word, which looks like an outage.
	if len(startup) > maxStartup {
		return nil, refusal(codeProtocolViolation, "invalid length of startup packet")
	}
	var b *backend
	var answer error
	err := g.options.Guard(func() error {
		began := time.Now()
		if own.ValidateConnect != nil {
			b, answer = g.target.open(ctx, own, startup)
		} else {
			b, answer = openFirst(ctx, own, startup)
		}
		if sqlstate(answer) != "" || cutShort(ctx, began) {
			return nil
		}
		return answer
	})
	if err != nil {
		return nil, fmt.Errorf("cannot reach Postgres: %w", err)
	}
	return b, answer
}

// cutShort reports whether ctx ended too soon to say anything about Postgres,
// as it does for a client that has dawdled through its time to log in.
func cutShort(ctx context.Context, began time.Time) bool {
	deadline, ok := ctx.Deadline()
	return errors.Is(ctx.Err(), context.Canceled) || ok && deadline.Sub(began) < fairTry && !time.Now().Before(deadline)
}

// openFirst tries each address of each host. As in libpq, a server's refusal
// is final unless it says that it takes no connections at all.
func openFirst(ctx context.Context, own *pgconn.Config, startup []byte) (*backend, error) {
	var failures []error
	for _, h := range hostsOf(own) {
		routes, err := h.resolve(ctx, own)
		if err != nil {
			failures = append(failures, err)
		}
		for i, r := range routes {
			timeout := own.ConnectTimeout
			if timeout == 0 && i < len(routes)-1 {
				timeout = hostTimeout
			}
			b, err := r.open(ctx, timeout, h.modes, startup)
			if code := sqlstate(err); err == nil || code != "" && code != codeCannotConnectNow {
				return b, err
			}
			failures = append(failures, fmt.Errorf("%s: %w", r.address, err))
		}
	}
	return nil, errors.Join(failures...)
}

func (h host) resolve(ctx context.Context, own *pgconn.Config) ([]route, error) {
	if network, address := pgconn.NetworkAddress(h.name, h.port); network == "unix" {
		return []route{{own: own, network: network, address: address}}, nil
	}
	ips, err := own.LookupFunc(ctx, h.name)
	routes := make([]route, len(ips))
	for i, ip := range ips {
		routes[i].own = own
		routes[i].network, routes[i].address = pgconn.NetworkAddress(ip, h.port)
	}
	return routes, err
}

// open tries the modes in turn, while the failure is one that another mode could mend.
func (r route) open(ctx context.Context, timeout time.Duration, modes []*tls.Config, startup []byte) (*backend, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var failure error
	for i, mode := range modes {
		r.tls = mode
		conn, err := r.connect(ctx, slices.Contains(modes[i+1:], nil))
		if err != nil {
			if failure == nil {
				failure = err
			}
			continue
		}
		b, err := start(ctx, r, conn, startup)
		if sqlstate(err) != codeInvalidAuthorization || mode != nil && !encrypted(conn) {
			return b, err
		}
		// pg_hba.conf may have a line for the other mode. If not, the first refusal says the most.
		if sqlstate(failure) == "" {
			failure = err
		}
	}
	return nil, failure
}
