package setup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/seccomp"
	"github.com/berm-sandbox/berm/internal/insandbox/agent"
)

// The files that cover /proc/meminfo and /proc/cpuinfo.
const (
	meminfoFile = "/sys/devices/system/meminfo"
	cpuinfoFile = "/sys/devices/system/cpuinfo"
)

// Ceilings returns the files, after those of [Sysfs], from which programs learn how much memory and how
// many CPUs they have. They only inform: changing one lifts no limit.
func Ceilings(memory int64, cpus float64, cores []int) []Node {
	const cgroup, period = "/sys/fs/cgroup", 100_000
	file := func(name, format string, args ...any) Node {
		return Node{Kind: File, Path: name, Mode: 0o444, Data: fmt.Sprintf(format, args...)}
	}
	return []Node{
		{Kind: File, Path: meminfoFile, Mode: 0o644, Data: agent.Meminfo(memory, 0)}, file(cpuinfoFile, "%s", cpuinfo(cores)),
		{Kind: Dir, Path: "/sys/fs", Mode: 0o755}, {Kind: Dir, Path: cgroup, Mode: 0o755},
		file(cgroup+"/memory.max", "%d\n", memory), file(cgroup+"/cpu.max", "%.0f %d\n", cpus*period, period),
	}
}

// cpuinfo describes each core as the host's first, since reading them all is slow on a large host.
func cpuinfo(cores []int) string {
	start := make([]byte, 8<<10)
	n := 0
	if f, err := os.Open("/proc/cpuinfo"); err == nil {
		n, _ = f.Read(start) // with nothing, only the numbers are listed
		f.Close()
	}
	first, _, _ := strings.Cut(string(start[:n]), "\n\n")
	var text strings.Builder
	for i, core := range slices.Sorted(slices.Values(cores)) {
		fmt.Fprintf(&text, "processor\t: %d\n", core)
		for line := range strings.Lines(first) {
			switch key, _, _ := strings.Cut(line, ":"); strings.TrimSpace(key) {
			case "processor":
			case "core id", "apicid", "initial apicid":
				fmt.Fprintf(&text, "%s: %d\n", key, i)
			case "siblings", "cpu cores":
				fmt.Fprintf(&text, "%s: %d\n", key, len(cores))
			default:
				text.WriteString(strings.TrimSuffix(line, "\n") + "\n")
			}
		}
		text.WriteString("\n")
	}
	return text.String()
}

// coverProc shows those files in the working directory's proc, and opens the one that the guest keeps up to date.
func (j *jail) coverProc() error {
	fd, err := unix.Open("."+meminfoFile, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	j.meminfo = os.NewFile(uintptr(fd), meminfoFile)
	return errors.Join(cover("."+meminfoFile, "proc/meminfo"), cover("."+cpuinfoFile, "proc/cpuinfo"))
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

func cover(file, target string) error { return unix.Mount(file, target, "", unix.MS_BIND, "") }
