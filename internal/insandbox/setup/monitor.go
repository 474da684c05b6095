package setup

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/seccomp"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

func (j *jail) populateMonitorRoot() error {
	if err := errors.Join(ensureDir("dev", 0o755), ensureDir("proc", 0o555)); err != nil {
		return err
	}
	if j.Monitor.Dev != 0 {
		if err := attach(j.fd(j.Monitor.Dev), "dev"); err != nil {
			return fmt.Errorf("mounting /dev: %w", err)
		}
	}
	// It has /proc only to open its own descriptors by name.
	if err := unix.Mount("proc", "proc", "proc", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "subset=pid"); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	return createAll(j.Nodes)
}

// execMonitor leaves it as process 1 of the jail, with no capability.
func (j *jail) execMonitor(socket int) error {
	m := j.Monitor
	// If berm died before the signal for that was set, nothing else would end the monitor.
	host := []unix.PollFd{{Fd: int32(socket)}}
	if _, err := unix.Poll(host, 0); err == nil && host[0].Revents&unix.POLLHUP != 0 {
		return errors.New("berm has gone")
	}
	null, err := unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	err = errors.Join(err, unix.Dup3(socket, jailspec.MonitorStream, 0), unix.Dup3(null, 0, 0), unix.Dup3(j.fd(m.Console), 1, 0))
	for i, d := range m.Files {
		err = errors.Join(err, unix.Dup3(j.fd(d), jailspec.MonitorFiles+i, 0))
	}
	// A core would hold the guest's memory. At exactly 1, the host's handler isn't started either.
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{Cur: 1, Max: 1})                                    // it may be 0 already
	_ = unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(m.FileSize), Max: uint64(m.FileSize)}) // or lower
	if err := errors.Join(err, dropFromBoundingSet(^uint64(0)), dropPrivileges(0), seccomp.InstallForMonitor()); err != nil {
		return err
	}
	return syscall.Exec(m.Command[0], m.Command, m.Env)
}
