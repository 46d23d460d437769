package query

import (
	"fmt"
	"sync"
	"testing"
)

func TestMemoRemembersShapesAndRefusals(t *testing.T) {
	shapes := NewShapes(1 << 20)
	for a, b := range map[string]string{"select 1": "select 2", "selec 1": "selec 2"} {
		if shapes.Lookup(lex(a)) != shapes.Lookup(lex(b)) {
			t.Errorf("%q was worked out again", b)
		}
	}
	if shapes.Lookup(lex("select 1")) == shapes.Lookup(lex("select 1.0")) {
		t.Error("an int4 and a numeric share a shape")
	}
	if NewShapes(0).Lookup(lex("select 1")).Kind != Select {
		t.Error("a memo with no room gave no answer")
	}
}

func TestMemoKeepsHotShapesWithinItsBudget(t *testing.T) {
	const budget = 16 << 10
	shapes := NewShapes(budget)
	hot := shapes.Lookup(lex("select 1"))
	for i := range 500 {
		shapes.Lookup(lex(fmt.Sprintf("select a%d", i)))
		if shapes.Lookup(lex("select 1")) != hot {
			t.Fatalf("the hot shape was dropped after %d others", i)
		}
	}
	var held int64
	for i := range shapes.buckets {
		for e := shapes.buckets[i].Load(); e != nil; e = e.next.Load() {
			held += e.size
		}
	}
	if held > budget || held < budget/2 {
		t.Errorf("the memo holds %d bytes of %d", held, budget)
	}
}

func TestMemoUnderConcurrentEviction(t *testing.T) {
	shapes := NewShapes(8 << 10)
	var readers sync.WaitGroup
	for step := 1; step <= 4; step++ {
		readers.Go(func() {
			for i := range 1000 {
				sql := fmt.Sprintf("select a%d", i*step%40)
				if got := shapes.Lookup(lex(sql)).Display; got != sql {
					t.Errorf("%q got the shape of %q", sql, got)
				}
			}
		})
	}
	readers.Wait()
}
