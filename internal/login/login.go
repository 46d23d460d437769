package login

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

// lastWord is kept back from a login's deadline, to tell the client why it failed.
const lastWord = 100 * time.Millisecond

// attempt is one client's login.
type attempt struct {
	*Hello
	backend *backend
	secrets *secrets
	// owed holds messages for the client, which go out with the next write.
	owed []byte
	// credential gathers what the client proves.
	credential *Credential
}

// Login authenticates the client against a new upstream connection, and sends
// it any refusal. On success the client is still owed the server's Greeting,
// which starts with the end of the authentication.
//
// The credential is nil if the login gave nothing to log in again with.
// wantCredential has Login read a stored password, or ask for the password
// over TLS, in order to get one.
func (g *Gate) Login(ctx context.Context, h *Hello, wantCredential bool) (*Server, *Credential, error) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-lastWord))
		defer cancel()
	}
	a := &attempt{
		Hello:      h,
		secrets:    g.secrets,
		owed:       h.negotiation,
		credential: &Credential{user: h.User, database: h.Database, loopback: overLoopback(h.Conn)},
	}
	var server *Server
	var err error
	if a.backend, err = g.open(ctx, h.setup.own, startupMessage(h.User, h.Database, h.Params)); err == nil {
		server, err = a.backend.logIn(ctx, func() error {
			if err := a.authenticate(ctx, wantCredential); err != nil {
				return err
			}
			a.owed = challenge{kind: pgproto3.AuthTypeOk}.append(a.owed)
			return nil
		})
	}
	if err != nil {
		sendLast(h.Conn, appendFailure(a.owed, err))
		return nil, nil, err
	}
	c, method := a.credential, a.backend.first.kind
	if method != pgproto3.AuthTypeOk && c.md5 == "" && c.scram == nil {
		c = nil
	} else if method != pgproto3.AuthTypeCleartextPassword {
		server.Precedent = &Precedent{h.setup, c, Server{Greeting: server.Greeting, Status: server.Status}}
	}
	server.Greeting = append(a.owed, server.Greeting...)
	return server, c, nil
}

// authenticate picks the way to answer Postgres's challenge that shows pgmemo the least.
func (a *attempt) authenticate(ctx context.Context, wantCredential bool) error {
	b, tls := a.backend, encrypted(a.Conn)
	switch b.first.kind {
	case pgproto3.AuthTypeOk:
		return a.credential.admitUnchallenged(b, a.setup.Policy)
	case pgproto3.AuthTypeCleartextPassword:
		return a.usePassword()
	case pgproto3.AuthTypeMD5Password:
		readable := wantCredential && a.secrets.readable(ctx)
		if wantCredential && tls && !readable {
			return a.usePassword()
		}
		return a.relayMD5(ctx, readable)
	}
	// A client with TLS says that it could bind to the channel, and a Postgres
	// that offered binding takes that for an attack.
	relayFails := tls && b.offers(scramPlus) || b.mustBind()
	readable := (tls || relayFails || wantCredential) && a.secrets.readable(ctx)
	switch {
	case readable && (tls || relayFails):
		return a.completeSCRAM(ctx)
	case tls && (relayFails || wantCredential):
		return a.usePassword()
	case relayFails:
		return refusal(codeInvalidAuthorization, "pgmemo's upstream has channel_binding=require, so this login needs TLS")
	}
	return a.relaySCRAM(ctx, readable)
}

// ask sends the client a challenge, and returns the body of its response.
func (a *attempt) ask(kind uint32, data []byte) ([]byte, error) {
	_, err := a.Conn.Write(challenge{kind, data}.append(a.owed))
	a.owed = nil
	if err != nil {
		return nil, fmt.Errorf("asking the client for its password: %w", err)
	}
	m, err := readMessage(a.Conn)
	if err != nil {
		return nil, fmt.Errorf("waiting for the client's password: %w", err)
	}
	if m.Type() != passwordMessage {
		return nil, refusal(codeProtocolViolation, "expected password response, got message type %d", m.Type())
	}
	return m.Body(), nil
}

func (a *attempt) askPassword() (string, error) {
	if !private(a.Conn) {
		return "", refusal(codeInvalidAuthorization, "Postgres asks for a password in the clear, which pgmemo takes only over TLS")
	}
	response, err := a.ask(pgproto3.AuthTypeCleartextPassword, nil)
	if err != nil {
		return "", err
	}
	password, rest, whole := bytes.Cut(response, []byte{0})
	if !whole || len(rest) > 0 {
		return "", refusal(codeProtocolViolation, "invalid password packet size")
	}
	if len(password) == 0 {
		return "", refusal(codeInvalidPassword, "empty password returned by client")
	}
	return string(password), nil
}

func (a *attempt) usePassword() error {
	password, err := a.askPassword()
	if err != nil {
		return err
	}
	a.credential.setPassword(password)
	a.credential.scram, err = a.credential.present(a.backend, a.setup.Policy)
	return err
}

