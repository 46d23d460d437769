package config

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/pelletier/go-toml/v2/unstable"
)

// lineIndex finds where a key is written, which the TOML decoder does not report.
// Keys are dotted paths with the positions in lists as parts: "cache.ttl", "rule.0", "rule.0.ttl".
type lineIndex struct {
	newlines []uint32
	lines    map[string]int
	words    map[string]bool
}

// mostWords is far more than there are keys. The decoder takes quadratic time over the keys of one table.
const mostWords = 500

// indexLines stops at a syntax error, which it leaves for the decoder to report.
func indexLines(data []byte) (map[string]int, error) {
	x := lineIndex{lines: map[string]int{}, words: map[string]bool{}}
	for i, b := range data {
		if b == '\n' {
			x.newlines = append(x.newlines, uint32(i))
		}
	}
	var parser unstable.Parser
	parser.Reset(data)
	table, items := "", map[string]int{}
	for parser.NextExpression() {
		switch node := parser.Expression(); node.Kind {
		case unstable.Table:
			table, _ = x.addKey("", node)
		case unstable.ArrayTable:
			list, line := x.addKey("", node)
			table = join(list, strconv.Itoa(items[list]))
			items[list]++
			x.lines[table] = line
		case unstable.KeyValue:
			x.addValue(table, node, 0)
		}
		if len(x.words) > mostWords {
			return nil, fmt.Errorf("more than %d different keys; is this pgmemo's config?", mostWords)
		}
	}
	return x.lines, nil
}

// deepestKey is the depth of rule = [{ttl = ...}]. Nothing below it is ever looked up.
const deepestKey = 3

func (x *lineIndex) addKey(path string, node *unstable.Node) (full string, line int) {
	for parts, depth := node.Key(), 0; depth < deepestKey && parts.Next(); depth++ {
		path, line = join(path, string(parts.Node().Data)), x.lineOf(parts.Node())
		x.words[string(parts.Node().Data)] = true
		if x.lines[path] == 0 {
			x.lines[path] = line
		}
	}
	return path, line
}

func (x *lineIndex) addValue(path string, node *unstable.Node, depth int) {
	if depth > deepestKey {
		return
	}
	if node.Kind == unstable.KeyValue {
		path, _ = x.addKey(path, node)
		node = node.Value()
	}
	for children, i := node.Children(), 0; children.Next(); i++ {
		switch child := children.Node(); child.Kind {
		case unstable.KeyValue:
			x.addValue(path, child, depth+1)
		case unstable.InlineTable:
			item := join(path, strconv.Itoa(i))
			x.lines[item] = x.lineOf(child)
			x.addValue(item, child, depth+1)
		}
	}
}

func (x *lineIndex) lineOf(node *unstable.Node) int {
	before, _ := slices.BinarySearch(x.newlines, node.Raw.Offset)
	return before + 1
}

// join cuts off an overlong path, which names no known key either way.
func join(path, name string) string {
	if path != "" {
		name = path + "." + name
	}
	return name[:min(len(name), longestKey)]
}
