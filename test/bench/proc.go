package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

func procPath(pid int, file string) string { return fmt.Sprintf("/proc/%d/%s", pid, file) }

// sumFields adds up the named numbers in a file like /proc/meminfo.
func sumFields(path string, names ...string) (sum int64, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	found := 0
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) >= 2 && slices.Contains(names, strings.TrimSuffix(f[0], ":")) {
			n, err := strconv.ParseInt(f[1], 10, 64)
			if err != nil {
				return 0, err
			}
			sum += n
			found++
		}
	}
	if found != len(names) {
		return 0, fmt.Errorf("%s lacks one of %v", path, names)
	}
	return sum, nil
}

type process struct {
	pid  int
	name string
	// depth is the number of pid namespaces that it is in, so it is greater
	// inside a sandbox.
	depth int
}

// A processTable has each process under its parent's id.
type processTable map[int][]process

func readProcess(pid int) (p process, parent int, err error) {
	status, err := os.ReadFile(procPath(pid, "status"))
	p.pid = pid
	for line := range strings.Lines(string(status)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); key {
		case "Name":
			p.name = value
		case "PPid":
			parent, err = strconv.Atoi(value)
		case "NSpid":
			p.depth = len(strings.Fields(value))
		}
	}
	return p, parent, err
}

func readProcessTable() (processTable, error) {
	entries, err := os.ReadDir("/proc")
	table := processTable{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			// A process may end at any time, and is then of no interest.
			if p, parent, err := readProcess(pid); err == nil {
				table[parent] = append(table[parent], p)
			}
		}
	}
	return table, err
}

// family splits a child of the benchmark and its descendants into those that
// stay on the host and those in a sandbox. Parents come before their children.
func (t processTable) family(pid int) (host, inside []process) {
	children := t[os.Getpid()]
	i := slices.IndexFunc(children, func(p process) bool { return p.pid == pid })
	if i < 0 {
		return nil, nil
	}
	for queue := []process{children[i]}; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		if p.depth > children[i].depth {
			inside = append(inside, p)
		} else {
			host = append(host, p)
		}
		queue = append(queue, t[p.pid]...)
	}
	return host, inside
}

// sumOver adds up one field of one of each process's files.
func sumOver(processes []process, file, field string) (sum int64, err error) {
	for _, p := range processes {
		n, err := sumFields(procPath(p.pid, file), field)
		if err != nil {
			return 0, err
		}
		sum += n
	}
	return sum, nil
}
