package slot

import (
	"encoding/binary"
	"encoding/hex"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// Class is a family of types with one notion of equality.
type Class uint8

// The classes that can pin rows.
const (
	Integer Class = iota + 1 // smallint, integer, bigint
	UUID
	Text // text and varchar under a deterministic collation, as UTF-8
)

// Value is the hash of a key value, the same for all its spellings.
type Value uint64

// IntegerValue returns the Value of an integer of any width.
func IntegerValue(n int64) Value { return Value(n) } //nolint:gosec // the bits are only hashed

// FromText reads a value in Postgres's text format. It knows only the usual
// spellings; for any other it reports false, and the caller widens.
func (c Class) FromText(text []byte) (Value, bool) {
	switch c {
	case Integer:
		n, err := strconv.ParseInt(string(text), 10, 64)
		return IntegerValue(n), err == nil
	case UUID:
		return uuidFromText(text)
	default:
		return textValue(text), true
	}
}

// FromBinary reads a value in the binary format of a type of this class.
func (c Class) FromBinary(data []byte) (Value, bool) {
	switch {
	case c == Text:
		return textValue(data), true
	case c == UUID:
		return Value(xxhash.Sum64(data)), len(data) == 16
	case len(data) == 2:
		return IntegerValue(int64(int16(binary.BigEndian.Uint16(data)))), true //nolint:gosec // two's complement
	case len(data) == 4:
		return IntegerValue(int64(int32(binary.BigEndian.Uint32(data)))), true //nolint:gosec // two's complement
	case len(data) == 8:
		return Value(binary.BigEndian.Uint64(data)), true
	}
	return 0, false
}

// textValue ignores trailing spaces, which varchar(n) drops silently from a value that is too long.
func textValue(text []byte) Value {
	for len(text) > 0 && text[len(text)-1] == ' ' {
		text = text[:len(text)-1]
	}
	return Value(xxhash.Sum64(text))
}

func uuidFromText(text []byte) (Value, bool) {
	digits := make([]byte, 0, 32)
	for _, c := range text {
		if c == '-' {
			continue
		}
		if len(digits) == cap(digits) {
			return 0, false
		}
		digits = append(digits, c)
	}
	var raw [16]byte
	if n, err := hex.Decode(raw[:], digits); err != nil || n != len(raw) {
		return 0, false
	}
	return Value(xxhash.Sum64(raw[:])), true
}
