// Package seccomp builds and installs the container tier's system call filter.
// It trusts nothing that runs after [Install].
//
// The kernel checks, emulates and compiles a filter at every start of a sandbox,
// in time that grows with its length. So the allowlist becomes a binary search
// over ranges of numbers, a fraction of the length of a rule for each call.
package seccomp

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Options adjust the filter.
type Options struct {
	// FixAffinity denies sched_setaffinity, for when the set of cores is the only
	// CPU limit.
	FixAffinity bool
}

type program = []unix.SockFilter

// Offsets in struct seccomp_data. Every argument that is tested is 32 bits wide
// in the kernel, and both architectures are little-endian.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

var (
	allow = ret(unix.SECCOMP_RET_ALLOW)
	deny  = fail(unix.EPERM)
	// absent makes libraries fall back to an older call, as on an older kernel.
	absent = fail(unix.ENOSYS)
)

const newNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// Install applies the filter to every thread, and to all that they start. It
// also stops exec from granting privileges.
func Install(o Options) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	p := build(o)
	prog := unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return fmt.Errorf("installing the seccomp filter: %w", errno)
	}
	if thread != 0 {
		return fmt.Errorf("installing the seccomp filter: thread %d did not take it", thread)
	}
	return nil
}

func build(o Options) program {
	// The rule for each call; the last stands for all higher numbers, x32's too.
	rules := make([]program, unix.SYS_FILE_SETATTR+2)
	for nr := range rules {
		rules[nr] = deny
		if nr >= unix.SYS_CLONE3 {
			rules[nr] = absent
		}
	}
	for _, list := range [][]int{allowed, allowedOnThisArch} {
		for _, nr := range list {
			rules[nr] = allow
		}
	}
	if o.FixAffinity {
		rules[unix.SYS_SCHED_SETAFFINITY] = deny
	}
	// A user namespace opens most of the kernel that only root could reach. clone3
	// keeps its flags in memory, where a filter can't read them, so it is absent.
	rules[unix.SYS_CLONE] = withoutFlags(newNamespaces)
	rules[unix.SYS_UNSHARE] = withoutFlags(newNamespaces | unix.CLONE_NEWTIME)
	// AF_VSOCK ignores network namespaces, and the rarer families load modules
	// with a long record of bugs.
	families := join(
		program{arg(0), jump(unix.BPF_JEQ, unix.AF_NETLINK, 0, 5)},
		oneOf(2, fail(unix.EPROTONOSUPPORT), unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG),
		program{jump(unix.BPF_JEQ, unix.AF_UNIX, 0, 1)}, allow,
		program{jump(unix.BPF_JEQ, unix.AF_INET, 2, 0), jump(unix.BPF_JEQ, unix.AF_INET6, 1, 0)}, fail(unix.EAFNOSUPPORT),
		oneOf(2, fail(unix.EPROTONOSUPPORT), 0, unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6))
	rules[unix.SYS_SOCKET], rules[unix.SYS_SOCKETPAIR] = families, families
	// Query, the default, and what debuggers and setarch use.
	rules[unix.SYS_PERSONALITY] = oneOf(0, deny, 0xffffffff, 0, 0x8, 0x20000, 0x20008, 0x40000)

	var spans []span
	for nr, rule := range rules {
		if nr == 0 || &rule[0] != &rules[nr-1][0] {
			spans = append(spans, span{uint32(nr), rule})
		}
	}
	// The same number means another call under another architecture's convention.
	return join(program{load(offsetArch), jump(unix.BPF_JEQ, arch, 1, 0)}, absent,
		program{load(offsetNumber)}, search(spans))
}

// A span gives the rule from one call number up to the next span's.
type span struct {
	first uint32
	rule  program
}

func search(spans []span) program {
	if len(spans) == 1 {
		return spans[0].rule
	}
	mid := len(spans) / 2
	low, high := search(spans[:mid]), search(spans[mid:])
	return join(program{jump(unix.BPF_JGE, spans[mid].first, len(low), 0)}, low, high)
}

func withoutFlags(flags uint32) program {
	return join(program{arg(0), jump(unix.BPF_JSET, flags, 0, 1)}, deny, allow)
}

// oneOf allows the call if argument n has one of the values.
func oneOf(n uint32, otherwise program, values ...uint32) program {
	p := program{arg(n)}
	for i, v := range values {
		p = append(p, jump(unix.BPF_JEQ, v, len(values)-i, 0))
	}
	return join(p, otherwise, allow)
}

func join(parts ...program) (p program) {
	for _, part := range parts {
		p = append(p, part...)
	}
	return p
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func arg(n uint32) unix.SockFilter { return load(offsetArgs + 8*n) }

func jump(test uint16, k uint32, yes, no int) unix.SockFilter {
	if max(yes, no) > 255 {
		panic("seccomp: the filter has outgrown its jumps")
	}
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jt: uint8(yes), Jf: uint8(no)}
}

func ret(action uint32) program { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

func fail(errno unix.Errno) program { return ret(unix.SECCOMP_RET_ERRNO | uint32(errno)) }
