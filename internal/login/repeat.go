package login

import (
	"crypto/hmac"
	"crypto/rand"
	"fmt"

	"github.com/jackc/pgx/v5/pgproto3"
)

// Kind is equal for logins that differ in nothing but what the client may prove.
func (h *Hello) Kind() string {
	return fmt.Sprintf("%p %t %t %t %q %q %q", h.setup, encrypted(h.Conn), overLoopback(h.Conn), overUnixSocket(h.Conn), h.User, h.Database, h.Params)
}

// Precedent is a login that Postgres has accepted.
type Precedent struct {
	// setup is held so that no other gets its address, which is part of the Kind.
	setup      *setup
	credential *Credential
	// server has no connection, and its greeting no part of the authentication.
	server Server
}

// Repeat is Login with no trip to Postgres: the client must prove what the client of p did, whose
// Kind was the same. The server then has no Conn. Since p may lapse while the client answers,
// recheck is called afterwards, and may ask Postgres after all and return its server.
func (p *Precedent) Repeat(h *Hello, recheck func(*Credential) (*Server, error)) (*Server, *Credential, error) {
	a := &attempt{Hello: h, owed: h.negotiation, credential: p.credential}
	var server *Server
	err := a.proveAgain()
	if err == nil {
		server, err = recheck(p.credential)
	}
	if err != nil {
		sendLast(h.Conn, appendFailure(a.owed, err))
		return nil, nil, err
	}
	if server == nil {
		server = new(p.server)
	}
	server.Greeting = append(challenge{kind: pgproto3.AuthTypeOk}.append(a.owed), server.Greeting...)
	return server, p.credential, nil
}

// proveAgain asks in the way by which the credential was got.
func (a *attempt) proveAgain() error {
	var want, got []byte
	var err error
	switch c := a.credential; {
	case c.password != "":
		var password string
		password, err = a.askPassword()
		want, got = digest([]byte(c.password)), digest([]byte(password))
	case c.scram != nil:
		var transcript string
		got, transcript, err = a.askProof(c.scram.salting)
		if want = mask(c.scram.client, digest(c.scram.client), transcript); hmac.Equal(want, got) {
			a.owed = challenge{pgproto3.AuthTypeSASLFinal, serverFinal(c.scram, transcript)}.append(a.owed)
		}
	case c.md5 != "":
		salt := make([]byte, 4)
		_, _ = rand.Read(salt) // never fails
		want = md5Response(c.md5, salt)
		got, err = a.ask(pgproto3.AuthTypeMD5Password, salt)
	}
	if err == nil && !hmac.Equal(want, got) {
		err = refusal(codeInvalidPassword, `password authentication failed for user "%s"`, a.User)
	}
	return err
}
