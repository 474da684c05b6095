package jailspec

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Capabilities here count only inside the sandbox's user namespace.
const (
	// RootCaps is the most that a command can have, as the sandbox's root.
	RootCaps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
		1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_NET_BIND_SERVICE
	// WatchdogCaps let the guest measure, limit and kill any command. No command
	// has them all, so none can trace the guest.
	WatchdogCaps = 1<<unix.CAP_KILL | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_RESOURCE
	// SetupCaps build the jail.
	SetupCaps = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SETPCAP
	// RunscCaps are what runsc is started with, to make namespaces of its own and use the tap.
	RunscCaps = RootCaps | WatchdogCaps | SetupCaps | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_NET_RAW
)

// Capabilities returns those that the jail must be started with.
func Capabilities(forRunsc bool) []uintptr {
	if forRunsc {
		return numbers(RunscCaps)
	}
	return numbers(RootCaps | WatchdogCaps | SetupCaps)
}

func numbers(set uint32) (caps []uintptr) {
	for c := range uintptr(32) {
		if set>>c&1 == 1 {
			caps = append(caps, c)
		}
	}
	return caps
}

// GVisorCapabilities names those of gVisor's that the guest must be started with.
const (
	GVisorCapabilities = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID NET_BIND_SERVICE SYS_PTRACE SYS_RESOURCE SYS_ADMIN NET_ADMIN SETPCAP MKNOD SETFCAP"
	GVisorCaps         = RootCaps | WatchdogCaps | SetupCaps | 1<<unix.CAP_MKNOD | 1<<unix.CAP_SETFCAP
)

// PodCapabilities names those that a pod's container must have. The first eight are all that its
// workload can get. The guest keeps SETPCAP too, and gVisor's SYS_RESOURCE. The rest have gone before any runs.
func PodCapabilities(gvisor bool) []string {
	names := strings.Fields("CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID NET_BIND_SERVICE SETPCAP SYS_ADMIN NET_ADMIN SYS_CHROOT MKNOD")
	if gvisor { // where a limit on processes is set from outside them
		return append(names, "SYS_RESOURCE")
	}
	return names
}
