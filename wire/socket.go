package wire

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// Socket writes to a connection, with fewer steps than net takes where it is a plain one.
// Only one goroutine may use it at a time.
type Socket struct {
	conn net.Conn
	raw  syscall.RawConn
	// attempt is try, bound once so that a write allocates nothing.
	attempt func(fd uintptr) bool
	unsent  []byte
	failure error
}

// NewSocket returns a writer for conn.
func NewSocket(conn net.Conn) *Socket {
	s := &Socket{conn: conn}
	if plain, ok := conn.(syscall.Conn); ok {
		s.raw, _ = plain.SyscallConn() // without it, conn reports the fault
		s.attempt = s.try
	}
	return s
}

func (s *Socket) Write(buf []byte) (int, error) {
	if s.raw == nil {
		return s.conn.Write(buf)
	}
	s.unsent, s.failure = buf, nil
	err := s.raw.Write(s.attempt)
	n := len(buf) - len(s.unsent)
	if s.unsent = nil; err == nil {
		err = s.failure
	}
	return n, err
}

func (s *Socket) try(fd uintptr) (done bool) {
	for len(s.unsent) > 0 && s.failure == nil {
		n, err := writeSocket(fd, s.unsent)
		switch {
		case err == nil:
			s.unsent = s.unsent[n:]
		case errors.Is(err, syscall.EAGAIN):
			return false
		case !errors.Is(err, syscall.EINTR):
			s.failure = err
		}
	}
	return true
}

// vectored returns the writer that can take several slices in one system call.
func vectored(w io.Writer) io.Writer {
	if s, ok := w.(*Socket); ok {
		return s.conn
	}
	return w
}
