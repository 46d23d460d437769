package fleet

import (
	"testing"

	"github.com/pgmemo/pgmemo/cache"
)

// The writer may have left the roster since a view ran out, and then no other welcome lists its write.
func TestWelcomePassesOnWritesOnceTheViewHasRunOut(t *testing.T) {
	const writer, joiner = nodeID(1), nodeID(2)
	n, err := New(Options{Redis: "redis://127.0.0.1", OnWrite: func(Write) func() { return func() {} }})
	if err != nil {
		t.Fatal(err)
	}
	n.link.setHealth(nil)
	if err := n.observe(roll{sent: cache.Now() - cache.Time(n.timing.term()), peers: map[uint32]badge{7: {Node: writer}}}); err != nil {
		t.Fatal(err)
	}
	n.hold([]notice{{id: writeID{writer, 1}}})

	n.onHello(message{kind: kindHello, from: joiner, numbers: []uint64{8, 1, uint64(n.timing)}})
	if welcome, _ := decodeMessage((<-n.link.outbox).data); len(welcome.notices) != 1 {
		t.Fatalf("the welcome lists %d writes, want 1", len(welcome.notices))
	}
}
