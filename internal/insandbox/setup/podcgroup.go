package setup

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/insandbox/agent"
)

// Kubernetes has no limit on one pod's processes, and RLIMIT_NPROC would count those of every pod on the
// node. So the workload gets a cgroup below the container's. On v2 that can't be a threaded one, as in a VM:
// runc 1.1 fails to read it, and so never finishes stopping the container.

func onCgroupV1() bool {
	own, _ := os.ReadFile("/proc/self/cgroup") // else mounting says what is wrong
	return strings.Contains(string(own), ":pids:")
}

// vacateCgroup makes the container's cgroup the top of this thread's view. On v2 it moves the container's
// processes to a leaf, so that it can have another. The thread must have mounts of its own.
func vacateCgroup() error {
	if inGVisor() {
		return nil
	} else if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil || onCgroupV1() {
		return err
	} else if err := unix.Mount("cgroup", stage, "cgroup2", 0, ""); err != nil {
		return err
	}
	pids, err := os.ReadFile(stage + "/cgroup.procs")
	if err == nil {
		err = unix.Mkdir(stage+"/berm", 0o755)
	}
	for pid := range strings.FieldsSeq(string(pids)) {
		if err == nil {
			err = writeFile(unix.AT_FDCWD, stage+"/berm/cgroup.procs", 0, 0, pid)
		}
	}
	if err != nil {
		return err
	}
	if err := writeFile(unix.AT_FDCWD, stage+"/cgroup.subtree_control", 0, 0, "+pids"); err != nil {
		return err
	}
	return unix.Unmount(stage, 0)
}

// limit works in a folder in which it can mount.
func (p *pod) limit(facts *agent.Environment) (err error) {
	if p.GVisor {
		var all unix.Sysinfo_t
		err = unix.Sysinfo(&all)
		facts.AllThreads = int(all.Procs)
		return err
	} else if err := errors.Join(unix.Mkdir("pids", 0o700), unix.Mkdir("memory", 0o700)); err != nil {
		return err
	}
	if onCgroupV1() {
		err = unix.Mount("cgroup", "memory", "cgroup", 0, "memory")
		if err == nil {
			err = unix.Mount("cgroup", "pids", "cgroup", 0, "pids")
		}
		if err == nil {
			err = limitPids("pids", true, p.Pids, facts)
		}
	} else {
		err = unix.Mount("cgroup", "memory", "cgroup2", 0, "")
		if err == nil {
			err = p.limitOnV2("memory/work", facts)
		}
	}
	if err == nil {
		facts.MemoryStat, err = os.Open("memory/memory.stat")
	}
	return err
}

func (p *pod) limitOnV2(work string, facts *agent.Environment) (err error) {
	// By a mount that is then taken away, the descriptor leads to no other cgroup or file.
	err = unix.Mkdir(work, 0o755)
	if err == nil {
		err = writeFile(unix.AT_FDCWD, work+"/pids.max", 0, 0, strconv.Itoa(min(p.Pids, 4<<20)))
	}
	if err == nil {
		err = bind(work, "pids")
	}
	if err != nil {
		return err
	} else if facts.WorkCgroup, err = os.Open("pids"); err != nil {
		return err
	}
	facts.PidsLimited = true
	facts.PidsEvents, err = os.Open("pids/pids.events")
	if err != nil {
		return err
	}
	return unix.Unmount("pids", unix.MNT_DETACH)
}
