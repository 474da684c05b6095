package setup

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/seccomp"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// coverProc shows those files in the working directory's proc, and opens the one that the guest keeps up to date.
func (j *jail) coverProc() error {
	fd, err := unix.Open("."+jailspec.MeminfoFile, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	j.meminfo = os.NewFile(uintptr(fd), jailspec.MeminfoFile)
	return errors.Join(bindOver("."+jailspec.MeminfoFile, "proc/meminfo"), bindOver("."+jailspec.CPUInfoFile, "proc/cpuinfo"))
}

// holdSysinfo must run on the thread that starts commands. It returns nil for a module, which can't make
// the call, and under a runtime that holds calls back itself, since Linux allows only one such filter.
func (j *jail) holdSysinfo() *os.File {
	if j.Sealed {
		return nil
	}
	fd, err := seccomp.HoldSysinfo()
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), "sysinfo")
}

func bindOver(file, target string) error { return unix.Mount(file, target, "", unix.MS_BIND, "") }
