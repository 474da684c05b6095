package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

func cgroupV2() bool {
	_, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers"))
	return err == nil
}

// cgroupOf is the folder of a process's cgroup for one controller.
func cgroupOf(pid int, controller string) (string, error) {
	if cgroupV2() {
		controller = ""
	}
	text, err := os.ReadFile(procPath(pid, "cgroup"))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if f := strings.SplitN(strings.TrimSpace(line), ":", 3); len(f) == 3 && slices.Contains(strings.Split(f[1], ","), controller) {
			return filepath.Join(cgroupRoot, controller, f[2]), nil
		}
	}
	return "", fmt.Errorf("process %d has no %s cgroup", pid, controller)
}

// kernelMemory is the KiB of kernel memory charged to the smallest cgroup that
// holds all of these processes. It isn't ok if that one holds the benchmark too,
// as when they have none of their own, or if the kernel doesn't say.
func kernelMemory(processes []process) (kib int64, ok bool) {
	within := func(dir, ancestor string) bool { return strings.HasPrefix(dir+"/", ancestor+"/") }
	var common string
	for _, p := range processes {
		dir, err := cgroupOf(p.pid, "memory")
		if err != nil {
			return 0, false
		}
		if common == "" {
			common = dir
		}
		for !within(dir, common) {
			common = filepath.Dir(common)
		}
	}
	if own, err := cgroupOf(os.Getpid(), "memory"); err != nil || within(own, common) {
		return 0, false
	}
	if cgroupV2() {
		n, err := sumFields(filepath.Join(common, "memory.stat"), "kernel")
		return n / 1024, err == nil
	}
	text, _ := os.ReadFile(filepath.Join(common, "memory.kmem.usage_in_bytes"))
	n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return n / 1024, err == nil && n > 0
}

// A cpuMeter is the folder of a cgroup below the benchmark's own. Unlike a parent's times, it counts
// the processes that end with their pid namespace. It is empty on cgroup v2, where berm chooses its own place.
type cpuMeter string

// metered returns a meter for the processes that start starts. It must be closed once they have ended, after a failure too.
func metered(start func() error) (cpuMeter, error) {
	if cgroupV2() {
		return "", start()
	}
	own, err := cgroupOf(os.Getpid(), "cpuacct")
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(own, "bench-")
	if err != nil {
		return "", err
	}
	enter := func(dir string) error { return os.WriteFile(dir+"/cgroup.procs", []byte("0"), 0) }
	if err = enter(dir); err == nil {
		err = errors.Join(start(), enter(own))
	}
	return cpuMeter(dir), err
}

// used is zero if it is not known.
func (m cpuMeter) used() time.Duration {
	text, _ := os.ReadFile(string(m) + "/cpuacct.usage")
	ns, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return time.Duration(ns)
}

func (m cpuMeter) close() error {
	if m == "" {
		return nil
	}
	return os.Remove(string(m))
}
