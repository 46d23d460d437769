package bench

import (
	"bufio"
	"encoding/binary"
	"net"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

// ServeCeiling answers every statement with the same product, on a loopback port.
// It does no work, so no cache can be much faster.
func ServeCeiling(port int) error {
	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return err
	}
	return serveCeiling(listener)
}

func serveCeiling(listener net.Listener) error {
	replies := cannedReplies()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_ = answer(conn, replies) // A client may leave at any point.
		}()
	}
}

// startup stands for the first message, which has no type.
const startup = 0

// cannedReplies is indexed by the type of the client's message.
func cannedReplies() *[256][]byte {
	encode := func(messages ...pgproto3.BackendMessage) (wire []byte) {
		for _, m := range messages {
			wire, _ = m.Encode(wire) // Only an oversized message fails.
		}
		return wire
	}
	column := func(name string, oid uint32) pgproto3.FieldDescription {
		return pgproto3.FieldDescription{Name: []byte(name), DataTypeOID: oid, DataTypeSize: -1, TypeModifier: -1}
	}
	description := &pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{
		column("id", pgtype.Int4OID), column("name", pgtype.TextOID), column("price", pgtype.NumericOID), column("stock", pgtype.Int4OID),
	}}
	product := &pgproto3.DataRow{Values: [][]byte{[]byte("2500"), []byte("product 2500"), []byte("0.99"), []byte("1000000")}}
	done := &pgproto3.CommandComplete{CommandTag: []byte("SELECT 1")}
	ready := &pgproto3.ReadyForQuery{TxStatus: 'I'}
	return &[256][]byte{
		startup: encode(&pgproto3.AuthenticationOk{}, &pgproto3.ParameterStatus{Name: "server_version", Value: "15.0"},
			&pgproto3.BackendKeyData{SecretKey: make([]byte, 4)}, ready),
		'Q': encode(description, product, done, ready),
		'P': encode(&pgproto3.ParseComplete{}),
		'B': encode(&pgproto3.BindComplete{}),
		'D': encode(description),
		'E': encode(product, done),
		'S': encode(ready),
	}
}

func answer(conn net.Conn, replies *[256][]byte) (err error) {
	in, out := bufio.NewReader(conn), bufio.NewWriter(conn)
	for kind := byte(startup); kind != 'X' && err == nil; kind, err = in.ReadByte() {
		length, err := in.Peek(4)
		if err == nil {
			_, err = in.Discard(int(binary.BigEndian.Uint32(length)))
		}
		if err == nil {
			_, err = out.Write(replies[kind])
		}
		if err == nil && in.Buffered() == 0 {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
	return err
}
