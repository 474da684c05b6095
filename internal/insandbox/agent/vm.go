package agent

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// machineMemory is all of a VM's that isn't the kernel's own, or a copy of a file's.
func machineMemory(int64) (int64, error) {
	info := "\n" + readText("meminfo")
	used := field(info, "AnonPages:") + field(info, "Shmem:")
	if used == 0 {
		return 0, errors.New("the VM's memory can't be measured")
	}
	return used<<10 - readProcess(1).private, nil
}

// limitCounters counts the times that a kernel has enforced a limit where the host can't see it.
type limitCounters struct{ memory, pids int64 }

func (g *guest) refusals() (r limitCounters) {
	if g.VM {
		r.memory = field(readText("vmstat"), "oom_kill ")
	}
	if g.PidsEvents != nil {
		buf := make([]byte, 64)
		n, _ := g.PidsEvents.ReadAt(buf, 0) // it is always short
		r.pids = field("\n"+string(buf[:n]), "max ")
	}
	return r
}

// reseed has a VM's kernel use the entropy at once, and count on it.
func reseed(entropy string) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	const bits = 256 // as the kernel reckons a full pool
	pool := append(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, bits), uint32(len(entropy))), entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0)
}
