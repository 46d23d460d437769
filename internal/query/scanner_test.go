package query

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v6"
)

var fragments = []string{
	" ", " ", "\n", "\r", "\t", "'", "'", "''", "'a'", `"`, `"a"`, `\`, `\\`, `\'`, `\x41`, `\u00e9`, "--", "/*", "*/", "/**/",
	"$", "$$", "$a$", "$1", "e", "E'", "b'", "x'", "n'", "u&", "U&'", "a", "é", "_", "select", "float(",
	"0", "1", "25", "0x", "0b", "0o", "f", "2147483648", ".", "..", ":", "::", ":=", "=>", ";", ",", "(", ")", "[", "]",
	"+", "-", "*", "/", "<", ">", "=", "!", "@", "%", "?", "&", "^",
}

// checkAgainstScanner holds a text that Lex can read to Postgres's own scanner: the same
// tokens, and the same values. It reports whether there was anything to compare.
func checkAgainstScanner(t *testing.T, sql string) bool {
	t.Helper()
	text := lex(sql)
	if isUnreadable(text) || !utf8.ValidString(sql) {
		return false
	}
	scanned, err := pg.Scan(sql)
	if err != nil {
		// These are errors within one token, whose bytes are all in the key.
		for _, known := range []string{"Unicode", "invalid byte sequence", "operator too long"} {
			if strings.Contains(err.Error(), known) {
				return false
			}
		}
		t.Fatalf("%q: read as %q, but Postgres says %v", sql, text.Shape, err)
	}
	theirs := slices.DeleteFunc(scanned.Tokens, func(s *pg.ScanToken) bool {
		return s.Token == pg.Token_SQL_COMMENT || s.Token == pg.Token_C_COMMENT
	})
	for len(theirs) > 0 && theirs[len(theirs)-1].Token == pg.Token_ASCII_59 {
		theirs = theirs[:len(theirs)-1]
	}
	ours := tokenize(string(text.Shape))
	if len(ours) != len(theirs) {
		t.Fatalf("%q: read as %q, but Postgres finds %v", sql, text.Shape, theirs)
	}
	written := strings.Split(string(text.Values), "\x00")
	for i, tok := range ours {
		source := tok.text
		if tok.isLiteral() {
			source = written[tok.ref]
			checkValue(t, source, text.Literal(int(tok.ref)))
		}
		if theirs[i].Token != pg.Token_NCHAR && !strings.HasPrefix(sql[theirs[i].Start:], source) {
			t.Fatalf("%q: token %d is %q, but Postgres finds %v", sql, i, source, theirs[i])
		}
	}
	return true
}

func checkValue(t *testing.T, source string, ours Literal) {
	t.Helper()
	if !ours.Exact {
		return
	}
	parsed, err := pg.Parse("select " + source)
	if err != nil {
		t.Fatalf("%q: decoded as %q, but Postgres says %v", source, ours.Value, err)
	}
	c := parsed.Stmts[0].Stmt.GetSelectStmt().TargetList[0].GetResTarget().Val.GetAConst()
	agrees := map[Class]bool{
		Int4:    c.GetIval() != nil && int64(c.GetIval().Ival) == ours.Int,
		Int8:    c.GetFval().GetFval() == source,
		Numeric: c.GetFval().GetFval() == source,
		String:  c.GetSval() != nil && c.GetSval().Sval == string(ours.Value),
		Bits:    c.GetBsval() != nil,
	}
	if !agrees[ours.Class] {
		t.Fatalf("%q: decoded as %+v, but Postgres finds %v", source, ours, c)
	}
}

func TestLexerAgreesWithPostgres(t *testing.T) {
	random, compared := rand.New(rand.NewPCG(1, 2)), 0
	const runs = 60_000
	for range runs {
		var sql strings.Builder
		for range 1 + random.IntN(8) {
			sql.WriteString(fragments[random.IntN(len(fragments))])
		}
		if checkAgainstScanner(t, sql.String()) {
			compared++
		}
	}
	if compared < runs/4 {
		t.Errorf("the lexer could read only %d of %d texts", compared, runs)
	}
}

func FuzzLex(f *testing.F) {
	for _, seed := range fragments {
		f.Add("select " + seed + "a" + seed)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		checkAgainstScanner(t, sql)
		for _, d := range []Dialect{{BackslashStrings: true}, {UnsafeEncoding: true}} {
			text := lexIn(sql, d)
			for i := range text.NumLiterals() {
				if text.Literal(i).Class != text.Class(i) {
					t.Fatalf("literal %d has two classes", i)
				}
			}
		}
	})
}
