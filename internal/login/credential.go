package login

import (
	"context"
	"crypto/hmac"
	"crypto/md5" //nolint:gosec // the md5 login method is defined by it
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgproto3"
)

// keySecret keeps a credential's key from being a hash to guess passwords against.
var keySecret = []byte(rand.Text())

// Credential is what a client proved at its login, kept to log in as it again.
// It does not change once Login has returned it.
type Credential struct {
	user, database string
	// loopback says that the client came over loopback TCP.
	loopback bool
	// A login with no challenge has none of these.
	password string
	md5      string
	scram    *scramKeys
}

// Key is equal for logins that may share server connections: those of one role
// and database that proved the same secret. It does not reveal the secret.
func (c *Credential) Key() string {
	var secret string
	switch {
	case c.scram != nil:
		secret = "scram " + string(c.scram.client)
	case c.md5 != "":
		secret = "md5 " + c.md5
	}
	return toBase64(sign(keySecret, c.user+"\x00"+c.database+"\x00"+secret))
}

// String keeps the secrets out of logs.
func (c *Credential) String() string { return fmt.Sprintf("credential of %q", c.user) }

func (c *Credential) setPassword(password string) {
	c.password, c.md5 = password, md5Hex(password+c.user)
}

// Dial opens another connection as the client that c came from, with those
// startup parameters. The error is a *pgconn.PgError if the login was refused,
// and something else if Postgres could not be reached.
func (g *Gate) Dial(ctx context.Context, c *Credential, params map[string]string) (*Server, error) {
	if c == nil {
		return nil, refusal(codeCannotConnectNow, "pgmemo cannot repeat this session's login; connect again")
	}
	s := g.setup.Load()
	b, err := g.open(ctx, s.own, startupMessage(c.user, c.database, params))
	if err != nil {
		return nil, err
	}
	return b.logIn(ctx, func() error {
		_, err := c.present(b, s.Policy)
		return err
	})
}

// present answers Postgres's challenge, and returns the SCRAM keys if it used any.
func (c *Credential) present(b *backend, p Policy) (keys *scramKeys, err error) {
	switch kind := b.first.kind; {
	case kind == pgproto3.AuthTypeOk:
		err = c.admitUnchallenged(b, p)
	case kind == pgproto3.AuthTypeCleartextPassword && c.password != "":
		_, err = b.answer([]byte(c.password+"\x00"), pgproto3.AuthTypeOk)
	case kind == pgproto3.AuthTypeMD5Password && c.md5 != "":
		_, err = b.answer(md5Response(c.md5, b.first.data), pgproto3.AuthTypeOk)
	case kind == pgproto3.AuthTypeSASL && (c.scram != nil || c.password != ""):
		return b.proveSCRAM(c.keysFor)
	default:
		err = c.outdated()
	}
	return keys, err
}

// admitUnchallenged decides on a login that Postgres let in for where it came
// from. That is pgmemo's address or account, which says nothing about the client.
func (c *Credential) admitUnchallenged(b *backend, p Policy) error {
	proved := c.scram != nil || c.md5 != ""
	if proved || p.AllowTrust || c.loopback && overLoopback(b.conn) {
		return nil
	}
	return refusal(codeInvalidAuthorization, "Postgres asked no password of user %q, and pgmemo passes such a login on only "+
		"when both connections are loopback TCP; require a password in pg_hba.conf, or set auth.allow_trust", c.user)
}

func (c *Credential) keysFor(salting string) (*scramKeys, error) {
	switch {
	case c.scram != nil && c.scram.salting == salting:
		return c.scram, nil
	case c.password != "":
		return deriveKeys(c.password, salting)
	}
	return nil, c.outdated()
}

func (c *Credential) outdated() error {
	return refusal(codeInvalidPassword, "the password or login method of user %q has changed; connect again", c.user)
}

func md5Hex(text string) string {
	return fmt.Sprintf("%x", md5.Sum([]byte(text))) //nolint:gosec // as above
}

func md5Response(hash string, salt []byte) []byte {
	return []byte("md5" + md5Hex(hash+string(salt)) + "\x00")
}

func (b *backend) mustBind() bool { return b.route.own.ChannelBinding == "require" }

// binding returns the channel binding to use with Postgres, or nil for none.
func (b *backend) binding() []byte {
	conn, ok := b.conn.(*tls.Conn)
	if !ok || !b.offers(scramPlus) || b.route.own.ChannelBinding == "disable" {
		return nil
	}
	return channelBinding(conn.ConnectionState().PeerCertificates[0])
}

// proveSCRAM plays the client's part to Postgres, up to AuthenticationOk.
func (b *backend) proveSCRAM(keysFor func(salting string) (*scramKeys, error)) (*scramKeys, error) {
	first := clientFirst{mechanism: scram, header: headerUnbound, nonce: rand.Text()}
	first.bare = "n=,r=" + first.nonce
	binding := b.binding()
	if binding != nil {
		first.mechanism, first.header = scramPlus, headerBound
	} else if encrypted(b.conn) && !b.offers(scramPlus) {
		first.header = headerNotOffered
	}
	serverFirst, err := b.answer(first.encode(), pgproto3.AuthTypeSASLContinue)
	if err != nil {
		return nil, err
	}
	nonce, salting, err := parseServerFirst(string(serverFirst), first.nonce)
	if err != nil {
		return nil, err
	}
	keys, err := keysFor(salting)
	if err != nil {
		return nil, err
	}
	covered := coveredPart(first.header, binding, nonce)
	transcript := transcriptOf(first, string(serverFirst), covered)
	proof := mask(keys.client, digest(keys.client), transcript)
	signature, err := b.answer([]byte(covered+",p="+toBase64(proof)), pgproto3.AuthTypeSASLFinal)
	if err != nil {
		return nil, err
	}
	if !hmac.Equal(signature, serverFinal(keys, transcript)) {
		return nil, errors.New("the upstream's SCRAM signature is wrong")
	}
	_, err = b.expect(pgproto3.AuthTypeOk)
	return keys, err
}
