package query

// collapsed is a run of tokens in which each long list keeps only its first element of each form.
type collapsed struct {
	tokens []token
	// refs has, by index in tokens, every literal or parameter that a token in such a list stands for.
	refs map[int][]int32
}

// collapse shortens the IN lists, ARRAY lists and VALUES lists that have at least long elements.
// Elements have the same form if they differ only in their parameters and in literals of one class.
// inner, if given, rewrites each element first.
// Brackets must not nest deeply: each level reads its tokens again.
func collapse(tokens []token, long int, inner func([]token) []token) collapsed {
	c := collapsed{tokens: make([]token, 0, min(len(tokens), 256))}
	for i := 0; i < len(tokens); {
		c.tokens = append(c.tokens, tokens[i])
		first, elements := listAfter(tokens, i)
		if i++; len(elements) < long {
			continue
		}
		c.tokens = append(c.tokens, tokens[i:first]...)
		i = first - 1
		for j, element := range elements {
			i += len(element) + 1
			if inner != nil {
				elements[j] = inner(element)
			}
		}
		c.appendDistinct(elements)
	}
	return c
}

func (c *collapsed) appendDistinct(elements [][]token) {
	if c.refs == nil {
		c.refs = map[int][]int32{}
	}
	starts := map[string]int{}
	var form []byte
	for _, element := range elements {
		form = form[:0]
		for _, t := range element {
			if t.isParam() {
				t.text = "$"
			}
			form = append(append(form, t.text...), ' ')
		}
		start, seen := starts[string(form)]
		if !seen {
			if len(starts) > 0 {
				c.tokens = append(c.tokens, token{text: ","})
			}
			start = len(c.tokens)
			starts[string(form)] = start
			c.tokens = append(c.tokens, element...)
		}
		for i, t := range element {
			if t.isValue() {
				c.refs[start+i] = append(c.refs[start+i], t.ref)
			}
		}
	}
}

// listAfter returns the elements of the list that tokens[i] introduces, and where the first starts.
// A list that holds a query has none, since the query's commas may mean anything.
func listAfter(tokens []token, i int) (first int, elements [][]token) {
	if i+1 == len(tokens) || !tokens[i+1].opens() {
		return 0, nil
	}
	rows := false
	switch round := tokens[i+1].text == "("; {
	case round && isKeyword(tokens, i, "values"):
		first, rows = i+1, true
	case round && isKeyword(tokens, i, "in"), !round && isKeyword(tokens, i, "array"):
		first = i + 2
	default:
		return 0, nil
	}
	start, depth := first, 0
	for i = first; i < len(tokens); i++ {
		switch t := tokens[i]; {
		case t.opens():
			depth++
		case depth > 0 && t.closes():
			if depth--; depth > 0 || !rows {
				continue
			}
			elements = append(elements, tokens[start:i+1])
			if i+2 >= len(tokens) || tokens[i+1].text != "," || tokens[i+2].text != "(" {
				return first, elements
			}
			start, i = i+2, i+1
		case depth == 0 && (t.text == "," || t.closes()):
			if i == start {
				return 0, nil
			}
			elements, start = append(elements, tokens[start:i]), i+1
			if t.closes() {
				return first, elements
			}
		case t.is("select", "values", "table", ";"):
			return 0, nil
		}
	}
	return 0, nil
}
