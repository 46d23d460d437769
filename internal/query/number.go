package query

import (
	"bytes"
	"math"
)

// number scans a numeric literal as Postgres 16 and later do. Older servers
// reject the newer spellings, or take their tail for a column's label.
func (l *lexer) number(start int) int {
	base, first := radix(l.sql[start:])
	end := l.digits(start+first, base)
	if end == start+first && base != 10 {
		return failed
	}
	whole := end
	if base == 10 {
		end = l.fraction(end)
	}
	if l.is(end, letter|digit|dollar) {
		return failed
	}
	if end > whole {
		return l.literal(start, end, Numeric)
	}
	if l.followsFloat() && end-start <= 2 && l.at(l.skip(end, space)) == ')' {
		return l.token(start, end)
	}
	switch n, ok := integer(l.sql[start:end]); {
	case !ok:
		return l.literal(start, end, Numeric)
	case n > math.MaxInt32:
		return l.literal(start, end, Int8)
	}
	return l.literal(start, end, Int4)
}

// followsFloat reports whether the next token is the p of FLOAT(p). The grammar
// chooses between two types by its value, so it belongs in the shape.
func (l *lexer) followsFloat() bool {
	const opening = " float ( "
	n := len(l.Shape)
	return n >= len(opening) && l.Shape[n-2] == '(' && bytes.EqualFold(l.Shape[n-len(opening):], []byte(opening))
}

// fraction skips a decimal point, its digits and an exponent, where there are any.
func (l *lexer) fraction(i int) int {
	if l.at(i) == '.' && l.at(i+1) != '.' {
		if i++; l.is(i, digit) {
			i = l.digits(i, 10)
		}
	}
	if l.at(i)|0x20 != 'e' {
		return i
	}
	exponent := i + 1
	if c := l.at(exponent); c == '+' || c == '-' {
		exponent++
	}
	if !l.is(exponent, digit) {
		return i
	}
	return l.digits(exponent, 10)
}

// digits skips digits, each of which may have an underscore before it.
func (l *lexer) digits(i int, base int64) int {
	for {
		switch c := l.at(i); {
		case digitValue(c) < base:
			i++
		case c == '_' && digitValue(l.at(i+1)) < base:
			i += 2
		default:
			return i
		}
	}
}

// radix returns a number's base and where its digits start.
func radix(number []byte) (base int64, first int) {
	if len(number) > 1 && number[0] == '0' {
		switch number[1] | 0x20 {
		case 'x':
			return 16, 2
		case 'o':
			return 8, 2
		case 'b':
			return 2, 2
		}
	}
	return 10, 0
}

// digitValue returns 16 for a byte that is no digit in any base.
func digitValue(c byte) int64 {
	if '0' <= c && c <= '9' {
		return int64(c - '0')
	}
	if c |= 0x20; 'a' <= c && c <= 'f' {
		return int64(c-'a') + 10
	}
	return 16
}

// integer returns the value of a well-formed whole number, unless it is too large.
func integer(number []byte) (n int64, ok bool) {
	base, first := radix(number)
	for _, c := range number[first:] {
		if c == '_' {
			continue
		}
		d := digitValue(c)
		if n >= math.MaxInt64/16 && n > (math.MaxInt64-d)/base {
			return 0, false
		}
		n = n*base + d
	}
	return n, true
}
