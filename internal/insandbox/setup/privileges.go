package setup

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Capabilities here count only inside the sandbox's user namespace.
const (
	// rootCaps is the most that a command can have, as the sandbox's root.
	rootCaps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
		1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_NET_BIND_SERVICE
	// watchdogCaps let the guest measure, limit and kill any command. No command
	// has them all, so none can trace the guest.
	watchdogCaps = 1<<unix.CAP_KILL | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_RESOURCE
	// setupCaps build the jail.
	setupCaps = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SETPCAP
	// runscCaps are what runsc is started with, to make namespaces of its own and use the tap.
	runscCaps = rootCaps | watchdogCaps | setupCaps | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_NET_RAW
)

// Capabilities returns those that the jail must be started with.
func Capabilities(forRunsc bool) []uintptr {
	if forRunsc {
		return numbers(runscCaps)
	}
	return numbers(rootCaps | watchdogCaps | setupCaps)
}

func numbers(set uint32) (caps []uintptr) {
	for c := range uintptr(32) {
		if set>>c&1 == 1 {
			caps = append(caps, c)
		}
	}
	return caps
}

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

// unbound keeps these capabilities from whatever this thread runs.
func unbound(set uint64) error {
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
	if err := unbound(^uint64(rootCaps)); err != nil {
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
