package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"testing"
	"testing/iotest"

	"github.com/jackc/pgproto3/v2"
	"pgregory.net/rapid"
)

func encoded(t *testing.T, m pgproto3.Message) Message {
	t.Helper()
	buf, err := m.Encode(nil)
	if err != nil {
		t.Fatal(err)
	}
	return buf
}

func TestEncodersAgreeWithAnotherCodec(t *testing.T) {
	for _, c := range []struct {
		got  []byte
		want pgproto3.Message
	}{
		{AppendEmpty(nil, Sync), &pgproto3.Sync{}},
		{AppendReady(nil, InBlock), &pgproto3.ReadyForQuery{TxStatus: 'T'}},
		{AppendText(nil, Query, "select"), &pgproto3.Query{String: "select"}},
		{AppendParse(nil, "n", "select", nil), &pgproto3.Parse{Name: "n", Query: "select"}},
		{AppendTarget(nil, Close, Portal, "p"), &pgproto3.Close{ObjectType: 'P', Name: "p"}},
		{AppendExecute(nil, "p", 7), &pgproto3.Execute{Portal: "p", MaxRows: 7}},
		{AppendKeyData(nil, 1, []byte{0, 0, 0, 2}), &pgproto3.BackendKeyData{ProcessID: 1, SecretKey: 2}},
		{AppendBind(nil, "p", "n", BinaryArguments("a", "")), &pgproto3.Bind{
			DestinationPortal: "p", PreparedStatement: "n",
			ParameterFormatCodes: []int16{1}, Parameters: [][]byte{[]byte("a"), {}}, ResultFormatCodes: []int16{1},
		}},
		{Report{"ERROR", "0A000", "no", "f"}.Append(nil, ErrorResponse), &pgproto3.ErrorResponse{
			Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: "0A000", Message: "no", Routine: "f",
		}},
	} {
		if want := encoded(t, c.want); !bytes.Equal(c.got, want) {
			t.Errorf("%T: got %q, want %q", c.want, c.got, want)
		}
	}
}

func TestDecodeBindTellsNullFromEmpty(t *testing.T) {
	want := Arguments{Formats: []int16{0, 1, 0}, Values: [][]byte{nil, {}, []byte("x")}, ResultFormats: []int16{1}}
	_, name, arguments, err := DecodeBind(encoded(t, &pgproto3.Bind{
		PreparedStatement: "n", ParameterFormatCodes: want.Formats, Parameters: want.Values, ResultFormatCodes: want.ResultFormats,
	}))
	var got Arguments
	if err := errors.Join(err, got.Decode(arguments)); err != nil || string(name) != "n" || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, %+v, %v", name, got, err)
	}
	if got.Decode(arguments[:len(arguments)-1]) == nil {
		t.Error("a short Bind was accepted")
	}
}

func TestSameRowTypeIgnoresOnlyOrigin(t *testing.T) {
	row := func(name string, table, oid uint32) Message {
		return encoded(t, &pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{{Name: []byte(name), TableOID: table, DataTypeOID: oid}}})
	}
	base := row("a", 1, 23)
	if !SameRowType(base, row("a", 2, 23)) || SameRowType(base, row("b", 1, 23)) || SameRowType(base, row("a", 1, 20)) ||
		SameRowType(base, AppendEmpty(nil, NoData)) {
		t.Error("wrong verdict")
	}
}

// readAll returns the messages in a stream, with pieces put back together.
func readAll(r *Reader) (messages [][]byte, err error) {
	err = r.Pump(func() error {
		for {
			kind, m, err := r.Next()
			switch {
			case m == nil:
				return err
			case kind == Rest:
				messages[len(messages)-1] = append(messages[len(messages)-1], m...)
			default:
				messages = append(messages, bytes.Clone(m))
			}
		}
	})
	return messages, err
}

func TestMessagesSurviveASocket(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	rapid.Check(t, func(t *rapid.T) {
		var want [][]byte
		for range rapid.IntRange(1, 8).Draw(t, "count") {
			size := rapid.SampledFrom([]int{0, 100, smallBuffer - 6, keptBuffer, 3 * bulkBuffer}).Draw(t, "size")
			want = append(want, AppendText(nil, rapid.SampledFrom([]byte{Parse, CopyData}).Draw(t, "kind"), bytes.Repeat([]byte{'x'}, size)))
		}
		go func() {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			var w Writer
			w.Reset(NewSocket(conn))
			for _, m := range want {
				w.Share(m)
			}
			_ = w.Flush() // the reader reports what is missing
		}()
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if got, err := readAll(NewReader(conn, 1<<30, CopyData)); !errors.Is(err, io.EOF) || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %d messages of %d, and %v", len(got), len(want), err)
		}
	})
}

func TestADeclaredLengthAllocatesNothing(t *testing.T) {
	r := NewReader(bytes.NewReader(append([]byte{Query, 0x20, 0, 0, 0}, make([]byte, 10_000)...)), 1<<30)
	if _, err := readAll(r); !errors.Is(err, io.EOF) || len(r.buf) > 64<<10 {
		t.Errorf("a buffer of %d bytes, and %v", len(r.buf), err)
	}
	var tooLong *LengthError
	if _, err := readAll(NewReader(bytes.NewReader([]byte{Query, 0, 0, 1, 0}), 100)); !errors.As(err, &tooLong) {
		t.Errorf("got %v", err)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(AppendExecute(AppendBind(AppendParse(nil, "n", "select $1", []byte{0, 1, 0, 0, 0, 23}), "", "n", BinaryArguments("a")), "", 1))
	f.Add(Report{"ERROR", "42601", "no", ""}.Append(AppendText(nil, Query, "select"), ErrorResponse))
	f.Fuzz(func(t *testing.T, stream []byte) {
		whole, _ := readAll(NewReader(bytes.NewReader(stream), 1<<20))
		trickled, _ := readAll(NewReader(iotest.OneByteReader(bytes.NewReader(stream)), 1<<20))
		if !reflect.DeepEqual(whole, trickled) || !bytes.HasPrefix(stream, bytes.Join(whole, nil)) {
			t.Fatal("the messages depend on how the bytes arrive")
		}
		for _, m := range whole {
			if name, sql, types, err := DecodeParse(m); err == nil {
				if again := AppendParse(nil, string(name), sql, types); !bytes.Equal(again[1:], m[1:]) || len(AppendOIDs(nil, types)) != len(types)/4 {
					t.Fatalf("Parse %q came back as %q", m, again)
				}
			}
			if _, _, arguments, err := DecodeBind(m); err == nil {
				_ = new(Arguments).Decode(arguments)
			}
			_, _ = DecodeQuery(m)
			_, _, _ = DecodeTarget(m)
			_, _, _ = DecodeExecute(m)
			ErrorField(m, CodeField)
			FirstColumn(m)
			if !SameRowType(m, m) {
				t.Fatal("a message differs from itself")
			}
		}
	})
}
