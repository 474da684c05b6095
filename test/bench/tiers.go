package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

func (b *bench) build(ctx context.Context, name, output string, env ...string) (string, error) {
	file := filepath.Join(b.dir, output)
	cmd := exec.CommandContext(ctx, "go", "build", "-o", file, "./test/bench/"+name)
	cmd.Env = append(append(os.Environ(), "CGO_ENABLED=0"), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return file, nil
}

var forWASI = []string{"GOOS=wasip1", "GOARCH=wasm"}

// running returns p under another name, with its command built in.
func (p peer) running(name string, command ...string) peer {
	p.name, p.prefix = name, slices.Concat(p.prefix, command)
	return p
}

func (b *bench) runsc() string { return filepath.Join(filepath.Dir(b.berm.prefix[0]), "runsc") }

// ladder times the start of the other tiers against their peers.
func (b *bench) ladder(ctx context.Context) error {
	heading("Starting gVisor and WebAssembly")
	if os.Geteuid() != 0 {
		paragraph("Left out: runc and runsc need root.")
		return nil
	}
	hello, err := b.build(ctx, "hello", "hello.wasm", forWASI...)
	if err != nil {
		return err
	}
	runc, runcErr := runcPeer(b.dir, "/usr/bin/true")
	runsc, runscErr := runscPeer(b.dir, b.runsc(), "none", "/usr/bin/true")
	linked, linkedErr := runscPeer(b.dir, b.runsc(), "sandbox", "/usr/bin/true")
	if err := errors.Join(runcErr, runscErr, linkedErr); err != nil {
		return err
	}
	leave, err := seal(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if err := shell(ctx, "ip tuntap add eth0 mode tap && ip link set eth0 up"); err != nil {
		return err
	}
	paragraph("%d runs each, in shuffled rounds. runsc is berm's own (%s), with its defaults, no network and no cgroup. "+
		"The module is Go's hello world, compiled by an earlier run; the others run `true`.", b.runs, runsc.version)
	gvisor, wasm := b.berm.with("--tier", "gvisor").running("berm, gvisor", "true"), b.berm.running("berm, wasm", hello)
	linked = linked.running("runsc, with a network device")
	peers := []peer{runsc, gvisor, runc, wasm, linked}
	once := func(p peer) (time.Duration, error) {
		if p.name == linked.name { // it takes the address away
			if err := shell(ctx, "ip address replace 198.19.255.2/30 dev eth0"); err != nil {
				return 0, err
			}
		}
		return p.command(ctx).timed()
	}
	if _, err := rounds(peers, 3, 3, once); err != nil {
		return err
	}
	times, err := rounds(peers, b.runs, 10, once)
	if err != nil {
		return err
	}
	p50 := func(p peer) time.Duration { return times[p.name].percentile(50) }
	header("", "p50 (ms)", "p99 (ms)", "× its peer")
	for i, p := range peers {
		row(p.name, ms(p50(p)), ms(times[p.name].percentile(99)), ratio(p50(p), p50([]peer{runsc, runsc, runc, runc, runsc}[i])))
	}
	paragraph("berm's gVisor has a network device too, and takes %s times as long as runsc with one.", ratio(p50(gvisor), p50(linked)))
	target("gVisor in at most 1.15 times runsc's time", p50(gvisor)*100 <= p50(runsc)*115)
	target("WebAssembly in at most runc's time", p50(wasm) <= p50(runc))
	return nil
}

// tiers gives every tier the same program.
func (b *bench) tiers(ctx context.Context) error {
	const idlers, repeats = 20, 7
	native, nativeErr := b.build(ctx, "job", "job")
	module, moduleErr := b.build(ctx, "job", "job.wasm", forWASI...)
	// A sandbox's disk is in memory, so the files go there without one too.
	scratch, err := os.MkdirTemp("/dev/shm", "berm-bench-")
	if err := errors.Join(nativeErr, moduleErr, err); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	heading("What each tier costs")
	paragraph("One Go program, test/bench/job. The start is the p50 of %d runs that do nothing. Memory is the growth of the whole host, "+
		"for each of %d idle ones. The jobs are the medians of %d runs, by the program's own clock.", b.runs/4+1, idlers, repeats)
	peers := []peer{b.none.running(b.none.name, native), b.berm.running("wasm", module)}
	for _, tier := range []string{"container", "gvisor"} {
		peers = append(peers, b.berm.with("--tier", tier, "--mount", native+":/job").running(tier, "/job"))
	}
	start, err := rounds(peers, b.runs/4+1, 5, func(p peer) (time.Duration, error) { return p.command(ctx, "nothing").timed() })
	if err != nil {
		return err
	}
	columns := []map[string]samples{start}
	for _, job := range []string{"cpu", "files"} {
		times, err := rounds(peers, repeats, 1, func(p peer) (time.Duration, error) {
			r := p.command(ctx, job)
			r.Dir = scratch
			return r.ownTime()
		})
		if err != nil {
			return err
		}
		columns = append(columns, times)
	}
	header("", "Start (ms)", "× no sandbox", "CPU-bound (ms)", "× no sandbox", "File-heavy (ms)", "× no sandbox", "Idle (MiB)")
	for _, p := range peers {
		cells := []string{p.name}
		for _, times := range columns {
			p50 := times[p.name].percentile(50)
			cells = append(cells, ms(p50), ratio(p50, times[b.none.name].percentile(50)))
		}
		memory, err := idleGrowth(ctx, p, idlers)
		if err != nil {
			return err
		}
		row(append(cells, mib(memory))...)
	}
	return nil
}

// idleGrowth is the host's memory for each of n idle jobs, in KiB.
func idleGrowth(ctx context.Context, p peer, n int) (int64, error) {
	before, err := hostMemory()
	if err != nil {
		return 0, err
	}
	for range n {
		r := p.command(ctx, "idle")
		out, err := r.StdoutPipe()
		if err == nil {
			err = r.Start()
		}
		if err != nil {
			return 0, err
		}
		if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
			return 0, errors.Join(fmt.Errorf("%s printed %q", p.name, line), r.wait())
		}
		defer r.wait() //nolint:errcheck // it is being stopped
		defer r.cancel()
	}
	after, err := hostMemory()
	return (after - before) / int64(n), err
}
