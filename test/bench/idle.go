package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// settle lets the kernel finish freeing, and a runtime finish starting.
const settle = 2 * time.Second

// A footprint is the memory of one idle sandbox, in KiB.
type footprint struct {
	inside, kernel, supervisor, host int64
	kernelKnown                      bool
}

func (f footprint) own() int64 { return f.inside + f.kernel }

func (b *bench) idle(ctx context.Context) error {
	heading("Memory of an idle sandbox")
	paragraph("The mean of %d that run `sleep` at once, in MiB. Its own is the PSS of the processes inside plus the kernel memory of its cgroup, if it has one. "+
		"The supervisor is the PSS of the processes left outside. The whole host is the growth of anonymous, shared and kernel memory in /proc/meminfo, "+
		"which other work on the machine disturbs.", b.sandboxes)
	bubblewrap, err := idleFootprint(ctx, b.bubblewrap, b.sandboxes)
	if err != nil {
		return err
	}
	berm, err := idleFootprint(ctx, b.berm, b.sandboxes)
	if err != nil {
		return err
	}

	header("", "Processes inside", "Kernel", "Its own", "Supervisor", "Whole host", "Whole host, × bubblewrap")
	line := func(name string, f footprint) {
		kernel := "n/a"
		if f.kernelKnown {
			kernel = mib(f.kernel)
		}
		row(name, mib(f.inside), kernel, mib(f.own()), mib(f.supervisor), mib(f.host), ratio(f.host, bubblewrap.host))
	}
	line(b.bubblewrap.name, bubblewrap)
	line(b.berm.name, berm)
	target("at most 5 MiB of its own", berm.own() <= 5<<10)
	return nil
}

// hostMemory leaves out the page cache and free memory, which swing by more
// than is being measured.
func hostMemory() (int64, error) {
	time.Sleep(settle)
	return sumFields("/proc/meminfo", "AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu")
}

func idleFootprint(ctx context.Context, p peer, n int) (footprint, error) {
	before, err := hostMemory()
	if err != nil {
		return footprint{}, err
	}
	var sleepers []*sleeper
	defer func() {
		for _, s := range sleepers {
			s.cancel()
		}
		for _, s := range sleepers {
			<-s.done
		}
	}()
	for range n {
		s, err := startSleeper(ctx, p)
		if err != nil {
			return footprint{}, err
		}
		sleepers = append(sleepers, s)
	}
	after, err := hostMemory()
	if err != nil {
		return footprint{}, err
	}
	table, err := readProcessTable()
	if err != nil {
		return footprint{}, err
	}

	sum := footprint{kernelKnown: true}
	for _, s := range sleepers {
		host, inside := table.family(s.Process.Pid)
		if !slices.ContainsFunc(inside, isSleep) {
			return footprint{}, s.failure()
		}
		insidePSS, insideErr := sumOver(inside, "smaps_rollup", "Pss")
		hostPSS, hostErr := sumOver(host, "smaps_rollup", "Pss")
		if err := errors.Join(insideErr, hostErr); err != nil {
			return footprint{}, err
		}
		kernel, known := kernelMemory(inside)
		sum.inside += insidePSS
		sum.supervisor += hostPSS
		sum.kernel += kernel
		sum.kernelKnown = sum.kernelKnown && known
	}
	count := int64(n)
	return footprint{sum.inside / count, sum.kernel / count, sum.supervisor / count, (after - before) / count, sum.kernelKnown}, nil
}

// A sleeper is an idle sandbox.
type sleeper struct {
	*run
	done chan struct{} // Closed when it has ended, and err is set.
	err  error
}

func isSleep(p process) bool { return p.name == "sleep" }

// startSleeper returns once sleep is running inside.
func startSleeper(ctx context.Context, p peer) (*sleeper, error) {
	s := &sleeper{run: p.command(ctx, "sleep", "600"), done: make(chan struct{})}
	if err := s.Start(); err != nil {
		return nil, err
	}
	go func() {
		s.err = s.wait()
		close(s.done)
	}()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
		select {
		case <-s.done:
			return nil, s.failure()
		case <-time.After(10 * time.Millisecond):
		}
		table, _ := readProcessTable()
		if _, inside := table.family(s.Process.Pid); slices.ContainsFunc(inside, isSleep) {
			return s, nil
		}
	}
	return nil, s.failure()
}

// failure ends the sandbox, to learn what it had to say.
func (s *sleeper) failure() error {
	s.cancel()
	<-s.done
	return errors.Join(fmt.Errorf("sleep isn't running in a sandbox below %s's process", s.peer), s.err)
}
