package agent

import (
	"errors"
	"io"
	"os"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// proc is the folder that the paths here are relative to.
var proc int

type process struct {
	pid, threads int
	// dir is in /proc, and is that of a live thread, as the first may have ended.
	dir     string
	private int64 // bytes of anonymous memory
	shared  int64 // bytes of shared memory that it has mapped
}

// workloadPids lists every process but the guest, in order.
func workloadPids() ([]int, error) {
	names, err := list(".")
	var pids []int
	for _, name := range names {
		// gVisor lists as 0 one that is reaped meanwhile. To kill and prlimit, that would be the guest.
		if pid, err := strconv.Atoi(name); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, err
}

func list(dir string) ([]string, error) {
	fd, err := unix.Openat(proc, dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), dir)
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
	p := process{pid: pid, dir: strconv.Itoa(pid)}
	status := readText(p.dir + "/status")
	p.threads = int(field(status, "Threads:"))
	if p.threads > 1 && field(status, "VmRSS:") == 0 {
		if tids, _ := list(p.dir + "/task"); len(tids) > 0 {
			p.dir += "/task/" + tids[len(tids)-1]
			status = readText(p.dir + "/status")
		}
	}
	p.private = (field(status, "RssAnon:") + field(status, "VmSwap:")) << 10
	p.shared = field(status, "RssShmem:") << 10
	if !strings.Contains(status, "\nRssAnon:") { // gVisor has only the total, mapped files and all
		p.private = field(status, "VmRSS:") << 10
	}
	return p
}

func (p process) size() int64 { return p.private + p.shared }

// fairShare is p with each page split among the processes that have it, as forked
// workers do. It is slow, since the kernel walks the page tables.
func (p process) fairShare() process {
	rollup := readText(p.dir + "/smaps_rollup")
	if !strings.Contains(rollup, "\nPss_Anon:") {
		return readProcess(p.pid)
	}
	p.private, p.shared = (field(rollup, "Pss_Anon:")+field(rollup, "SwapPss:"))<<10, field(rollup, "Pss_Shmem:")<<10
	return p
}

// mappedMemory is the workload's memory by what its processes map.
func (g *guest) mappedMemory(all []process, disk int64) int64 {
	var private, shared int64
	for _, p := range all {
		private, shared = private+p.private, shared+p.shared
	}
	return private + g.subtractTmpfs(shared, disk)
}

// subtractTmpfs takes a tmpfs's files out of a figure for shared memory: they are the
// disk limit's business. The disk's use is read both before that figure and after,
// so that a file that is being written or deleted doesn't count as memory.
func (g *guest) subtractTmpfs(shared, diskBefore int64) int64 {
	if !g.DiskInMemory {
		return shared
	}
	diskAfter, _ := diskUse()
	return max(0, shared-max(diskBefore, diskAfter))
}

// chargedMemory is the workload's memory by its cgroup's account, which sees
// shared memory that nothing has mapped too.
func (g *guest) chargedMemory(disk int64) (int64, error) {
	buf := make([]byte, 4096)
	n, err := g.MemoryStat.ReadAt(buf, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	stat := "\n" + string(buf[:n])
	shared := g.subtractTmpfs(field(stat, "shmem "), disk)
	// It is "anon" in cgroup v2 and "rss" in v1.
	return field(stat, "anon ") + field(stat, "rss ") + shared - readProcess(1).private, nil
}

// sentryMemory is the workload's memory by gVisor's account, which is for the whole
// sandbox. There, AnonPages includes Shmem, and that is files in memory.
func (g *guest) sentryMemory(disk int64) (int64, error) {
	info := "\n" + readText("meminfo")
	var now unix.Sysinfo_t
	if err := unix.Sysinfo(&now); err != nil || !strings.Contains(info, "\nAnonPages:") {
		return 0, errors.Join(errors.New("gVisor's memory can't be measured"), err)
	}
	// meminfo is brought up to date every 10 ms. sysinfo is exact, but has only a total.
	recent := max(0, field(info, "MemFree:")<<10-int64(now.Freeram))
	files := field(info, "Shmem:") << 10
	return field(info, "AnonPages:")<<10 - files + g.subtractTmpfs(files+recent, disk) - ownMemory(), nil
}

// ownMemory is what the guest's runtime holds.
func ownMemory() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

// diskUse reports on the one filesystem that holds every writable path.
func diskUse() (used int64, full bool) {
	var fs unix.Statfs_t
	if unix.Statfs("/", &fs) != nil {
		return 0, false
	}
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize, int64(fs.Bavail)*fs.Bsize < 128<<10 || fs.Files > 0 && fs.Ffree == 0
}

func readText(name string) string {
	fd, err := unix.Openat(proc, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	// A process can make its status long, by joining many groups.
	for buf := make([]byte, 0, 2048); ; buf = slices.Grow(buf, 1024) {
		n, _ := unix.Read(fd, buf[len(buf):cap(buf)])
		if n <= 0 {
			return string(buf)
		}
		buf = buf[:len(buf)+n]
	}
}

// field returns the number after a key that starts a line, or zero.
func field(text, key string) int64 {
	_, rest, _ := strings.Cut(text, "\n"+key)
	rest = strings.TrimLeft(rest, " \t")
	n, _ := strconv.ParseInt(rest[:max(strings.IndexAny(rest, " \n"), 0)], 10, 64)
	return n
}
