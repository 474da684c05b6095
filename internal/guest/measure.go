package guest

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type process struct {
	pid, threads int
	// dir is in /proc, and is that of a live thread, as the first may have ended.
	dir     string
	private int64 // bytes of anonymous memory
	shared  int64 // bytes of shared memory that it has mapped
}

// workloadPids lists every process but the guest, in order.
func workloadPids() ([]int, error) {
	names, err := list("/proc")
	var pids []int
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && pid != 1 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, err
}

func list(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// workload describes every process but the guest.
func workload() []process {
	pids, err := workloadPids()
	if err != nil {
		// The workload has blinded the watchdog, by lowering the guest's limits.
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	all := make([]process, len(pids))
	for i, pid := range pids {
		all[i] = readProcess(pid)
	}
	return all
}

// readProcess gives zeros for a process that has gone.
func readProcess(pid int) process {
	p := process{pid: pid, dir: "/proc/" + strconv.Itoa(pid)}
	status := readText(p.dir + "/status")
	p.threads = int(field(status, "Threads:"))
	if p.threads > 1 && !strings.Contains(status, "\nRssAnon:") {
		if tids, _ := list(p.dir + "/task"); len(tids) > 0 {
			p.dir += "/task/" + tids[len(tids)-1]
			status = readText(p.dir + "/status")
		}
	}
	p.private = (field(status, "RssAnon:") + field(status, "VmSwap:")) << 10
	p.shared = field(status, "RssShmem:") << 10
	return p
}

func (p process) size() int64 { return p.private + p.shared }

// share is like size, but splits a page among the processes that have it, as
// forked workers do. It is slower, since the kernel walks the page tables.
func (p process) share() int64 {
	rollup := readText(p.dir + "/smaps_rollup")
	if !strings.Contains(rollup, "\nPss_Anon:") {
		return readProcess(p.pid).size()
	}
	return (field(rollup, "Pss_Anon:") + field(rollup, "Pss_Shmem:") + field(rollup, "SwapPss:")) << 10
}

// chargedMemory is the workload's memory by its cgroup's account, which sees
// shared memory that nothing has mapped. Files are the disk limit's business.
func (g *guest) chargedMemory() (int64, error) {
	// Reading the disk on both sides keeps a file that is being written or deleted
	// from counting as memory.
	before, _ := diskUse()
	buf := make([]byte, 4096)
	n, err := g.MemoryStat.ReadAt(buf, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	stat := "\n" + string(buf[:n])
	shared := field(stat, "shmem ")
	if after, _ := diskUse(); g.DiskInMemory {
		shared = max(0, shared-max(before, after))
	}
	// It is "anon" in cgroup v2 and "rss" in v1.
	return field(stat, "anon ") + field(stat, "rss ") + shared - readProcess(1).private, nil
}

// diskUse reports on the one filesystem that holds every writable path.
func diskUse() (used int64, full bool) {
	var fs unix.Statfs_t
	if unix.Statfs("/", &fs) != nil {
		return 0, false
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize, int64(fs.Bavail)*fs.Bsize < 128<<10 || fs.Ffree == 0
}

func readText(name string) string {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buf [4096]byte
	n, _ := unix.Read(fd, buf[:])
	return string(buf[:max(n, 0)])
}

// field returns the number after a key that starts a line, or zero.
func field(text, key string) int64 {
	_, rest, _ := strings.Cut(text, "\n"+key)
	rest = strings.TrimLeft(rest, " \t")
	n, _ := strconv.ParseInt(rest[:max(strings.IndexAny(rest, " \n"), 0)], 10, 64)
	return n
}
