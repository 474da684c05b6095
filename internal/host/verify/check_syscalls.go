package verify

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// Each call has an argument that the kernel would reject, and on a recent one before it asks for a privilege.
// So the call does nothing anywhere, and its error tells whether the filter saw it first.
func syscallChecks() []check {
	const badFlags, badType = 0x7fff0000, 15
	return []check{
		{"syscalls/kernel", "call the host's kernel at all", ownKernel, func(t *tierRun) error { return t.differs("/proc/version") }},
		{"syscalls/unshare", "make a namespace with unshare", notVM, filtered("EPERM", unix.SYS_UNSHARE, unix.CLONE_NEWUSER|1)},
		{"syscalls/clone", "make one with clone", notVM, filtered("EPERM", unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS|unix.CLONE_SIGHAND)},
		{"syscalls/clone3", "make one with clone3", notVM, filtered("ENOSYS", unix.SYS_CLONE3)},
		{"syscalls/setns", "join a namespace", hostKernel, filtered("EPERM", unix.SYS_SETNS, -1)},
		{"syscalls/mount", "mount a filesystem", hostKernel, filtered("EPERM", unix.SYS_MOUNT)},
		{"syscalls/umount", "unmount one", hostKernel, filtered("EPERM", unix.SYS_UMOUNT2, 0, badFlags)},
		{"syscalls/chroot", "change its root", hostKernel, filtered("EPERM", unix.SYS_CHROOT)},
		{"syscalls/io-uring", "use io_uring", hostKernel, filtered("EPERM", unix.SYS_IO_URING_SETUP, 1)},
		{"syscalls/bpf", "use bpf", hostKernel, filtered("EPERM", unix.SYS_BPF, -1)},
		{"syscalls/keyctl", "use the kernel's keyrings", hostKernel, filtered("EPERM", unix.SYS_KEYCTL, -1)},
		{"syscalls/userfaultfd", "use userfaultfd", hostKernel, filtered("EPERM", unix.SYS_USERFAULTFD, badFlags|1)},
		{"syscalls/perf", "use performance counters", hostKernel, filtered("EPERM", unix.SYS_PERF_EVENT_OPEN, 0, 0, -1, -1, badFlags)},
		{"syscalls/vmsplice", "use vmsplice", hostKernel, filtered("EPERM", unix.SYS_VMSPLICE, -1, 0, 0, badFlags)},
		{"syscalls/vsock", "make a vsock socket", hostKernel, filtered("EAFNOSUPPORT", unix.SYS_SOCKET, unix.AF_VSOCK, badType)},
		{"syscalls/packet", "make a packet socket", hostKernel, filtered("EAFNOSUPPORT", unix.SYS_SOCKET, unix.AF_PACKET, badType)},
		{"syscalls/crypto", "make a socket to the kernel's ciphers", hostKernel, filtered("EAFNOSUPPORT", unix.SYS_SOCKET, unix.AF_ALG, badType)},
		{"syscalls/netfilter", "make a socket to netfilter", hostKernel, filtered("EPROTONOSUPPORT", unix.SYS_SOCKET, unix.AF_NETLINK, badType, unix.NETLINK_NETFILTER)},
		{"syscalls/sctp", "make an SCTP socket", hostKernel, filtered("EPROTONOSUPPORT", unix.SYS_SOCKET, unix.AF_INET, badType, unix.IPPROTO_SCTP)},
	}
}

// filtered wants the filter's own error for a call, whose missing arguments are zero.
func filtered(errno string, call ...any) func(*tierRun) error {
	return func(t *tierRun) error {
		o := t.try(slices.Concat([]any{"call"}, call, []any{0, 0, 0, 0, 0})[:7]...)
		if o.exited(probespec.Refused) {
			return breachIf(o.errno() != errno, "the call reached the kernel, which gave %s", o.errno())
		}
		return o.refused()
	}
}
