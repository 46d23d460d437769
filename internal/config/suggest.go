package config

import (
	"errors"
	"fmt"
	"strings"
)

// longestKey is longer than any known key.
const longestKey = 64

// unknownKey names the known key that is nearest to path, by spelling or by being the same word in another table.
func unknownKey(path string, keys []key) error {
	best, least := "", 3
	if len(path) < longestKey {
		path = strings.ToLower(path)
		for _, k := range keys {
			table, _, _ := strings.Cut(k.name, ".")
			if d := distance(path, table); d < least && d <= len(table)/2 {
				best, least = table, d
			}
			if d := distance(path, k.name); d < least {
				best, least = k.name, d
			}
		}
		for _, k := range keys {
			if best == "" && (lastPart(k.name) == lastPart(path) || len(path) > 2 && strings.HasPrefix(k.name, path)) {
				best = k.name
			}
		}
	}
	if best == "" {
		return errors.New("unknown key")
	}
	if table, name, nested := strings.Cut(best, "."); nested {
		return fmt.Errorf("unknown key; did you mean %s under [%s]?", name, table)
	}
	return fmt.Errorf("unknown key; did you mean %s?", best)
}

func lastPart(path string) string {
	return path[strings.LastIndexByte(path, '.')+1:]
}

// distance counts the edits that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
