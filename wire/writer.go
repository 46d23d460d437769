package wire

import (
	"io"
	"net"
)

// shareFrom is the size from which writing a slice in place beats copying it.
const shareFrom = 16 << 10

// Writer gathers messages for one write. Nothing is sent before Flush.
type Writer struct {
	// Buf is the open end of what is gathered, for the encoders to append to.
	Buf []byte

	target io.Writer
	// earlier comes before Buf, and holds earlierSize bytes.
	earlier     net.Buffers
	earlierSize int
}

// Reset directs the writer to target, and drops what it has gathered.
func (w *Writer) Reset(target io.Writer) { *w = Writer{Buf: w.Buf[:0], target: target} }

// Add copies messages.
func (w *Writer) Add(messages []byte) { w.Buf = append(w.Buf, messages...) }

// Share adds messages that will not change before Flush, without copying them if they are large.
func (w *Writer) Share(messages []byte) {
	if len(messages) < shareFrom {
		w.Add(messages)
		return
	}
	w.earlier = append(w.earlier, w.Buf, messages)
	w.earlierSize += len(w.Buf) + len(messages)
	w.Buf = w.Buf[len(w.Buf):]
}

// Len returns the number of bytes gathered.
func (w *Writer) Len() int { return w.earlierSize + len(w.Buf) }

// Flush writes what was gathered.
func (w *Writer) Flush() (err error) {
	switch {
	case len(w.earlier) > 0:
		parts := append(w.earlier, w.Buf) //nolint:gocritic // earlier is given up here
		w.earlier, w.earlierSize = nil, 0
		_, err = parts.WriteTo(vectored(w.target))
	case len(w.Buf) > 0:
		_, err = w.target.Write(w.Buf)
	default:
		return nil
	}
	if cap(w.Buf) > keptBuffer && len(w.Buf) < cap(w.Buf)/16 {
		w.Buf = nil
	}
	w.Buf = w.Buf[:0]
	return err
}
