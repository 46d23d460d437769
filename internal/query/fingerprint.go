package query

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const maxDisplay = 1000

// anyValue stands for a literal, a parameter, TRUE, FALSE or NULL.
var anyValue = token{text: string(rune(String))}

// generalize returns tokens with every value alike and every list cut to its distinct forms.
func generalize(tokens []token) []token {
	general := make([]token, 0, len(tokens))
	for i, t := range tokens {
		if !t.isValue() && !isKeywordValue(tokens, i) {
			general = append(general, t)
			continue
		}
		if i > 1 && tokens[i-1].text == "-" && precedesOperand(tokens[i-2]) {
			general = general[:len(general)-1]
		}
		general = append(general, anyValue)
	}
	return collapseNested(general)
}

// collapseNested collapses lists of any length, the innermost first.
func collapseNested(tokens []token) []token {
	if !slices.ContainsFunc(tokens, func(t token) bool { return t.is("in", "values", "array") }) {
		return tokens
	}
	return collapse(tokens, 2, collapseNested).tokens
}

func isKeywordValue(tokens []token, i int) bool {
	return i > 0 && tokens[i].is("true", "false", "null") && !tokens[i-1].is("is", "not", "as", "set", ".")
}

func precedesOperand(t token) bool {
	return byteKinds[t.text[0]]&operator != 0 || t.opens() ||
		t.is(",", "select", "where", "between", "and", "or", "when", "then", "else", "to")
}

// fingerprint is stable across processes and releases, since rules name statements by it.
func fingerprint(general []token) uint64 {
	text := make([]byte, 0, 512)
	for _, t := range general {
		start := len(text)
		text = append(append(text, t.text...), ' ')
		for i := start; i < len(text) && text[i] != '"'; i++ {
			if 'A' <= text[i] && text[i] <= 'Z' {
				text[i] |= 0x20
			}
		}
	}
	return xxhash.Sum64(text)
}

// display spaces tokens as a person would, with a question mark for each value.
func display(general []token, cut bool) string {
	var b strings.Builder
	for i, t := range general {
		if b.Len()+len(t.text) > maxDisplay {
			cut = true
			break
		}
		if i > 0 && spaced(general[i-1], t) {
			b.WriteByte(' ')
		}
		if t == anyValue {
			t.text = "?"
		}
		b.WriteString(t.text)
	}
	if cut {
		b.WriteString(" ...")
	}
	return strings.Clone(strings.TrimSpace(b.String()))
}

func spaced(before, t token) bool {
	if t.text == "(" && before.isName() {
		return before.is("in", "values", "as", "and", "or", "not", "on", "from", "join", "where", "select",
			"exists", "using", "over", "filter", "conflict", "lateral", "union", "all", "by", "when", "then", "else")
	}
	return !before.opens() && !before.is(".", "::") && !t.closes() && !t.is(",", ";", ".", "::", "[")
}

// safePrefix returns the tokens of a wrong statement that cannot be a value.
// After a misplaced quote, the words of a string pass for names.
func safePrefix(general []token) []token {
	for i, t := range general {
		if t.text[0] == unreadable {
			return general[:i]
		}
		if t == anyValue || t.is("password") {
			return general[:i+1]
		}
	}
	return general
}
