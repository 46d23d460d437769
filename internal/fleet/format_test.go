package fleet

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/cespare/xxhash/v2"
)

var sample = message{kind: kindWelcome, realm: 1, from: 2, id: 3, numbers: []uint64{4, 5}, notices: []notice{
	{writeID{6, 7}, Write{Database: "shop", Slots: []uint64{8, 9}, Effects: 10, Vacate: true, Backend: 11}},
	{id: writeID{12, 13}},
}}

func TestOnlyAnUndamagedMessageDecodes(t *testing.T) {
	data := sample.encode()
	if got, ok := decodeMessage(data); !ok || !reflect.DeepEqual(got, sample) {
		t.Fatalf("got %+v", got)
	}
	for i := range data {
		damaged := bytes.Clone(data)
		damaged[i] ^= 1
		_, flipped := decodeMessage(damaged)
		if _, cut := decodeMessage(data[:i]); flipped || cut {
			t.Errorf("damage at byte %d went unnoticed", i)
		}
	}
}

func FuzzMessage(f *testing.F) {
	data := sample.encode()
	f.Add(data[:len(data)-8])
	f.Fuzz(func(t *testing.T, body []byte) {
		m, ok := decodeMessage(appendWords(bytes.Clone(body), xxhash.Sum64(body)))
		if again, _ := decodeMessage(m.encode()); ok && !reflect.DeepEqual(m, again) {
			t.Errorf("%+v came back as %+v", m, again)
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add(record{tag: tagLease, node: 1, token: 2}.encode())
	f.Add(record{tagRecord, 1, 2, []uint64{3}, []byte("rows")}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, ok := decodeRecord(data); ok && !bytes.Equal(r.encode(), data) {
			t.Errorf("%q was read as %+v", data, r)
		}
	})
}

func FuzzBadge(f *testing.F) {
	f.Add(badge{1, 2, 3, 4}.encode("p "))
	f.Fuzz(func(t *testing.T, name string) {
		b, ok := decodeBadge(name, "p ")
		if again, _ := decodeBadge(b.encode("p "), "p "); ok && again != b {
			t.Errorf("%+v came back as %+v", b, again)
		}
	})
}
