package setup

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

// A tun is a pod's end of the link. It isn't a tap, as gVisor's would need ARP. It implements [guestwire.Device].
type tun struct{ fd int }

// newTun works in a folder in which it can make a device.
func newTun(gvisor bool) (*tun, error) {
	err := unix.Mknod("tun", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 200)))
	fd, openErr := unix.Open("tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	request, _ := unix.NewIfreq(netaddr.Device) // it is short enough
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err == nil {
		err = openErr
	}
	if err == nil {
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("the pod may not use %s, as with runc 1.2.0 to 1.2.3: %w", jailspec.TapDevice, err)
	} else if err != nil {
		return nil, fmt.Errorf("making a tun: %w", err)
	}
	index, err := sandboxDevice()
	if err != nil {
		return nil, err
	}
	batch := slices.Concat([][]byte{deviceUp(index, attribute(unix.IFLA_MTU, number(netaddr.MTU)))}, addresses(index, false))
	if !gvisor { // whose loopback is up, under another number
		batch = append(batch, deviceUp(loopbackIndex))
	}
	return &tun{fd}, configure(batch)
}

func (t *tun) Take(p []byte) int {
	return max(0, retryOnEINTR(func() (int, error) { return unix.Read(t.fd, p) }))
}

func (t *tun) Give(p []byte) { retryOnEINTR(func() (int, error) { return unix.Write(t.fd, p) }) }

// watch has the tunnel take packets as they come, until it fails.
func (t *tun) watch(tunnel *guestwire.Tunnel) {
	if raw, err := os.NewFile(uintptr(t.fd), "tun").SyscallConn(); err == nil {
		tunnel.Watch(raw)
	}
}
