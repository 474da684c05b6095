package launcher

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// fuseRefused is set once a jail has been refused a FUSE mount, as by a security module.
var fuseRefused atomic.Bool

// MountsVolumes reports whether a jail can have live volumes, as far as is known.
func MountsVolumes() bool {
	return !fuseRefused.Load() && unix.Access(jailspec.FUSEDevice, unix.R_OK|unix.W_OK) == nil
}

// describeVolumes asks the jail for a FUSE mount for each. It returns the socket on which their devices will come, or -1.
func (b *boot) describeVolumes() (int, error) {
	if len(b.spec.Volumes) == 0 {
		return -1, nil
	}
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	b.jailSpec.VolumeSocket = b.give(sockets[1])
	for _, v := range b.spec.Volumes {
		b.jailSpec.Volumes = append(b.jailSpec.Volumes, v.Guest)
	}
	return sockets[0], nil
}

// serveVolumes hands each device to its server, as the jail sends it.
func (b *boot) serveVolumes(socket int) error {
	if socket < 0 {
		return nil
	}
	theirs := &b.given[b.jailSpec.VolumeSocket-1]
	unix.Close(*theirs) // so that the jail's death ends the wait
	*theirs = -1
	device := volumemount.Device{User: idmap.User, Proxied: b.runsc}
	if b.runsc && b.jailSpec.OneUser {
		device.User = 0
	}
	for _, v := range b.spec.Volumes {
		fd, err := receiveDescriptor(socket)
		if err != nil {
			fuseRefused.Store(true)
			return errors.Join(tier.ErrNoLiveVolumes, b.Explain())
		}
		device.File = os.NewFile(uintptr(fd), jailspec.FUSEDevice)
		if err := v.Serve(device); err != nil {
			return fmt.Errorf("serving the volume at %s: %w", v.Guest, err)
		}
	}
	return nil
}
