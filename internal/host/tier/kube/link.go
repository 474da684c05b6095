package kube

import (
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

// A socketLink stands in for a tap: the gateway has one end of a pair of sockets, and a tunnel the other.
// It implements [wire.Device]. It reads no more of a hostile packet than its version and its destination.
type socketLink struct {
	gateways, own *os.File
	raw           syscall.RawConn
	// stuck says that the last packet found nobody reading, so the next must not wait.
	stuck bool
	// cut loses all that the sandbox sends.
	cut atomic.Bool
}

func newLink() (*socketLink, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// In this order Go polls only berm's end.
	l := &socketLink{gateways: os.NewFile(uintptr(fds[0]), "link")}
	for _, fd := range fds {
		err = errors.Join(err, unix.SetNonblock(fd, true), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 512<<10))
	}
	if l.own = os.NewFile(uintptr(fds[1]), "link"); err == nil {
		l.raw, err = l.own.SyscallConn()
	}
	if err != nil {
		l.close()
	}
	return l, err
}

func (l *socketLink) close() { _, _ = l.own.Close(), l.gateways.Close() }

const headerSize = 14

var (
	header4 = slices.Concat(netaddr.GatewayMAC[:], netaddr.SandboxMAC[:], []byte{0x08, 0x00})
	header6 = slices.Concat(netaddr.GatewayMAC[:], netaddr.SandboxMAC[:], []byte{0x86, 0xdd})
)

func (l *socketLink) Take(p []byte) (n int) {
	_ = l.raw.Control(func(fd uintptr) { n, _ = unix.Readv(int(fd), [][]byte{make([]byte, headerSize), p}) }) // it is empty, or closed
	return max(0, n-headerSize)
}

func (l *socketLink) Give(p []byte) {
	if l.cut.Load() {
		return
	}
	header := header4
	if p[0]>>4 == 6 {
		// A kernel greets a new link by multicast, and a pod's can't be told not to.
		if header = header6; len(p) >= 40 && p[24] == 0xff {
			return
		}
	}
	_ = l.own.SetWriteDeadline(time.Now().Add(time.Second)) // else the write fails too
	var err error
	_ = l.raw.Write(func(fd uintptr) bool {
		_, err = unix.Writev(int(fd), [][]byte{header, p})
		return l.stuck || !errors.Is(err, unix.EAGAIN)
	})
	l.stuck = err != nil
}
