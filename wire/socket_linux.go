package wire

import (
	"syscall"
	"unsafe"
)

// readSocket never blocks, so the scheduler need not hear of it; and recvfrom skips the file layer's checks.
func readSocket(fd uintptr, buf []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), 0, 0, 0) //nolint:gosec // the kernel fills buf
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// writeSocket does not block either. On a busy core it is often preempted by the process
// that it wakes, which the scheduler would take for blocking and answer with another thread.
func writeSocket(fd uintptr, buf []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), syscall.MSG_NOSIGNAL, 0, 0) //nolint:gosec // the kernel reads buf
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
