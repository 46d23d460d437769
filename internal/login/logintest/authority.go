// Package logintest makes TLS certificates for tests.
package logintest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pgmemo/pgmemo/internal/localpg"
)

// Certificate is a certificate and its key, in PEM and as files that last as long as the test.
type Certificate struct {
	CertPEM, KeyPEM   []byte
	CertFile, KeyFile string

	parsed *x509.Certificate
	key    *ecdsa.PrivateKey
}

// Authority signs certificates. Its CertFile is an sslrootcert.
type Authority struct{ Certificate }

// NewAuthority returns an authority that nothing trusts yet.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	return &Authority{create(t, template, nil)}
}

// Issue returns a certificate for a host name, an IP address or a role.
func (a *Authority) Issue(t testing.TB, name string) Certificate {
	t.Helper()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	return create(t, template, &a.Certificate)
}

// Postgres returns the options of a server that has a certificate for
// 127.0.0.1, and trusts the authority's client certificates.
func (a *Authority) Postgres(t testing.TB, hba string) localpg.Options {
	t.Helper()
	server := a.Issue(t, "127.0.0.1")
	return localpg.Options{
		HBA:      hba,
		Settings: map[string]string{"ssl": "on", "ssl_ca_file": "root.crt"},
		Files:    map[string][]byte{"server.crt": server.CertPEM, "server.key": server.KeyPEM, "root.crt": a.CertPEM},
	}
}

func create(t testing.TB, template *x509.Certificate, signer *Certificate) Certificate {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	if signer == nil {
		signer = &Certificate{parsed: template, key: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.parsed, key.Public(), signer.key)
	check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)

	dir := t.TempDir()
	c := Certificate{
		CertPEM:  pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		KeyPEM:   pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		CertFile: filepath.Join(dir, "cert.pem"),
		KeyFile:  filepath.Join(dir, "key.pem"),
		key:      key,
	}
	c.parsed, err = x509.ParseCertificate(certDER)
	check(err)
	check(os.WriteFile(c.CertFile, c.CertPEM, 0o600))
	check(os.WriteFile(c.KeyFile, c.KeyPEM, 0o600))
	return c
}
