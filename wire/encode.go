package wire

import "encoding/binary"

// The encoders append one message to the caller's buffer.

func begin(dst []byte, kind byte) (buf []byte, start int) {
	return append(dst, kind, 0, 0, 0, 0), len(dst)
}

func finish(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start+1:], uint32(len(dst)-start-1))
	return dst
}

func appendText[T ~string | ~[]byte](dst []byte, text T) []byte {
	return append(append(dst, text...), 0)
}

// AppendEmpty appends a message that has no body.
func AppendEmpty(dst []byte, kind byte) []byte { return append(dst, kind, 0, 0, 0, 4) }

// AppendReady appends a ReadyForQuery.
func AppendReady(dst []byte, status byte) []byte {
	return append(dst, ReadyForQuery, 0, 0, 0, 5, status)
}

// AppendText appends a message whose body is one string: a Query or a CommandComplete.
func AppendText[T ~string | ~[]byte](dst []byte, kind byte, text T) []byte {
	dst, start := begin(dst, kind)
	return finish(appendText(dst, text), start)
}

// AppendParse appends a Parse. types is as DecodeParse returns it, or nil for none.
func AppendParse[T ~string | ~[]byte](dst []byte, name string, sql T, types []byte) []byte {
	dst, start := begin(dst, Parse)
	dst = appendText(appendText(dst, name), sql)
	if types == nil {
		return finish(append(dst, 0, 0), start)
	}
	return finish(append(dst, types...), start)
}

// AppendBind appends a Bind. arguments is as DecodeBind returns it.
func AppendBind(dst []byte, portal, statement string, arguments []byte) []byte {
	dst, start := begin(dst, Bind)
	return finish(append(appendText(appendText(dst, portal), statement), arguments...), start)
}

// BinaryArguments encodes the arguments of a Bind whose values and results are all binary.
func BinaryArguments(values ...string) []byte {
	dst := binary.BigEndian.AppendUint16([]byte{0, 1, 0, 1}, uint16(len(values)))
	for _, value := range values {
		dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
	}
	return append(dst, 0, 1, 0, 1)
}

// AppendTarget appends a Describe or a Close.
func AppendTarget(dst []byte, kind, target byte, name string) []byte {
	dst, start := begin(dst, kind)
	return finish(appendText(append(dst, target), name), start)
}

// AppendExecute appends an Execute.
func AppendExecute(dst []byte, portal string, limit uint32) []byte {
	dst, start := begin(dst, Execute)
	return finish(binary.BigEndian.AppendUint32(appendText(dst, portal), limit), start)
}

// AppendKeyData appends a BackendKeyData.
func AppendKeyData(dst []byte, pid uint32, secret []byte) []byte {
	dst, start := begin(dst, BackendKeyData)
	return finish(append(binary.BigEndian.AppendUint32(dst, pid), secret...), start)
}

// Report is the content of an ErrorResponse or a NoticeResponse.
type Report struct {
	Severity, Code, Message string
	// Routine is where Postgres raises the same error. Some drivers test it.
	Routine string
}

// Append appends the report as a message of that kind.
func (r Report) Append(dst []byte, kind byte) []byte {
	dst, start := begin(dst, kind)
	dst = appendText(append(dst, 'S'), r.Severity)
	dst = appendText(append(dst, SeverityField), r.Severity)
	dst = appendText(append(dst, CodeField), r.Code)
	dst = appendText(append(dst, MessageField), r.Message)
	if r.Routine != "" {
		dst = appendText(append(dst, 'R'), r.Routine)
	}
	return finish(append(dst, 0), start)
}
