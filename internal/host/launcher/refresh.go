package launcher

import (
	"io"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/host/tier"
)

// In a container a mounted folder is an overlay, which never checks a name that it has cached. It would go on showing a
// file that the host has replaced, and miss one that the host has made. Reconfiguring an overlay empties that cache.

// refreshEvery bounds how late a change shows, unless berm has sent the sandbox something since.
const refreshEvery = 100 * time.Millisecond

func isUserMount(m tier.Mount) bool { return !m.Internal }

// describeRefresh asks the jail for the filesystem context of each overlay on a user's folder.
func (b *boot) describeRefresh() error {
	if b.runsc || b.Monitor != nil || !slices.ContainsFunc(b.spec.Mounts, isUserMount) {
		return nil
	}
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err == nil {
		b.overlaySocket, b.jailSpec.OverlaySocket = sockets[0], b.give(sockets[1])
	}
	return err
}

// startRefreshing goes on until the instance is destroyed.
func (in *Instance) startRefreshing() {
	if in.overlaySocket < 0 {
		return
	}
	in.stream = refreshingStream{in.stream, in}
	go func() {
		for in.refresh() {
			time.Sleep(refreshEvery)
		}
	}()
}

// A refreshingStream makes sure that whatever the host did before a command, or before some input, shows by the time that arrives.
type refreshingStream struct {
	io.ReadWriteCloser
	in *Instance
}

func (r refreshingStream) Write(p []byte) (int, error) {
	r.in.refresh()
	return r.ReadWriteCloser.Write(p)
}

func (in *Instance) refresh() (alive bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.destroyed {
		return false
	}
	for {
		fd, err := receiveDescriptor(in.overlaySocket)
		if err != nil {
			break
		}
		in.overlays = append(in.overlays, fd)
	}
	for _, overlay := range in.overlays {
		// Only a security module could refuse, and the mount then still has what it had.
		_ = unix.FsconfigSetFlag(overlay, "ro")
		_ = unix.FsconfigReconfigure(overlay)
	}
	return true
}
