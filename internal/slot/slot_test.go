package slot

import (
	"slices"
	"strconv"
	"testing"
)

const id, owner = 0, 1

func newTable() *Table {
	return NewTable(ForDatabase("shop"), 16384, []Key{{Name: "id", Class: Integer}, {Name: "owner", Class: Integer}}, id)
}

func known(values ...Value) Known { return Known{OK: true, Values: values} }

func TestNamesDiffer(t *testing.T) {
	ids := []ID{Cluster, Fingerprint(1), Fingerprint(2)}
	for _, db := range []Database{ForDatabase("a"), ForDatabase("b")} {
		ids = append(ids, db.Schema(), db.Rows(), db.Unfed())
		for oid := range uint32(20) {
			table := NewTable(db, oid, newTable().Keys, id)
			ids = append(ids, table.Whole(), table.Any(), table.Purged())
			for key, k := range table.Keys {
				ids = append(ids, table.Moved(key), table.Strayed(key), table.Inserted(key), table.Assigned(k.Name))
				for v := range Value(100) {
					ids = append(ids, table.Value(key, v))
				}
			}
		}
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(ids))); len(distinct) != len(ids) {
		t.Errorf("%d of %d names collide", len(ids)-len(distinct), len(ids))
	}
}

func TestWhatAWriteDisturbs(t *testing.T) {
	table := newTable()
	row := table.Value(id, 1)
	for name, test := range map[string]struct {
		write func(*Set)
		want  []ID
	}{
		"insert with a generated id": {
			func(s *Set) { s.Insert(table, []Known{{}, known(7)}) },
			[]ID{table.Any(), table.Inserted(id), table.Value(owner, 7)},
		},
		"delete by primary key": {
			func(s *Set) { s.Delete(table, []Known{known(1), {}}) },
			[]ID{table.Any(), row, table.Moved(owner)},
		},
		"delete by another key": {
			func(s *Set) { s.Delete(table, []Known{{}, known(7)}) },
			[]ID{table.Any(), table.Value(owner, 7), table.Moved(id), table.Strayed(id)},
		},
		"update of a key": {
			func(s *Set) {
				s.Update(table, []Known{known(1), known(7)}, []Known{{}, known(8)}, []string{"owner", "note"})
			},
			[]ID{table.Any(), row, table.Value(owner, 7), table.Value(owner, 8), table.Assigned("owner"), table.Assigned("note")},
		},
		"update from the feed with a value missing": {
			func(s *Set) { s.Replace(table, []Known{known(1), {}}, []Known{known(1), {}}) },
			[]ID{table.Any(), row, table.Moved(owner), table.Strayed(owner)},
		},
		"widened": {
			func(s *Set) { s.Delete(table, []Known{known(1), {}}); s.Widen(table) },
			[]ID{table.Whole()},
		},
	} {
		var s Set
		test.write(&s)
		got := slices.Compact(slices.Sorted(slices.Values(s.AppendTo(nil))))
		if slices.Sort(test.want); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %x, want %x", name, got, test.want)
		}
		if s.Reset(); !s.Empty() {
			t.Errorf("%s: not empty after Reset", name)
		}
	}
}

func TestALargeSetWidensButReportsEveryArrival(t *testing.T) {
	const rows = 3 * maxPerTable
	table, arrivals := newTable(), 0
	s := Set{OnArrival: func(a Arrival) { arrivals += len(a.Values) }}
	for v := range Value(rows) {
		s.Insert(table, []Known{known(v), known()})
	}
	if got := s.AppendTo(nil); !slices.Equal(got, []ID{table.Whole()}) || arrivals != rows {
		t.Errorf("%d slots and %d arrivals", len(got), arrivals)
	}
}

func TestSpellings(t *testing.T) {
	for _, test := range []struct {
		class          Class
		binary         string
		same, notKnown []string
	}{
		{Integer, "\xff\xfe", []string{"-2", "-002"}, []string{" -2", "-0x2", "-2.0", ""}},
		{Integer, "\x00\x00\x01\x00", []string{"256", "+256"}, []string{"2_56"}},
		{UUID, "0123456789:;<=>?", []string{"30313233-3435-3637-3839-3a3b3c3d3e3f", "303132333435363738393A3B3C3D3E3F"}, []string{"{}", "30"}},
		{Text, "é", []string{"é", "é  "}, nil},
	} {
		want, ok := test.class.FromBinary([]byte(test.binary))
		for _, text := range test.same {
			if got, known := test.class.FromText([]byte(text)); !ok || !known || got != want {
				t.Errorf("%q differs from %q", text, test.binary)
			}
		}
		for _, text := range test.notKnown {
			if _, known := test.class.FromText([]byte(text)); known {
				t.Errorf("%q was accepted", text)
			}
		}
	}
}

func FuzzValues(f *testing.F) {
	f.Add([]byte("-12"))
	f.Add([]byte("30313233-3435-3637-3839-3a3b3c3d3e3f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if v, ok := Integer.FromBinary(data); ok {
			if again, _ := Integer.FromText(strconv.AppendInt(nil, int64(v), 10)); again != v {
				t.Errorf("%x reads differently as text", data)
			}
		}
		if v, ok := UUID.FromText(data); ok {
			if again, _ := UUID.FromText(append([]byte("-"), data...)); again != v {
				t.Errorf("a hyphen changes %q", data)
			}
		}
	})
}
