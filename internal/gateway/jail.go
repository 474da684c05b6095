package gateway

import (
	"errors"
	"os"
	"runtime/debug"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/seccomp"
	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// maxMemory is a last resort, as each buffer has a cap of its own.
const maxMemory = 2 << 30

// confine takes away all that the new namespaces have left the process.
func confine() error {
	_ = os.WriteFile("/proc/self/comm", []byte("berm-gateway"), 0) // for ps: it was run by descriptor
	time.Local = time.UTC                                          // it would be read from a file
	debug.SetGCPercent(200)
	debug.SetMemoryLimit(maxMemory / 2)
	const empty = "/proc"
	if err := errors.Join(
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("berm", empty, "tmpfs", unix.MS_RDONLY|unix.MS_NOEXEC, ""),
		unix.Chdir(empty), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH),
	); err != nil {
		return err
	}
	if unix.Getuid() != gatewayrpc.GatewayID { // it is the host's root, which this namespace doesn't map
		const id = gatewayrpc.GatewayID
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(id, id, id), syscall.Setresuid(id, id, id)); err != nil {
			return err
		}
	}
	header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0); errno != 0 {
		return errno
	}
	// EPERM: the limit is lower already.
	if err := unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: maxMemory, Max: maxMemory}); err != nil && !errors.Is(err, unix.EPERM) {
		return err
	}
	// It holds secrets, so it gets no debugger and leaves no core.
	return errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), seccomp.InstallForGateway())
}
