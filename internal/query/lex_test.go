package query

import (
	"bytes"
	"strings"
	"testing"
	"time"
)

var utf8Dialect = Dialect{UTF8: true}

func lex(sql string) *Text { return lexIn(sql, utf8Dialect) }

func lexIn(sql string, d Dialect) *Text {
	t := new(Text)
	t.Lex([]byte(sql), d)
	return t
}

func sameKey(a, b *Text) bool {
	return bytes.Equal(a.Shape, b.Shape) && bytes.Equal(a.Values, b.Values)
}

func isUnreadable(t *Text) bool { return bytes.HasSuffix(t.Shape, []byte{unreadable, ' '}) }

func TestShapeOfTokens(t *testing.T) {
	names := strings.NewReplacer("\x01", "int4", "\x02", "int8", "\x03", "numeric", "\x04", "string", "\x05", "bits", "\x7f", "unreadable")
	for sql, want := range map[string]string{
		"":                   "",
		" ; -- ping\n;":      "",
		`a."b ""c"::d[1:2];`: `a . "b ""c" :: d [ int4 : int4 ]`,
		"a=-1":               "a = - int4",
		"a@-1 *+-b":          "a @- int4 * + - b",
		"a+--x\nb</*y*/=c":   "a + b < = c",
		"a/*/*/**/*/*/b":     "a b",
		"2147483647 2147483648 9223372036854775807 9223372036854775808": "int4 int8 int8 numeric",
		"1. .5 1.5e3 1e-3 1..2":          "numeric numeric numeric numeric int4 .. int4",
		"1_000 0x1f 0o7 0b1 0xffffffffF": "int4 int4 int4 int4 int8",
		"a::float(24), numeric(24)":      "a :: float ( 24 ) , numeric ( int4 )",
		`E'\'' U&'a' B'1' x'f' N'a'`:     "string string bits bits nchar string",
		"'a'\n'b' 'c' /**/\n'd'":         "string string string",
		"$1 $a$ $b$ $a$ a$1$ $$--$$":     "$1 string a$1$ string",
		"select 1a":                      "select unreadable",
		"select 1e":                      "select unreadable",
		"select 1_":                      "select unreadable",
		"select 0x":                      "select unreadable",
		"select $1a":                     "select unreadable",
		"select 'a":                      "select unreadable",
		`select "a`:                      "select unreadable",
		`select ""`:                      "select unreadable",
		"select /*/":                     "select unreadable",
		"select $a$":                     "select unreadable",
		"select \x01":                    "select unreadable",
		"select\v1":                      "select unreadable",
		"select \xff":                    "select unreadable",
		`U&"d!0061" UESCAPE '!'`:         `U&"d!0061" unreadable`,
	} {
		if got := strings.TrimSpace(names.Replace(string(lex(sql).Shape))); got != want {
			t.Errorf("%q: shape %q, want %q", sql, got, want)
		}
	}
}

func TestKeysIgnoreOnlyWhatPostgresIgnores(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"select 1 /* trace=1 */", "/* trace=2 */ select\n\t1;", true},
		{"select a=1--x", "select a = 1", true},
		{"select 'a'\n'b'", "select 'a' 'b'", false},
		{"select 'a'\n'b'", "select 'a'/**/\n'b'", false},
		{"select '/* a */'", "select '/* b */'", false},
		{"select $$--a\n$$", "select $$--b\n$$", false},
		{`select "a  b"`, `select "a b"`, false},
		{"select 1, 23", "select 12, 3", false},
		{"select 1.0", "select 1.00", false},
		{"select 1 < = 2", "select 1 <= 2", false},
		{"select e'\\n'", "select e '\\n'", false},
		{"select a order by 1", "select a order by 2", false},
		{"select 1", "select 1 -- \xff", false},
		{"select 1", "select 1 -- \x00", false},
	} {
		if got := sameKey(lex(c.a), lex(c.b)); got != c.same {
			t.Errorf("%q and %q: same key is %v", c.a, c.b, got)
		}
	}
}

