package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// guard admits the operator, and no web page that the operator happens to have open.
func guard(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case crossOrigin(r):
			fail(w, http.StatusForbidden, "requests from other sites are refused")
		case token == "" && !namesLoopback(r.Host):
			// A page can point its own DNS name at 127.0.0.1, and is then of the same origin.
			fail(w, http.StatusForbidden, "without an admin token, the address must be localhost or a loopback IP")
		case token != "" && !bears(r, token):
			w.Header().Set("WWW-Authenticate", `Bearer realm="pgmemo"`)
			fail(w, http.StatusUnauthorized, "the admin token is missing or wrong")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// crossOrigin is stricter than http.CrossOriginProtection, which lets every GET through.
func crossOrigin(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	u, err := url.Parse(origin)
	return err != nil || u.Host != r.Host
}

func namesLoopback(hostport string) bool {
	host := (&url.URL{Host: hostport}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func bears(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

// confine tells browsers to load nothing from elsewhere, and to embed no answer in another site.
func confine(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
