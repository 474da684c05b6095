package launcher

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Freeze implements [tier.Freezer].
//
// Without cgroup v2 it uses signals, as a process in v1's freezer wouldn't die with berm.
// A workload that is set on it can then wake itself, and runs on within its outer limits.
func (in *Instance) Freeze() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.destroyed {
		return os.ErrClosed
	} else if in.group.CanFreeze() {
		return in.group.Freeze(true)
	}
	// A stopped parent reaps nobody, so its children's pids stay theirs.
	in.stopped = []int{in.pid}
	for i := 0; i < len(in.stopped); i++ {
		_ = unix.Kill(in.stopped[i], unix.SIGSTOP) // it may have ended
		// gVisor's stubs run only at its word, and it would take their stopping for a fault.
		if i == 0 || !in.runsc {
			in.stopped = append(in.stopped, children(in.stopped[i])...)
		}
	}
	return nil
}

// Thaw implements [tier.Freezer].
func (in *Instance) Thaw() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.destroyed {
		return os.ErrClosed
	} else if in.group.CanFreeze() {
		return in.group.Freeze(false)
	}
	for _, pid := range slices.Backward(in.stopped) {
		_ = unix.Kill(pid, unix.SIGCONT) // likewise
	}
	in.stopped = nil
	return nil
}

// ThawGuest implements [tier.GuestThawer].
func (in *Instance) ThawGuest() error {
	in.mu.Lock()
	if !in.runsc && !in.monitor && len(in.stopped) > 1 { // the rest are the workload's, which a signal would let go on
		in.stopped = in.stopped[:1]
	}
	in.mu.Unlock()
	return in.Thaw()
}

func children(pid int) (pids []int) {
	dir := "/proc/" + strconv.Itoa(pid) + "/task/"
	threads, _ := os.ReadDir(dir) // if it has ended, it has none
	for _, thread := range threads {
		list, _ := os.ReadFile(dir + thread.Name() + "/children")
		for _, word := range strings.Fields(string(list)) {
			if child, err := strconv.Atoi(word); err == nil {
				pids = append(pids, child)
			}
		}
	}
	return pids
}
