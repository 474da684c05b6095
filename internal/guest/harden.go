package guest

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// harden keeps the workload from killing or debugging the guest.
func (g *guest) harden() error {
	// The kernel drops a signal that a process sends to process 1, unless that has
	// a handler. Go sets one for each, and would die of most. SIGURG stays: the
	// scheduler uses it, and takes stray ones in its stride. This also clears what
	// berm's caller ignored or blocked, which commands would inherit.
	var defaultAction [4]uint64
	for sig := uintptr(1); sig <= 64; sig++ {
		if s := unix.Signal(sig); s == unix.SIGURG || s == unix.SIGKILL || s == unix.SIGSTOP {
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
		if errno != 0 {
			return fmt.Errorf("resetting signal %d: %w", sig, errno)
		}
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil {
		return fmt.Errorf("unblocking signals: %w", err)
	}
	// At exactly 1, a crash neither writes a core nor starts the host's handler.
	if err := lowerLimit(0, unix.RLIMIT_CORE, 1); err != nil {
		return fmt.Errorf("turning off core dumps: %w", err)
	}
	// Once the guest is undumpable, it may no longer own this file.
	var err error
	if g.score, err = os.OpenFile("/proc/self/oom_score_adj", os.O_RDWR, 0); err != nil {
		return err
	}
	return undumpable()
}

// undumpable shuts ptrace, /proc/1/mem and /proc/1/fd. Any change of identity
// resets it to the host's fs.suid_dumpable, so it is set again after each.
func undumpable() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

// lowerLimit sets a soft and hard limit to n, or to the hard limit if that is less.
func lowerLimit(pid, resource int, n uint64) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, resource, nil, &limit); err != nil {
		return err
	}
	n = min(n, limit.Max)
	return unix.Prlimit(pid, resource, &unix.Rlimit{Cur: n, Max: n}, nil)
}
