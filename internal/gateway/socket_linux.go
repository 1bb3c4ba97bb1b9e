package gateway

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// socket reads and writes without telling the scheduler of each system call.
// None of them blocks, and telling it wakes its monitor thread whenever the
// process was idle, which for a proxy is at nearly every frame. That would add
// a third to the cost of passing small batches through.
// One goroutine may read while another writes.
type socket struct {
	*net.TCPConn
	raw syscall.RawConn
}

func newSocket(c net.Conn) net.Conn {
	if tcp, ok := c.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			return &socket{tcp, raw}
		}
	}
	return c
}

// spliceable returns the connection under c, if the kernel can move its bytes.
func spliceable(c net.Conn) *net.TCPConn {
	if s, ok := c.(*socket); ok {
		return s.TCPConn
	}
	return nil
}

// transfer reads into or writes from b, which is not empty.
func transfer(call, fd uintptr, b []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)))
		if errno == 0 {
			return int(n), 0
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

func (s *socket) Read(b []byte) (n int, err error) {
	if len(b) == 0 {
		return 0, nil
	}
	var errno syscall.Errno
	err = s.raw.Read(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_READ, fd, b)
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, os.NewSyscallError("read", errno)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (s *socket) Write(b []byte) (n int, err error) {
	var errno syscall.Errno
	err = s.raw.Write(func(fd uintptr) bool {
		for errno = 0; n < len(b) && errno == 0; {
			var wrote int
			wrote, errno = transfer(syscall.SYS_WRITE, fd, b[n:])
			n += wrote
		}
		return errno != syscall.EAGAIN
	})
	if err == nil && errno != 0 {
		err = os.NewSyscallError("write", errno)
	}
	return n, err
}
