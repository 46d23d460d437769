package difftest

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgproto3/v2"
)

// patience bounds every wait. It is only reached when something is wrong.
const patience = 10 * time.Second

// firstUserOID is where the identifiers start that differ between twin databases.
const firstUserOID = 16384

// client is a connection that speaks the protocol with a codec other than pgmemo's.
type client struct {
	conn     net.Conn
	frontend *pgproto3.Frontend
	database string
	key      pgproto3.BackendKeyData
}

// replies is what a client heard during one step.
type replies struct {
	messages []string
	// errors has the SQLSTATE of each ErrorResponse.
	errors []string
}

func (r replies) String() string { return "\n\t" + strings.Join(r.messages, "\n\t") }

// dial logs in. The replies are sorted, since Postgres reports its parameters in no fixed order.
func dial(address string, parameters map[string]string) (*client, replies, error) {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return nil, replies{}, err
	}
	c := &client{conn: conn, frontend: pgproto3.NewFrontend(pgproto3.NewChunkReader(conn), conn), database: parameters["database"]}
	startup := &pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersionNumber, Parameters: parameters}
	heard, err := c.play([]action{{send: startup}, {until: 'Z'}})
	slices.Sort(heard.messages)
	return c, heard, err
}

// play does what a step says. Messages in a row go out in one write, as a driver's pipeline does.
func (c *client) play(actions []action) (heard replies, err error) {
	err = c.conn.SetDeadline(time.Now().Add(patience))
	var pending []byte
	for _, a := range append(slices.Clip(actions), action{later: true}) {
		if err == nil && a.send == nil && len(pending) > 0 {
			_, err = c.conn.Write(pending)
			pending = nil
		}
		switch {
		case err != nil:
			return heard, err
		case a.send != nil:
			pending, err = a.send.Encode(pending)
		case a.cancel:
			err = c.cancel()
		case a.until != 0:
			err = c.readUntil(a.until, &heard)
		}
	}
	return heard, err
}

func (c *client) readUntil(kind byte, heard *replies) error {
	for {
		message, err := c.frontend.Receive()
		if err != nil {
			return fmt.Errorf("waiting for %c: %w", kind, err)
		}
		encoded, err := message.Encode(nil)
		if err != nil {
			return err
		}
		if refusal, ok := message.(*pgproto3.ErrorResponse); ok {
			heard.errors = append(heard.errors, refusal.Code)
		}
		heard.messages = append(heard.messages, strings.ReplaceAll(c.describe(message), c.database, "@db"))
		if encoded[0] == kind {
			return nil
		}
	}
}

// describe spells out all of a message, but for process and object identifiers.
func (c *client) describe(message pgproto3.BackendMessage) string {
	switch m := message.(type) {
	case *pgproto3.BackendKeyData:
		c.key = *m
		return "BackendKeyData"
	case *pgproto3.ErrorResponse:
		// An error that pgmemo gives in Postgres's stead cannot say where in Postgres's source it arose.
		m.File, m.Line = "", 0
	case *pgproto3.NotificationResponse:
		m.PID = 0
	case *pgproto3.ParameterDescription:
		for i, oid := range m.ParameterOIDs {
			m.ParameterOIDs[i] = min(oid, firstUserOID)
		}
	case *pgproto3.RowDescription:
		text := "RowDescription"
		for _, f := range m.Fields {
			text += fmt.Sprintf(" {%q table=%d column=%d type=%d size=%d modifier=%d format=%d}", f.Name,
				min(f.TableOID, firstUserOID), f.TableAttributeNumber, min(f.DataTypeOID, firstUserOID), f.DataTypeSize, f.TypeModifier, f.Format)
		}
		return text
	case *pgproto3.DataRow:
		text := "DataRow"
		for _, value := range m.Values {
			if value == nil {
				text += " NULL"
			} else {
				text += fmt.Sprintf(" %q", value)
			}
		}
		return text
	case *pgproto3.CommandComplete:
		return "CommandComplete " + string(m.CommandTag)
	case *pgproto3.ReadyForQuery:
		return "ReadyForQuery " + string(m.TxStatus)
	}
	return strings.TrimPrefix(fmt.Sprintf("%T %+[1]v", message), "*pgproto3.")
}

// cancel returns once the server has dealt with the request, which it shows by hanging up.
func (c *client) cancel() error {
	conn, err := net.DialTimeout("tcp", c.conn.RemoteAddr().String(), patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	request, err := (&pgproto3.CancelRequest{ProcessID: c.key.ProcessID, SecretKey: c.key.SecretKey}).Encode(nil)
	if err != nil {
		return err
	}
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	if _, err := conn.Write(request); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}
