package feed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// snapshot tells which transactions had finished at one moment.
type snapshot struct {
	// next is the ID from which on no transaction had finished.
	next uint64
	// running lists, in order, the earlier IDs that had not.
	running []uint64
}

// parseSnapshot reads the text form of pg_snapshot, "xmin:xmax:running,running".
func parseSnapshot(text string) (s snapshot, err error) {
	parts := strings.Split(text, ":")
	if len(parts) != 3 {
		return s, fmt.Errorf("malformed snapshot %q", text)
	}
	if s.next, err = strconv.ParseUint(parts[1], 10, 64); err != nil || parts[2] == "" {
		return s, err
	}
	for field := range strings.SplitSeq(parts[2], ",") {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return s, err
		}
		s.running = append(s.running, id)
	}
	return s, nil
}

// finished takes the low half of an ID, which is all that the stream gives.
func (s snapshot) finished(xid uint32) bool {
	age := int32(uint32(s.next) - xid)
	if age <= 0 {
		return false
	}
	_, running := slices.BinarySearch(s.running, s.next-uint64(age))
	return !running
}

// total counts the IDs that had finished, subtransactions and rollbacks included.
func (s snapshot) total() uint64 { return s.next - uint64(len(s.running)) }
