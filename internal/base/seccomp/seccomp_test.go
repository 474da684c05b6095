package seccomp

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// interpreter runs the filter in an independent implementation of BPF.
func interpreter(t *testing.T, filter program) func(arch, nr uint32, args ...uint32) uint32 {
	var instructions []bpf.Instruction
	for _, i := range filter {
		instructions = append(instructions, bpf.RawInstruction{Op: i.Code, Jt: i.Jt, Jf: i.Jf, K: i.K}.Disassemble())
	}
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	return func(arch, nr uint32, args ...uint32) uint32 {
		data := make([]byte, 64) // it loads words as a packet filter does
		binary.BigEndian.PutUint32(data[offsetNumber:], nr)
		binary.BigEndian.PutUint32(data[offsetArch:], arch)
		for i, arg := range args {
			binary.BigEndian.PutUint32(data[offsetArgs+8*i:], arg)
		}
		verdict, err := vm.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(verdict)
	}
}

func TestOnlyTheListedCallsPass(t *testing.T) {
	t.Parallel()
	run := interpreter(t, build(Options{}))
	listed := slices.Concat(allowed, allowedOnThisArch, []int{unix.SYS_CLONE, unix.SYS_UNSHARE, unix.SYS_PERSONALITY})
	for nr := range uint32(2000) {
		if passes := run(arch, nr) == unix.SECCOMP_RET_ALLOW; passes != slices.Contains(listed, int(nr)) {
			t.Errorf("call %d passes: %v", nr, passes)
		}
		const x32 = 0x40000000
		if run(arch, nr|x32) == unix.SECCOMP_RET_ALLOW || run(unix.AUDIT_ARCH_I386, nr) == unix.SECCOMP_RET_ALLOW {
			t.Errorf("call %d passes under another convention", nr)
		}
	}
	for _, nr := range []int{
		unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_BPF, unix.SYS_KEYCTL, unix.SYS_ADD_KEY,
		unix.SYS_REQUEST_KEY, unix.SYS_SETNS, unix.SYS_CLONE3, unix.SYS_MOUNT, unix.SYS_FSOPEN, unix.SYS_PERF_EVENT_OPEN,
		unix.SYS_USERFAULTFD, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_PIDFD_GETFD, unix.SYS_INIT_MODULE, unix.SYS_SYSLOG,
	} {
		if slices.Contains(listed, nr) {
			t.Errorf("call %d is listed", nr)
		}
	}
}

func TestArguments(t *testing.T) {
	t.Parallel()
	run := interpreter(t, build(Options{}))
	passes := func(nr uint32, args ...uint32) bool { return run(arch, nr, args...) == unix.SECCOMP_RET_ALLOW }
	for bit := range 32 {
		flag := uint32(1) << bit
		const namespaces = 0x7e020000
		if passes(unix.SYS_CLONE, flag) != (flag&namespaces == 0) || passes(unix.SYS_UNSHARE, flag) != (flag&(namespaces|0x80) == 0) {
			t.Errorf("the flag %#x has the wrong verdict", flag)
		}
	}
	protocols := map[uint32][]uint32{unix.AF_INET: {0, 1, 6, 17, 58}, unix.AF_INET6: {0, 1, 6, 17, 58}, unix.AF_NETLINK: {0, 4}}
	for family := range uint32(64) { // AF_VSOCK is 40
		for protocol := range uint32(300) {
			want := family == unix.AF_UNIX || slices.Contains(protocols[family], protocol)
			if passes(unix.SYS_SOCKET, family, 1, protocol) != want || passes(unix.SYS_SOCKETPAIR, family, 1, protocol) != want {
				t.Fatalf("family %d with protocol %d should pass: %v", family, protocol, want)
			}
		}
	}
	const readImpliesExec = 0x400000
	if !passes(unix.SYS_PERSONALITY, 0xffffffff) || passes(unix.SYS_PERSONALITY, readImpliesExec) {
		t.Error("personality has the wrong verdict")
	}
	if interpreter(t, build(Options{FixAffinity: true}))(arch, unix.SYS_SCHED_SETAFFINITY) == unix.SECCOMP_RET_ALLOW {
		t.Error("a fixed affinity can be changed")
	}
}

func TestTheGatewayCanMakeNoConnection(t *testing.T) {
	t.Parallel()
	run := interpreter(t, compile(only(forGateway)[:]))
	if run(arch, unix.SYS_RECVMSG) != unix.SECCOMP_RET_ALLOW || run(arch, unix.SYS_CLONE, unix.CLONE_THREAD) != unix.SECCOMP_RET_ALLOW {
		t.Error("it can't be sent one, or can't start a thread")
	}
	for _, nr := range []uint32{unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_BIND, unix.SYS_LISTEN,
		unix.SYS_SETSOCKOPT, unix.SYS_IOCTL, unix.SYS_OPENAT, unix.SYS_EXECVE, unix.SYS_CLONE} {
		if run(arch, nr) == unix.SECCOMP_RET_ALLOW {
			t.Errorf("call %d passes", nr)
		}
	}
}
