package query

import (
	"strconv"
	"strings"
)

// token is one token of a shape.
type token struct {
	text string
	// ref is the index of a literal or the number of a parameter.
	ref int32
}

// tokenize splits a shape, or the front of one, into its tokens.
func tokenize(shape string) []token {
	tokens := make([]token, 0, strings.Count(shape, " "))
	var literals int32
	for start, i, quoted := 0, 0, false; i < len(shape); i++ {
		quoted = quoted != (shape[i] == '"')
		if shape[i] != ' ' || quoted {
			continue
		}
		t := token{text: shape[start:i]}
		if t.isLiteral() {
			t.ref = literals
			literals++
		} else if t.isParam() {
			number, _ := strconv.ParseInt(t.text[1:], 10, 32) // the lexer has checked it
			t.ref = int32(number)
		}
		tokens, start = append(tokens, t), i+1
	}
	return tokens
}

func (t token) class() Class    { return Class(t.text[0]) }
func (t token) isLiteral() bool { return t.class() <= Bits }
func (t token) isParam() bool   { return t.text[0] == '$' }
func (t token) isValue() bool   { return t.isLiteral() || t.isParam() }
func (t token) isName() bool    { return t.text[0] == '"' || byteKinds[t.text[0]] == letter }
func (t token) opens() bool     { return t.text == "(" || t.text == "[" }
func (t token) closes() bool    { return t.text == ")" || t.text == "]" }

// is reports whether the token is one of words, in any case.
func (t token) is(words ...string) bool {
	for _, word := range words {
		// Equal lengths keep out letters that only Unicode folds to ASCII.
		if len(word) == len(t.text) && strings.EqualFold(word, t.text) {
			return true
		}
	}
	return false
}

// isKeyword reports whether tokens[i] is one of words, and not the tail of a qualified name.
func isKeyword(tokens []token, i int, words ...string) bool {
	return tokens[i].is(words...) && (i == 0 || tokens[i-1].text != ".")
}
