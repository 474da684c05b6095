package setup

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// becomeRoot leaves the caller's identity, which may be the host's root, for
// that of the sandbox's root.
func (j *jail) becomeRoot() error {
	if j.OneUser {
		return nil
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(0, 0, 0), syscall.Setresuid(0, 0, 0)); err != nil {
		return err
	}
	// The change has cancelled the signal that ends the sandbox when berm dies. If
	// berm died just now, the end of its stream does the same.
	return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
}

// dropFromBoundingSet keeps these capabilities from whatever this thread runs.
func dropFromBoundingSet(set uint64) error {
	for c := range uintptr(64) {
		if set>>c&1 == 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last that this kernel has
		} else if err != nil {
			return err
		}
	}
	return nil
}

// dropPrivileges leaves the guest the given capabilities, and commands at most root's.
func dropPrivileges(keep uint32) error {
	if err := dropFromBoundingSet(^uint64(jailspec.RootCaps)); err != nil {
		return err
	}
	// With nothing inheritable, the ambient set is emptied too.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	data := [2]unix.CapUserData{{Effective: keep, Permitted: keep}}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&data)), 0)
	if errors.Is(errno, unix.ENOTSUP) {
		return errors.New("berm-guest was built with cgo: build it with CGO_ENABLED=0")
	} else if errno != 0 {
		return errno
	}
	return nil
}
