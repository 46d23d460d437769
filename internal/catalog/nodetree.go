package catalog

import "strings"

// maxDepth is more nesting than Postgres's default stack allows.
const maxDepth = 20_000

// node is a part of a pg_node_tree: {KIND :field value ...}, a (list), or a bare token.
type node struct {
	kind  string
	token string
	items []node
}

// field returns the items that follow a field's label, to the end of the node.
func (n node) field(label string) []node {
	for i, item := range n.items {
		if item.token == label {
			return n.items[i+1:]
		}
	}
	return nil
}

// value returns the first item of a field.
func (n node) value(label string) node {
	if items := n.field(label); len(items) > 0 {
		return items[0]
	}
	return node{}
}

type treeReader struct {
	rest   string
	broken bool
}

// parseTree reads the text of a pg_node_tree.
func parseTree(text string) (node, bool) {
	r := treeReader{rest: text}
	tree := node{items: r.items("", 0)}
	return tree, !r.broken
}

func (r *treeReader) items(closer string, depth int) (items []node) {
	for !r.broken {
		switch token := r.next(); {
		case token == closer:
			return items
		case token == "" || token == ")" || token == "}" || depth > maxDepth:
			r.broken = true
		case token == "{":
			items = append(items, node{kind: r.next(), items: r.items("}", depth+1)})
		case token == "(":
			items = append(items, node{items: r.items(")", depth+1)})
		default:
			items = append(items, node{token: token})
		}
	}
	return nil
}

func (r *treeReader) next() string {
	text := strings.TrimLeft(r.rest, " \n\t")
	end := 0
	for end < len(text) && strings.IndexByte(" \n\t(){}", text[end]) < 0 {
		if text[end] == '\\' {
			end++
		}
		end++
	}
	end = min(max(end, 1), len(text))
	r.rest = text[end:]
	return text[:end]
}