// relayMD5 passes the exchange on. With keep, it then reads the hash that the client has shown it knows.
func (a *attempt) relayMD5(ctx context.Context, keep bool) error {
	salt := a.backend.first.data
	response, err := a.ask(pgproto3.AuthTypeMD5Password, salt)
	if err != nil {
		return err
	}
	if _, err := a.backend.answer(response, pgproto3.AuthTypeOk); err != nil || !keep {
		return err
	}
	a.carryOn(a.secrets.try(ctx, a.User, func(stored string) bool {
		hash, ok := strings.CutPrefix(stored, "md5")
		if ok && hmac.Equal(response, md5Response(hash, salt)) {
			a.credential.md5 = hash
		}
		return a.credential.md5 != ""
	}))
	return nil
}

// carryOn lets a login that Postgres has accepted stand without its credential.
func (a *attempt) carryOn(err error) {
	if err != nil {
		a.secrets.log.Warn("cannot read a stored password", "user", a.User, "error", err)
	}
}

// askSCRAM offers the client SCRAM, with channel binding if binding is set.
func (a *attempt) askSCRAM(binding []byte) (clientFirst, error) {
	mechanisms := scram + "\x00\x00"
	if binding != nil {
		mechanisms = scramPlus + "\x00" + mechanisms
	}
	response, err := a.ask(pgproto3.AuthTypeSASL, []byte(mechanisms))
	if err != nil {
		return clientFirst{}, err
	}
	first, err := parseClientFirst(response)
	// The second case means that someone on the way has struck binding from the offer.
	if binding == nil && first.header == headerBound || binding != nil && first.header == headerNotOffered {
		err = refusal(codeInvalidAuthorization, "SCRAM channel binding negotiation error")
	}
	return first, err
}

// relaySCRAM passes the exchange on. With keep, it then recovers the client's key from its proof.
func (a *attempt) relaySCRAM(ctx context.Context, keep bool) error {
	first, err := a.askSCRAM(nil)
	if err != nil {
		return err
	}
	serverFirst, err := a.backend.answer(first.encode(), pgproto3.AuthTypeSASLContinue)
	if err != nil {
		return err
	}
	final, err := a.ask(pgproto3.AuthTypeSASLContinue, serverFirst)
	if err != nil {
		return err
	}
	signature, err := a.backend.answer(final, pgproto3.AuthTypeSASLFinal)
	if err != nil {
		return err
	}
	a.owed = challenge{pgproto3.AuthTypeSASLFinal, signature}.append(a.owed)
	if _, err := a.backend.expect(pgproto3.AuthTypeOk); err != nil || !keep {
		return err
	}
	covered, proof, err := parseClientFinal(final)
	if err == nil {
		err = a.recoverKeys(ctx, proof, transcriptOf(first, string(serverFirst), covered))
	}
	a.carryOn(err)
	return nil
}

func (a *attempt) recoverKeys(ctx context.Context, proof []byte, transcript string) error {
	return a.secrets.try(ctx, a.User, func(stored string) bool {
		a.credential.scram = recoverKeys(stored, proof, transcript)
		return a.credential.scram != nil
	})
}

// completeSCRAM holds one exchange with each side. The client's runs inside
// Postgres's and uses its salt, which Postgres makes up for a role that does not exist.
func (a *attempt) completeSCRAM(ctx context.Context) error {
	var transcript string
	keys, err := a.backend.proveSCRAM(func(salting string) (*scramKeys, error) {
		var proof []byte
		var err error
		if proof, transcript, err = a.askProof(salting); err != nil {
			return nil, err
		}
		if err := a.recoverKeys(ctx, proof, transcript); err != nil {
			return nil, err
		}
		if a.credential.scram == nil {
			// Postgres gets a wrong proof too, so that it logs, delays and words the failure.
			return &scramKeys{client: digest([]byte(rand.Text())), server: []byte(rand.Text())}, nil
		}
		return a.credential.scram, nil
	})
	if err == nil {
		a.owed = challenge{pgproto3.AuthTypeSASLFinal, serverFinal(keys, transcript)}.append(a.owed)
	}
	return err
}

// askProof plays the server's part to the client, as far as its proof.
func (a *attempt) askProof(salting string) (proof []byte, transcript string, err error) {
	var binding []byte
	if encrypted(a.Conn) {
		binding = a.setup.binding
	}
	first, err := a.askSCRAM(binding)
	if err != nil {
		return nil, "", err
	}
	if first.header != headerBound {
		binding = nil
	}
	nonce := first.nonce + rand.Text()
	serverFirst := "r=" + nonce + "," + salting
	final, err := a.ask(pgproto3.AuthTypeSASLContinue, []byte(serverFirst))
	if err != nil {
		return nil, "", err
	}
	covered, proof, err := parseClientFinal(final)
	if err != nil {
		return nil, "", err
	}
	// Extensions may follow the nonce.
	if !strings.HasPrefix(covered+",", coveredPart(first.header, binding, nonce)+",") {
		return nil, "", refusal(codeInvalidAuthorization, "SCRAM channel binding or nonce check failed")
	}
	return proof, transcriptOf(first, serverFirst, covered), nil
}
