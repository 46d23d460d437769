package config

import (
	"slices"
	"strconv"

	"github.com/pelletier/go-toml/v2/unstable"
)

// lineIndex finds where a key is written, which the TOML decoder does not report.
// Keys are dotted paths with the positions in lists as parts: "cache.ttl", "rule.0", "rule.0.ttl".
type lineIndex struct {
	newlines []uint32
	lines    map[string]int
}

// indexLines takes a document that is known to be valid TOML.
func indexLines(data []byte) map[string]int {
	x := lineIndex{lines: map[string]int{}}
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
	}
	return x.lines
}

// deepestKey is the depth of rule = [{ttl = ...}]. Nothing below it is ever looked up.
const deepestKey = 3

func (x *lineIndex) addKey(path string, node *unstable.Node) (full string, line int) {
	for parts, depth := node.Key(), 0; depth < deepestKey && parts.Next(); depth++ {
		path, line = join(path, string(parts.Node().Data)), x.lineOf(parts.Node())
		if x.lines[path] == 0 {
			x.lines[path] = line
		}
	}
	return path, line
}

func (x *lineIndex) addValue(path string, node *unstable.Node, depth int) {
	if depth > deepestKey || len(path) > longestKey {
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
			if len(path) <= longestKey {
				item := join(path, strconv.Itoa(i))
				x.lines[item] = x.lineOf(child)
				x.addValue(item, child, depth+1)
			}
		}
	}
}

func (x *lineIndex) lineOf(node *unstable.Node) int {
	before, _ := slices.BinarySearch(x.newlines, node.Raw.Offset)
	return before + 1
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
