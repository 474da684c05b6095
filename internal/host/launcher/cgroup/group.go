package cgroup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	prefix    = "berm-"
	work      = "/work"
	periodUS  = 100_000
	guestPids = 64
	maxPids   = 4 << 20 // the kernel's
)

// Limits are a sandbox's, but for [Group.LimitCPU].
type Limits struct {
	Memory int64 // the outer cap
	Pids   int   // the workload's
}

// A Group is one sandbox's cgroups. Call [Group.Create], [Group.Start] and
// [Group.Admit] in that order: which of them does the work depends on the host.
type Group struct {
	parent *Parent
	name   string
	limits Limits
	v2     string // its folder, once there is one
}

// New names a group, and makes nothing.
func (p *Parent) New(l Limits) *Group {
	g := &Group{parent: p, name: fmt.Sprintf("%s%016x", prefix, rand.Uint64()), limits: l}
	if p.v1 == nil && p.systemd == "" {
		g.v2 = p.v2 + "/" + g.name
	}
	return g
}

func (g *Group) v1(controller string) string { return g.parent.v1[controller] + "/" + g.name }

// Dirs lists the folders that [Remove] must be called on. A scope has none, as
// systemd removes it when it is empty.
func (g *Group) Dirs() []string {
	if g.parent.v1 == nil && g.parent.systemd == "" {
		return []string{g.v2}
	}
	var dirs []string
	for controller := range maps.Keys(g.parent.v1) {
		dirs = append(dirs, g.v1(controller))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs) // controllers may share a hierarchy
}

// Create makes the cgroups that can be made before there is a process.
func (g *Group) Create() error {
	for _, dir := range g.Dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Start calls fork so that its child is born in the group, which is much quicker
// than moving it there. It must be called on a locked thread that isn't the main
// one. fork is given a descriptor for CLONE_INTO_CGROUP, or -1.
func (g *Group) Start(fork func(cgroupFD int) error) (err error) {
	if g.v2 != "" {
		fd, err := open(g.v2, ".", unix.O_PATH)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return fork(fd)
	}
	for _, dir := range g.Dirs() {
		if err := write(dir, "tasks", "0"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, write(filepath.Dir(dir), "tasks", "0")) }()
	}
	return fork(-1)
}

// Admit finishes with the process that Start forked: it is then in the group and
// under its limits. It must have run nothing but berm's own code until then.
func (g *Group) Admit(ctx context.Context, pid int) error {
	if g.parent.v1 != nil {
		return g.limitV1()
	}
	if g.parent.systemd != "" {
		if err := g.enterScope(ctx, pid); err != nil {
			return err
		}
	}
	return g.limitV2()
}

// LimitCPU sets the quota of a group that has been admitted, if the host has quotas.
func (g *Group) LimitCPU(cpus float64) error {
	quota := strconv.Itoa(int(cpus * periodUS))
	if !g.parent.CPU {
		return nil
	}
	if g.parent.v1 == nil {
		return write(g.v2, "cpu.max", fmt.Sprint(quota, " ", periodUS))
	}
	// EINVAL: berm's own cgroup has a smaller quota, which then holds.
	if err := write(g.v1("cpu"), "cpu.cfs_quota_us", quota); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// CanFreeze reports whether there is a group, and it is of cgroup v2.
func (g *Group) CanFreeze() bool { return g != nil && g.v2 != "" }

// Freeze stops all of its processes, or lets them go on. They can still be killed.
func (g *Group) Freeze(on bool) error {
	if on {
		return write(g.v2, "cgroup.freeze", "1")
	}
	return write(g.v2, "cgroup.freeze", "0")
}

func (g *Group) limitPids(dir string) error {
	// One of the workload's is the guest's thread that starts commands.
	return errors.Join(write(dir, "pids.max", strconv.Itoa(min(g.limits.Pids+guestPids, maxPids))),
		write(dir+work, "pids.max", strconv.Itoa(min(g.limits.Pids+1, maxPids))))
}

func (g *Group) limitV1() error {
	for _, dir := range g.workDirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	memory, limit := g.v1("memory"), strconv.FormatInt(g.limits.Memory, 10)
	if err := errors.Join(g.limitPids(g.v1("pids")), write(memory, "memory.limit_in_bytes", limit)); err != nil {
		return err
	}
	// What is swapped out would escape the watchdog and, without memsw, the cap.
	return errors.Join(write(memory, "memory.swappiness", "0"), optional(write(memory, "memory.memsw.limit_in_bytes", limit)))
}

func (g *Group) limitV2() error {
	controllers := "+pids"
	if g.parent.CPU {
		controllers += " +cpu"
	}
	return errors.Join(
		write(g.v2, "memory.max", strconv.FormatInt(g.limits.Memory, 10)),
		optional(write(g.v2, "memory.swap.max", "0")),
		os.Mkdir(g.v2+work, 0o755),
		write(g.v2+work, "cgroup.type", "threaded"),
		write(g.v2, "cgroup.subtree_control", controllers),
		g.limitPids(g.v2))
}

// optional forgives a file that this kernel doesn't have.
func optional(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

func (g *Group) workDirs() []string {
	switch {
	case g.parent.v1 == nil:
		return []string{g.v2 + work}
	case g.parent.CPU:
		return slices.Compact([]string{g.v1("pids") + work, g.v1("cpu") + work})
	}
	return []string{g.v1("pids") + work}
}

// OpenForGuest opens the group's memory.stat, and the files by which a thread
// enters the workload's cgroups. The caller closes them, even after an error.
func (g *Group) OpenForGuest() (stat int, join []int, err error) {
	memory, threads := g.v2, "cgroup.threads"
	if g.parent.v1 != nil {
		memory, threads = g.v1("memory"), "tasks"
	}
	stat, err = open(memory, "memory.stat", unix.O_RDONLY)
	for _, dir := range g.workDirs() {
		fd, openErr := open(dir, threads, unix.O_WRONLY)
		join, err = append(join, fd), errors.Join(err, openErr)
	}
	return stat, join, err
}

// Usage is what a group has used since it was made.
type Usage struct {
	CPU          time.Duration
	PeakMemory   int64
	OOMKills     int64 // by the kernel
	RefusedForks int64
}

// Usage reads the group's counters.
func (g *Group) Usage() Usage {
	u := Usage{RefusedForks: number(g.workDirs()[0], "pids.events", "max")}
	if g.parent.v1 == nil {
		u.CPU = time.Duration(number(g.v2, "cpu.stat", "usage_usec")) * time.Microsecond
		u.PeakMemory, u.OOMKills = number(g.v2, "memory.peak", ""), number(g.v2, "memory.events", "oom_kill")
		return u
	}
	memory := g.v1("memory")
	u.CPU = time.Duration(number(g.v1("cpuacct"), "cpuacct.usage", ""))
	u.PeakMemory, u.OOMKills = number(memory, "memory.max_usage_in_bytes", ""), number(memory, "memory.oom_control", "oom_kill")
	return u
}

// Remove removes one of a group's [Group.Dirs], whose processes have been killed.
func Remove(dir string) error {
	if !strings.HasPrefix(filepath.Base(dir), prefix) {
		return fmt.Errorf("%s is not one of berm's cgroups", dir)
	}
	for pause := time.Millisecond; ; pause *= 2 {
		_ = unix.Rmdir(dir + work) // if it stays, the next call says so
		err := optional(unix.Rmdir(dir))
		if !errors.Is(err, unix.EBUSY) || pause > 100*time.Millisecond {
			return err
		}
		time.Sleep(pause)
	}
}
