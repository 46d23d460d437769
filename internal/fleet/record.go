package fleet

import (
	"crypto/sha256"

	"github.com/pgmemo/pgmemo/internal/slot"
)

// A result's key in Redis holds a lease, or the record that its holder published:
//
//	lease   version 'L' node token
//	record  version 'R' node token slots payload
//
// Both start with a head of the same size, which is all that the scripts compare.
const (
	tagLease  = 'L'
	tagRecord = 'R'
	headSize  = 18
)

// digest is a SHA-256 sum, as the numbers of a message.
type digest [4]uint64

type record struct {
	tag     byte
	node    nodeID
	token   uint64
	slots   []slot.ID
	payload []byte
}

func (r record) encode() []byte {
	b := append(make([]byte, 0, headSize+8+8*len(r.slots)+len(r.payload)), formatVersion, r.tag)
	b = appendWords(b, uint64(r.node), r.token)
	if r.tag == tagLease {
		return b
	}
	return append(appendList(b, r.slots), r.payload...)
}

// decodeRecord checks only the form. A damaged record has a digest that nobody vouches for.
func decodeRecord(data []byte) (r record, ok bool) {
	if len(data) < headSize || data[0] != formatVersion {
		return r, false
	}
	d := decoder{rest: data[2:]}
	r = record{tag: data[1], node: nodeID(d.word()), token: d.word()}
	if r.tag == tagLease {
		return r, len(d.rest) == 0
	}
	r.slots = d.list()
	r.payload = d.rest
	return r, r.tag == tagRecord && !d.short
}

// digestOf binds a record to the name that it is kept under.
func digestOf(name string, encoded []byte) digest {
	h := sha256.New()
	h.Write([]byte(name))
	h.Write(encoded)
	d := decoder{rest: h.Sum(nil)}
	return digest{d.word(), d.word(), d.word(), d.word()}
}