func TestDialects(t *testing.T) {
	backslash := Dialect{BackslashStrings: true}
	if n := lexIn(`'\', 1 --'`, backslash).NumLiterals(); n != 1 {
		t.Errorf("an escaped quote ended the string: %d literals", n)
	}
	if sameKey(lexIn(`'\n'`, backslash), lex(`'\n'`)) {
		t.Error("a newline and a backslash with an n share a key")
	}
	sjis := Dialect{UnsafeEncoding: true}
	if !isUnreadable(lexIn("select E'\x95\x5c'; delete from t --'", sjis)) {
		t.Error("a trail byte was read as a backslash")
	}
	if isUnreadable(lexIn("select 'a'", sjis)) {
		t.Error("plain ASCII is the same in every encoding")
	}
	if !isUnreadable(lexIn("select \xc3\xa9", Dialect{})) || lexIn("'\xc3\xa9'", Dialect{}).Literal(0).Exact {
		t.Error("bytes of another encoding were taken for UTF-8")
	}
}

func TestLiterals(t *testing.T) {
	for sql, want := range map[string]string{
		"42": "42", "007": "7", "1_000": "1000", "0x1F": "31", "0o17": "15", "0b11": "3", "1.50": "1.50",
		"''": "", "'it''s'": "it's", `'\n'`: `\n`, "'a' -- it's\n 'b'": "ab", "'é'": "é",
		`E'\n\'\\\x41\101\u00e9\q'`: "\n'\\AAéq", "E'\\x4'\n'1'": "\x041",
		`U&'\006eo\+000077\\'`: `now\`, "$q$a'$$b$q$": "a'$$b", "$$$$": "",
	} {
		if got := lex("select 0, " + sql).Literal(1); string(got.Value) != want || !got.Exact {
			t.Errorf("%s: got %q (exact: %v), want %q", sql, got.Value, got.Exact, want)
		}
	}
	for _, sql := range []string{`E'\xe9'`, `E'\u12'`, `E'\ud83d\ude00'`, `E'\v'`, `U&'\'`, "'\xff'"} {
		if lex(sql).Literal(0).Exact {
			t.Errorf("%s is called exact", sql)
		}
	}
	if got := lex("9223372036854775807").Literal(0).Int; got != 1<<63-1 {
		t.Errorf("the largest int8 is %d", got)
	}
}

func TestHints(t *testing.T) {
	for sql, want := range map[string]Hint{
		"/* pgmemo: ttl=30s */ select 1":              {TTL: 30 * time.Second},
		"select 1 /*PGMEMO : TTL = 1m*/":              {TTL: time.Minute},
		"/* pgmemo: ttl=1s */ /* pgmemo: ttl=1h */":   {TTL: time.Second},
		"select 1 /* pgmemo: off */":                  {Off: true},
		"select 1 -- pgmemo: off":                     {Off: true},
		"/* pgmemo: ttl=30 */":                        {Off: true},
		"/* pgmemo: ttl=-1s */":                       {Off: true},
		"/* pgmemo: ttl=1s please */":                 {Off: true},
		"/* pgmemo: */":                               {Off: true},
		"select '/* pgmemo: ttl=1h */'":               {},
		`select $$/* pgmemo: off */$$ "--pgmemo:off"`: {},
		"/* route='pgmemo: ttl=1h' */":                {},
	} {
		if got := lex(sql).Hint; got != want {
			t.Errorf("%s: hint %+v, want %+v", sql, got, want)
		}
	}
}

func TestCloneOutlivesTheNextLex(t *testing.T) {
	text := lex("select 'a', 1")
	clone := text.Clone()
	text.Lex([]byte("values (22, 'b')"), utf8Dialect)
	if !sameKey(clone, lex("select 'a', 1")) || string(clone.Literal(0).Value) != "a" || !clone.HasStrings {
		t.Errorf("the clone changed: %+v", clone)
	}
}

const pointRead = "SELECT id, name, price FROM products WHERE id = 4711"

func TestHitPathAllocatesNothing(t *testing.T) {
	sql := []byte("/* pgmemo: ttl=30s */ " + pointRead + " AND name <> 'x' /* trace=1 */")
	shapes, text := NewShapes(1<<20), new(Text)
	allocs := testing.AllocsPerRun(100, func() {
		text.Lex(sql, utf8Dialect)
		if shapes.Lookup(text).Kind != Select || text.Literal(0).Int != 4711 || len(text.Literal(1).Value) != 1 {
			t.Fatal("misread")
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkLex(b *testing.B) {
	sql, text := []byte(pointRead), new(Text)
	for b.Loop() {
		text.Lex(sql, utf8Dialect)
	}
}

func BenchmarkNewShape(b *testing.B) {
	text := lex(pointRead)
	for b.Loop() {
		newShape(text.Shape)
	}
}
