package login

import (
	"crypto"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	_ "crypto/sha512" // for certificates signed with it
	"crypto/subtle"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/xdg-go/stringprep"
	"golang.org/x/text/unicode/norm"
)

// SCRAM (RFC 5802) is spelled out here because libraries start from a password,
// and pgmemo must also start from the key that a client's proof yields.

const (
	scram     = "SCRAM-SHA-256"
	scramPlus = "SCRAM-SHA-256-PLUS"

	// The headers by which a client says that it binds to the channel, cannot, or could if it were offered.
	headerBound      = "p=tls-server-end-point,,"
	headerUnbound    = "n,,"
	headerNotOffered = "y,,"

	// maxIterations bounds the work that a role's choice of verifier can cause.
	maxIterations = 10_000_000
)

var (
	toBase64   = base64.StdEncoding.EncodeToString
	fromBase64 = base64.StdEncoding.DecodeString

	errMalformedSCRAM = refusal(codeProtocolViolation, "malformed SCRAM message")
)

// scramKeys is what a password comes to under one salt.
type scramKeys struct {
	// salting is the salt and iteration count, as Postgres announces them.
	salting        string
	client, server []byte
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func digest(b []byte) []byte {
	sum := sha256.Sum256(b)
	return sum[:]
}

// mask turns a client key into its proof, and a proof back into its key.
func mask(keyOrProof, storedKey []byte, transcript string) []byte {
	masked := sign(storedKey, transcript)
	subtle.XORBytes(masked, masked, keyOrProof)
	return masked
}

func deriveKeys(password, salting string) (*scramKeys, error) {
	encoded, count, _ := strings.Cut(strings.TrimPrefix(salting, "s="), ",i=")
	salt, saltErr := fromBase64(encoded)
	iterations, countErr := strconv.Atoi(count)
	if saltErr != nil || countErr != nil || iterations < 1 || iterations > maxIterations {
		return nil, refusal(codeNotSupported, "the role's SCRAM verifier is malformed or has over %d iterations", maxIterations)
	}
	salted, err := pbkdf2.Key(sha256.New, saslPrep(password), salt, iterations, sha256.Size)
	if err != nil {
		return nil, err
	}
	return &scramKeys{salting, sign(salted, "Client Key"), sign(salted, "Server Key")}, nil
}

// saslPrep follows Postgres, which checks a password before it normalises it, and uses a rejected one as it is.
func saslPrep(password string) string {
	profile := stringprep.SASLprep
	profile.Normalize = false
	// A zero-width space is listed both as a space and as nothing. To Postgres it is a space.
	mapped, err := profile.Prepare(strings.ReplaceAll(password, "\u200b", " "))
	if err != nil || mapped == "" || !utf8.ValidString(password) {
		return password
	}
	return norm.NFKC.String(mapped)
}

// recoverKeys returns the keys behind a proof, or nil if it does not fit verifier, a role's stored password.
func recoverKeys(verifier string, proof []byte, transcript string) *scramKeys {
	fields := strings.Split(strings.ReplaceAll(verifier, ":", "$"), "$")
	if len(fields) != 5 || fields[0] != scram {
		return nil
	}
	stored, storedErr := fromBase64(fields[3])
	server, serverErr := fromBase64(fields[4])
	client := mask(proof, stored, transcript)
	if storedErr != nil || serverErr != nil || !hmac.Equal(digest(client), stored) {
		return nil
	}
	return &scramKeys{"s=" + fields[2] + ",i=" + fields[1], client, server}
}

// clientFirst is a client's SASLInitialResponse.
type clientFirst struct {
	mechanism, header, bare, nonce string
}

func (f clientFirst) encode() []byte {
	body := binary.BigEndian.AppendUint32([]byte(f.mechanism+"\x00"), uint32(len(f.header)+len(f.bare)))
	return append(body, f.header+f.bare...)
}

func parseClientFirst(body []byte) (clientFirst, error) {
	mechanism, rest, _ := strings.Cut(string(body), "\x00")
	if len(rest) < 4 || int64(binary.BigEndian.Uint32([]byte(rest[:4]))) != int64(len(rest)-4) {
		return clientFirst{}, errMalformedSCRAM
	}
	text := rest[4:]
	fields := strings.SplitN(text, ",", 5)
	if len(fields) < 4 || fields[1] != "" || !strings.HasPrefix(fields[2], "n=") {
		return clientFirst{}, errMalformedSCRAM
	}
	header := fields[0] + ",,"
	nonce, ok := strings.CutPrefix(fields[3], "r=")
	if !ok || nonce == "" || strings.ContainsFunc(nonce, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return clientFirst{}, errMalformedSCRAM
	}
	headers := map[string][]string{scram: {headerUnbound, headerNotOffered}, scramPlus: {headerBound}}
	if !slices.Contains(headers[mechanism], header) {
		return clientFirst{}, refusal(codeProtocolViolation, "unsupported SASL mechanism or channel binding")
	}
	return clientFirst{mechanism, header, text[len(header):], nonce}, nil
}

// parseServerFirst splits the server's nonce, which must extend the client's, from the salting.
func parseServerFirst(text, clientNonce string) (nonce, salting string, err error) {
	nonce, salting, _ = strings.Cut(text, ",")
	if !strings.HasPrefix(nonce, "r="+clientNonce) || !strings.HasPrefix(salting, "s=") {
		return "", "", errors.New("malformed SCRAM message from Postgres")
	}
	return nonce[len("r="):], salting, nil
}

// parseClientFinal splits the proof from the part of the message that it covers.
func parseClientFinal(body []byte) (covered string, proof []byte, err error) {
	covered, encoded, _ := strings.Cut(string(body), ",p=")
	if proof, err = fromBase64(encoded); err != nil || len(proof) != sha256.Size {
		return "", nil, errMalformedSCRAM
	}
	return covered, proof, nil
}

// coveredPart is a client's last message without its proof.
func coveredPart(header string, binding []byte, nonce string) string {
	return "c=" + toBase64(append([]byte(header), binding...)) + ",r=" + nonce
}

// transcriptOf is the text that both sides sign.
func transcriptOf(first clientFirst, serverFirst, covered string) string {
	return first.bare + "," + serverFirst + "," + covered
}

func serverFinal(keys *scramKeys, transcript string) []byte {
	return []byte("v=" + toBase64(sign(keys.server, transcript)))
}

// channelBinding is a certificate's tls-server-end-point (RFC 5929), or nil if its signature names no hash.
func channelBinding(certificate *x509.Certificate) []byte {
	var algorithm crypto.Hash
	switch certificate.SignatureAlgorithm {
	case x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1, x509.SHA256WithRSA, x509.SHA256WithRSAPSS, x509.ECDSAWithSHA256:
		algorithm = crypto.SHA256
	case x509.SHA384WithRSA, x509.SHA384WithRSAPSS, x509.ECDSAWithSHA384:
		algorithm = crypto.SHA384
	case x509.SHA512WithRSA, x509.SHA512WithRSAPSS, x509.ECDSAWithSHA512:
		algorithm = crypto.SHA512
	default:
		return nil
	}
	hash := algorithm.New()
	hash.Write(certificate.Raw)
	return hash.Sum(nil)
}
