package jailspec

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Meminfo returns the text of /proc/meminfo for a sandbox. Its length doesn't change, so it can be rewritten in place.
func Meminfo(limit, used int64) string {
	free := max(0, limit-used)
	var text strings.Builder
	for _, line := range []struct {
		names string
		bytes int64
	}{{"MemTotal", limit}, {"MemFree MemAvailable", free}, {"Active AnonPages", limit - free},
		{"Buffers Cached SwapCached Inactive SwapTotal SwapFree Dirty Mapped Shmem Slab SReclaimable", 0}} {
		for name := range strings.FieldsSeq(line.names) {
			fmt.Fprintf(&text, "%-14s%11d kB\n", name+":", line.bytes>>10)
		}
	}
	return text.String()
}

// The files that cover /proc/meminfo and /proc/cpuinfo.
const (
	MeminfoFile = "/sys/devices/system/meminfo"
	CPUInfoFile = "/sys/devices/system/cpuinfo"
)

// Sysfs is the part of /sys that the C library counts cores by. Allocators
// size tables by the possible ones, and index them by the core they are on.
func Sysfs(cores []int, possible string) (nodes []Node) {
	const cpu = "/sys/devices/system/cpu"
	var online []string
	for _, core := range slices.Sorted(slices.Values(cores)) {
		online = append(online, strconv.Itoa(core))
	}
	for _, dir := range []string{"/sys", "/sys/devices", "/sys/devices/system", cpu} {
		nodes = append(nodes, Node{Kind: Dir, Path: dir, Mode: 0o755})
	}
	return append(nodes, Node{Kind: File, Path: cpu + "/online", Mode: 0o444, Data: strings.Join(online, ",") + "\n"},
		Node{Kind: File, Path: cpu + "/possible", Mode: 0o444, Data: possible})
}

// LimitFiles returns the files, after those of [Sysfs], from which programs learn how much memory and how
// many CPUs they have. They only inform: changing one lifts no limit.
func LimitFiles(memory int64, cpus float64, cores []int) []Node {
	const cgroup, period = "/sys/fs/cgroup", 100_000
	file := func(name, format string, args ...any) Node {
		return Node{Kind: File, Path: name, Mode: 0o444, Data: fmt.Sprintf(format, args...)}
	}
	return []Node{
		{Kind: File, Path: MeminfoFile, Mode: 0o644, Data: Meminfo(memory, 0)}, file(CPUInfoFile, "%s", cpuinfo(cores)),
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

// ChooseCores picks n of this process's cores, so that a pool that counts them is
// sized for the limit. Sandboxes that run together get different ones.
func ChooseCores(n, slot int) ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, fmt.Errorf("listing the cores: %w", err)
	}
	var all []int
	for core, count := 0, set.Count(); len(all) < count; core++ {
		if set.IsSet(core) {
			all = append(all, core)
		}
	}
	cores := make([]int, min(n, len(all)))
	for i := range cores {
		cores[i] = all[(slot*len(cores)+i)%len(all)]
	}
	return cores, nil
}
