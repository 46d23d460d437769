package fleet

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/pgmemo/pgmemo/internal/query"
)

// formatVersion covers badges, messages and records, and the meaning of the slots, effects and keys in them.
const formatVersion = 1

type kind byte

const (
	kindAnnounce kind = iota + 1 // notices: mark these busy, and acknowledge id
	kindAck                      // id
	kindDone                     // numbers: these writes have ended
	kindAsk                      // numbers: have these?
	kindHello                    // id: a round; numbers: the seat's pid, number and lease
	kindWelcome                  // id: that round; notices: the open writes
	kindBye
	kindWait  // numbers: a lease's token; reply to id when it ends
	kindVouch // numbers: a record's digest; reply to id with its age and 1 if it is current, or with nothing
	kindReply // id, numbers
)

type message struct {
	kind    kind
	realm   uint64
	from    nodeID
	id      uint64
	numbers []uint64
	notices []notice
}

var order = binary.LittleEndian

func (m message) encode() []byte {
	b := append(make([]byte, 0, 256), formatVersion, byte(m.kind))
	b = appendWords(b, m.realm, uint64(m.from), m.id)
	b = appendList(b, m.numbers)
	for _, n := range m.notices {
		var vacate uint64
		if n.write.Vacate {
			vacate = 1
		}
		b = appendWords(b, uint64(n.id.node), n.id.sequence, uint64(n.write.Effects), vacate, uint64(n.write.Backend))
		b = appendList(b, n.write.Slots)
		b = append(appendWords(b, uint64(len(n.write.Database))), n.write.Database...)
	}
	return appendWords(b, xxhash.Sum64(b))
}

func decodeMessage(data []byte) (m message, ok bool) {
	end := len(data) - 8
	if end < 2 || data[0] != formatVersion || order.Uint64(data[end:]) != xxhash.Sum64(data[:end]) {
		return m, false
	}
	d := decoder{rest: data[2:end]}
	m = message{kind: kind(data[1]), realm: d.word(), from: nodeID(d.word()), id: d.word(), numbers: d.list()}
	for len(d.rest) > 0 {
		m.notices = append(m.notices, notice{
			id: writeID{nodeID(d.word()), d.word()},
			write: Write{
				Effects: query.Effects(d.word()), Vacate: d.word() != 0, Backend: uint32(d.word()),
				Slots: d.list(), Database: string(d.take(d.word(), 1)),
			},
		})
	}
	return m, !d.short
}

func appendWords(b []byte, words ...uint64) []byte {
	for _, w := range words {
		b = order.AppendUint64(b, w)
	}
	return b
}

func appendList(b []byte, words []uint64) []byte {
	return appendWords(appendWords(b, uint64(len(words))), words...)
}

// decoder reads zeros once its input has run short.
type decoder struct {
	rest  []byte
	short bool
}

func (d *decoder) take(count, size uint64) (taken []byte) {
	if count > uint64(len(d.rest))/size {
		d.rest, d.short = nil, true
		return nil
	}
	taken, d.rest = d.rest[:count*size], d.rest[count*size:]
	return taken
}

func (d *decoder) word() uint64 {
	if b := d.take(1, 8); !d.short {
		return order.Uint64(b)
	}
	return 0
}

func (d *decoder) list() []uint64 {
	b := d.take(d.word(), 8)
	if len(b) == 0 {
		return nil
	}
	words := make([]uint64, len(b)/8)
	for i := range words {
		words[i] = order.Uint64(b[8*i:])
	}
	return words
}
