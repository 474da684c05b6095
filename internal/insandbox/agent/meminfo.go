package agent

import (
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// On the host's kernel, /proc/meminfo and sysinfo(2) would show the host's memory. A JVM or a
// database sizes itself by them, and would be killed at the limit. So the guest answers for both.

// showMemory takes the watchdog's latest measure.
func (g *guest) showMemory(limit, used int64) {
	const step = 1 << 20
	if g.Meminfo != nil && g.shownUse.Swap(used/step*step) != used/step*step {
		_, _ = g.Meminfo.WriteAt([]byte(jailspec.Meminfo(limit, used)), 0) // the old figures will do
	}
}

// These are struct seccomp_notif and struct seccomp_notif_resp.
type (
	notification struct {
		id         uint64
		pid, flags uint32
		call, arch uint32
		pointer    uint64
		args       [6]uint64
	}
	response struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}
)

// answerSysinfo serves the calls that the filter holds back, until the sandbox ends. It decides nothing.
func (g *guest) answerSysinfo(limit int64) {
	conn, err := g.SysinfoCalls.SyscallConn()
	if err != nil {
		panic(err) // it is open
	}
	_ = conn.Read(func(fd uintptr) (done bool) {
		control := func(request uintptr, arg unsafe.Pointer) bool {
			_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(arg))
			return errno == 0
		}
		for waiting(fd) {
			var call notification
			if !control(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) {
				continue // a signal has taken the caller away
			}
			info, reply := g.sysinfo(limit), response{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			if memory, err := unix.Openat(proc, strconv.Itoa(int(call.pid))+"/mem", unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
				// Once the call is known to be still waiting, that descriptor can't be another process's.
				if control(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&call.id)) {
					if n, _ := unix.Pwrite(memory, unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), int64(call.args[0])); n == int(unsafe.Sizeof(info)) {
						reply.flags = 0
					}
				}
				unix.Close(memory)
			}
			control(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
		}
		return false
	})
}

func waiting(fd uintptr) bool {
	ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(ready, 0); err != unix.EINTR {
			return ready[0].Revents&unix.POLLIN != 0
		}
	}
}

func (g *guest) sysinfo(limit int64) unix.Sysinfo_t {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // Linux has that clock
	return unix.Sysinfo_t{Uptime: uptime.Sec, Totalram: uint64(limit), Freeram: uint64(max(0, limit-g.shownUse.Load())), Procs: 1, Unit: 1}
}
