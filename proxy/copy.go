package proxy

import (
	"fmt"

	"github.com/pgmemo/pgmemo/wire"
)

// copyState follows COPY FROM STDIN, during which Postgres ignores Sync and Flush.
type copyState uint8

const (
	notCopying copyState = iota
	// mayCopy is the time after a statement that may start copying, until it does or is done.
	mayCopy
	copyingIn
)

func (c copyState) expected() bool { return c != notCopying }

// awaitCopy learns whether the last statement has started to copy.
func (s *session) awaitCopy() error {
	l := s.link
	err := s.await(func() bool { return l.copy == copyingIn })
	if l.copy == mayCopy {
		l.copy = notCopying
	}
	if err == errSkipped { //nolint:errorlint // never wrapped
		return nil
	}
	return err
}

// duringCopy takes a message that is no part of a copy, if one is in progress.
func (s *session) duringCopy(kind byte) (taken bool, err error) {
	if err := s.awaitCopy(); err != nil || s.link.copy != copyingIn {
		return false, err
	}
	if kind == wire.Sync || kind == wire.Flush {
		return true, nil
	}
	return true, s.violation(fmt.Errorf("unexpected message type 0x%02X during COPY from stdin", kind))
}

// onCopy relays the client's side of a copy. Outside one, Postgres ignores these messages too.
func (s *session) onCopy(kind byte, m wire.Message) error {
	l := s.link
	if kind != wire.Rest {
		if l != nil && l.copy == mayCopy {
			if err := s.awaitCopy(); err != nil {
				return err
			}
		}
		s.held.relayingCopy = l != nil && l.copy == copyingIn
	}
	if !s.held.relayingCopy {
		return nil
	}
	if l == nil {
		return errEnded
	}
	s.up.Share(m)
	if kind == wire.CopyDone || kind == wire.CopyFail {
		// The rest of a Query may hold another COPY.
		l.copy, l.unflushed = notCopying, l.batchOpen
		if !l.batchOpen {
			l.copy = mayCopy
		}
	}
	return nil
}
