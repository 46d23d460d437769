package login

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgmemo/pgmemo/wire"
)

// What is sent upstream names the same role, database and settings as what was accepted.
func FuzzAccept(f *testing.F) {
	f.Add(startup(0, "user", "u", "database", "d", "a", "b", "A", "c"))
	f.Add(slices.Concat(startupPacket(sslRequest, nil), startup(7, "user", "u", "_pq_.x", "")))
	f.Add(startupPacket(cancelRequest, []byte("pid.four")))
	g := idleGate(f, Policy{})
	f.Fuzz(func(t *testing.T, input []byte) {
		h, err := g.Accept(newScript(input))
		if err != nil || h.Cancel != nil {
			return
		}
		again := &Hello{setup: h.setup}
		err = again.parseStartup(3<<16, startupMessage(h.User, h.Database, h.Params)[8:])
		if err != nil || again.User != h.User || again.Database != h.Database || !maps.Equal(again.Params, h.Params) {
			t.Fatalf("%+v became %+v, %v", h, again, err)
		}
	})
}

func FuzzSCRAM(f *testing.F) {
	f.Add(clientFirst{mechanism: scramPlus, header: headerBound, bare: "n=,r=abc"}.encode())
	f.Add([]byte("r=abcdef,s=c2FsdA==,i=1"))
	f.Add([]byte("c=biws,r=abcdef,p=" + toBase64(digest(nil))))
	f.Add([]byte(scram + "$1:c2FsdA==$" + toBase64(digest(nil)) + ":" + toBase64(digest(nil))))
	f.Fuzz(func(t *testing.T, input []byte) {
		if first, err := parseClientFirst(input); err == nil && !bytes.Equal(first.encode(), input) {
			t.Errorf("relayed as %q", first.encode())
		}
		if nonce, _, err := parseServerFirst(string(input), "abc"); err == nil && !strings.HasPrefix(nonce, "abc") {
			t.Errorf("took the nonce %q", nonce)
		}
		if covered, proof, err := parseClientFinal(input); err == nil && (len(proof) != 32 || !bytes.HasPrefix(input, []byte(covered))) {
			t.Errorf("took %q and %q", covered, proof)
		}
		if recoverKeys(string(input), digest(input), "transcript") != nil {
			t.Error("a made-up proof fits")
		}
		if len(input) > 0 && saslPrep(string(input)) == "" {
			t.Error("the password became empty")
		}
	})
}

// Whatever a far server sends, it gets no password in the clear, and no login ends without a greeting's end.
func FuzzUpstream(f *testing.F) {
	ok := challenge{kind: pgproto3.AuthTypeOk}.append(nil)
	greeting := wire.AppendReady(wire.AppendKeyData(appendMessage(ok, wire.ParameterStatus, []byte("a\x00b\x00")), 1, []byte("four")), wire.Idle)
	f.Add(greeting)
	f.Add(slices.Concat(challenge{kind: pgproto3.AuthTypeCleartextPassword}.append(nil), greeting))
	f.Add(slices.Concat(challenge{pgproto3.AuthTypeMD5Password, []byte("salt")}.append(nil), greeting))
	f.Add(slices.Concat(challenge{pgproto3.AuthTypeSASL, []byte(scram + "\x00\x00")}.append(nil), greeting))
	f.Add(challenge{kind: pgproto3.AuthTypeGSS}.append(nil))
	f.Add(appendFailure(nil, errMalformedSCRAM))
	c := &Credential{user: "u"}
	c.setPassword("the password")
	f.Fuzz(func(t *testing.T, input []byte) {
		conn := newScript(input)
		b, err := start(t.Context(), route{own: &pgconn.Config{}}, conn, nil)
		if err != nil {
			return
		}
		_, err = b.logIn(t.Context(), func() error {
			_, err := c.present(b, Policy{})
			return err
		})
		if strings.Contains(conn.out.String(), c.password) {
			t.Error("the password was sent")
		}
		if err == nil && (b.first.kind == pgproto3.AuthTypeSASL || !bytes.ContainsRune(input, wire.ReadyForQuery)) {
			t.Error("logged in to a server that proved nothing")
		}
	})
}
