//go:build !linux

package wire

import "syscall"

func readSocket(fd uintptr, buf []byte) (int, error) { return syscall.Read(int(fd), buf) }

func writeSocket(fd uintptr, buf []byte) (int, error) { return syscall.Write(int(fd), buf) }
