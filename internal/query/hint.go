package query

import (
	"bytes"
	"time"
	"unsafe"
)

// Hint is what the comments of a statement ask of the cache.
type Hint struct {
	// Off is set by "pgmemo: off", and by any hint that cannot be understood.
	Off bool
	// TTL is set by "pgmemo: ttl=30s". Of several, the shortest counts.
	TTL time.Duration
}

// read takes in the body of one comment.
func (h *Hint) read(comment []byte) {
	rest, ok := cutPhrase(comment, "pgmemo", ":")
	if !ok {
		return
	}
	if rest, ok = cutPhrase(rest, "ttl", "="); !ok {
		h.Off = true
		return
	}
	rest = bytes.TrimSpace(rest)
	ttl, err := time.ParseDuration(unsafe.String(unsafe.SliceData(rest), len(rest))) //nolint:gosec // not kept, and a copy would allocate on the hit path
	switch {
	case err != nil || ttl <= 0:
		h.Off = true
	case h.TTL == 0 || ttl < h.TTL:
		h.TTL = ttl
	}
}

// cutPhrase removes words from the front of b, whatever their case and the spaces before them.
func cutPhrase(b []byte, words ...string) (rest []byte, ok bool) {
	for _, word := range words {
		b = bytes.TrimSpace(b)
		if len(b) < len(word) || !bytes.EqualFold(b[:len(word)], []byte(word)) {
			return nil, false
		}
		b = b[len(word):]
	}
	return b, true
}
