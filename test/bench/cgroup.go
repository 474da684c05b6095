package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const cgroupRoot = "/sys/fs/cgroup"

func cgroupV2() bool {
	_, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers"))
	return err == nil
}

// memoryCgroup is the folder of the cgroup that a process's memory is charged to.
func memoryCgroup(pid int) (string, error) {
	controller := "memory"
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
	return "", fmt.Errorf("process %d has no memory cgroup", pid)
}

// kernelMemory is the KiB of kernel memory charged to the smallest cgroup that
// holds all of these processes. It isn't ok if that one holds the benchmark too,
// as when they have none of their own, or if the kernel doesn't say.
func kernelMemory(processes []process) (kib int64, ok bool) {
	within := func(dir, ancestor string) bool { return strings.HasPrefix(dir+"/", ancestor+"/") }
	var common string
	for _, p := range processes {
		dir, err := memoryCgroup(p.pid)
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
	if own, err := memoryCgroup(os.Getpid()); err != nil || within(own, common) {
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
