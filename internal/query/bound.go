package query

// Limits on what is parsed. pg_query recurses in C without checking its stack,
// and takes time quadratic in the depth of the tree.
const (
	maxShapeBytes = 8 << 20
	maxNesting    = 200
	// maxTokens and maxDepth apply once lists are collapsed.
	maxTokens = 200_000
	maxDepth  = 3000
	// maxWork bounds depth times tokens, since each level of the tree measures all that is below it.
	maxWork = 25_000_000
)

// tooLarge reports whether collapsed tokens are beyond what the parser may be given.
func tooLarge(tokens []token) bool {
	if len(tokens) <= maxDepth {
		return false
	}
	d := depth(tokens)
	return len(tokens) > maxTokens || d > maxDepth || d*len(tokens) > maxWork
}

// nestsTooDeeply reports whether brackets nest further than maxNesting.
func nestsTooDeeply(tokens []token) bool {
	open := 0
	for _, t := range tokens {
		if t.opens() {
			open++
		} else if t.closes() && open > 0 {
			open--
		}
		if open > maxNesting {
			return true
		}
	}
	return false
}

// group is the inside of a pair of brackets, of a CASE or of a statement.
// Commas, AND, OR and WHEN divide it into terms, which lie side by side in the tree.
type group struct {
	isCase bool
	// betweens counts the ANDs still owed to BETWEEN, which divide nothing.
	betweens int
	// chain counts joins and set operations, which stack up across terms.
	chain int
	// length and inner are the current term's tokens and its deepest group.
	length, inner int
	deepestTerm   int
}

func (g *group) endTerm() {
	g.deepestTerm = max(g.deepestTerm, g.length+g.inner)
	g.length, g.inner = 0, 0
}

// depth returns a bound on the depth of the parse tree, taking each token of a term for one level.
func depth(tokens []token) int {
	stack := make([]group, 1, 8)
	pop := func() {
		g, outer := &stack[len(stack)-1], &stack[len(stack)-2]
		g.endTerm()
		if g.isCase { // a real CASE has no chain: these words were labels
			outer.chain, g.chain = outer.chain+g.chain, 0
		}
		outer.inner = max(outer.inner, g.chain+g.deepestTerm)
		stack = stack[:len(stack)-1]
	}
	for i, t := range tokens {
		g := &stack[len(stack)-1]
		g.length++
		switch {
		case t.opens(), isKeyword(tokens, i, "case"):
			stack = append(stack, group{isCase: !t.opens()})
		case t.closes():
			// CASE may have been a column's label, with no END.
			for stack[len(stack)-1].isCase {
				pop()
			}
			if len(stack) > 1 {
				pop()
			}
		case g.isCase && isKeyword(tokens, i, "end"):
			pop()
		case isKeyword(tokens, i, "join", "union", "intersect", "except"):
			g.chain++
			g.endTerm()
		case t.is("between"):
			g.betweens++
		case g.betweens > 0 && isKeyword(tokens, i, "and"):
			g.betweens--
		case t.is(",", ";"), isKeyword(tokens, i, "and", "or", "when"):
			g.endTerm()
		}
	}
	for len(stack) > 1 {
		pop()
	}
	stack[0].endTerm()
	return stack[0].chain + stack[0].deepestTerm
}
