package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// fillScript writes 20,000 files of 25,000 bytes, in 200 folders.
const fillScript = `import os
for i in range(20000):
    os.makedirs(f"/mnt/full/{i // 100}", exist_ok=True)
    with open(f"/mnt/full/{i // 100}/{i}", "wb") as f:
        f.write(os.urandom(25000))`

// fileWork is timed in a folder of a volume, and in one of the sandbox's own disk. Each step needs the one before it.
var fileWork = []struct{ name, script string }{
	{"write 1,000 files of 4 KiB", "mkdir work; head -c 4000K /dev/zero | split -a 3 -b 4K - work/"},
	{"read them", "cat work/* >/dev/null"},
	{"list them, with their sizes", "ls -l work >/dev/null"},
	{"write a file of 64 MiB", "dd if=/dev/zero of=work/big bs=1M count=64 status=none"},
	{"read it", "cat work/big >/dev/null"},
	{"remove them all", "rm -r work"},
}

// Each volume is a peer, and has that name.
var emptyAndFull = []peer{{name: "empty"}, {name: "full"}}

func (b *bench) volumes(ctx context.Context) error {
	heading("Volumes")
	if os.Geteuid() != 0 {
		paragraph("Left out: it takes root to make a network with no route out.")
		return nil
	}
	paragraph("The full volume has 20,000 files and 500 MB. Times are medians of shuffled rounds, and include storing what a command changed.")
	v := &volumeBench{bench: b, tier: servedTiers[0].name, home: b.dir + "/volumes"}
	err := v.measure(ctx)
	if v.server != nil {
		err = errors.Join(err, v.server.stop())
	}
	return errors.Join(err, os.RemoveAll(v.home))
}

// A volumeBench has one state folder, which each tier serves in turn.
type volumeBench struct {
	*bench
	tier, home string
	server     *server
}

func (v *volumeBench) restart(ctx context.Context) (err error) {
	if s := v.server; s != nil {
		v.server, err = nil, s.stop()
	}
	if err == nil {
		v.server, err = v.startServer(ctx, v.home, "--tier", v.tier, "--pool", "1", "--standby", "0")
	}
	return err
}

func (v *volumeBench) measure(ctx context.Context) error {
	if err := v.restart(ctx); err != nil {
		return err
	}
	if err := errors.Join(v.server.createVolume(ctx, "empty"), v.server.createVolume(ctx, "full")); err != nil {
		return err
	}
	if _, err := v.server.firstCommand(ctx, []string{"full"}, "/usr/bin/python3", "-c", fillScript); err != nil {
		return err
	}
	for _, tier := range servedTiers {
		v.tier = tier.name
		for _, step := range []func(context.Context) error{v.restart, v.bySize, v.byPlace} {
			if err := step(ctx); err != nil {
				return fmt.Errorf("%s: %w", v.tier, err)
			}
		}
	}
	return nil
}

func writeTo(volume string) []string {
	return []string{"/bin/sh", "-c", "echo a >>/mnt/" + volume + "/note"}
}

// bySize sets the full volume beside the empty one.
func (v *volumeBench) bySize(ctx context.Context) error {
	header("On "+v.tier, "Empty (ms)", "Full (ms)", "× empty")
	met := true
	compare := func(title string, runs int, measure func(volume string) (time.Duration, error)) error {
		times, err := rounds(emptyAndFull, runs, 1, func(p peer) (time.Duration, error) { return measure(p.name) })
		if err == nil {
			empty, full := times["empty"].percentile(50), times["full"].percentile(50)
			row(title, ms(empty), ms(full), ratio(full, empty))
			met = met && full <= empty*3/2
		}
		return err
	}
	start := func(volume string, args ...string) (time.Duration, error) {
		if err := v.server.settle(ctx); err != nil {
			return 0, err
		}
		return v.server.firstCommand(ctx, []string{volume}, args...)
	}
	afterRestart := func(volume string, args ...string) (time.Duration, error) {
		if err := v.restart(ctx); err != nil {
			return 0, err
		}
		return start(volume, args...)
	}
	const nothing = "/usr/bin/true"
	err := errors.Join(
		compare("create, and run `true`", v.runs/5+1, func(volume string) (time.Duration, error) { return start(volume, nothing) }),
		compare("the same, first after a restart", v.runs/20+1, func(volume string) (time.Duration, error) { return afterRestart(volume, nothing) }),
		compare("create and write, first after a restart", v.runs/20+1, func(volume string) (time.Duration, error) { return afterRestart(volume, writeTo(volume)...) }))
	boxes := map[string]*box{}
	for _, p := range emptyAndFull {
		if err == nil {
			boxes[p.name], err = v.server.create(ctx, "base", p.name)
		}
	}
	if err != nil {
		return err
	}
	err = errors.Join(
		compare("run `true`", v.runs, func(volume string) (time.Duration, error) { return boxes[volume].command(ctx, nothing) }),
		compare("append to a file", v.runs, func(volume string) (time.Duration, error) { return boxes[volume].command(ctx, writeTo(volume)...) }),
		boxes["empty"].kill(ctx), boxes["full"].kill(ctx))
	target("at most 1.5 times as long with the full volume, on "+v.tier, met)
	return err
}

// byPlace sets a volume beside the sandbox's own disk, which is in memory.
func (v *volumeBench) byPlace(ctx context.Context) error {
	b, err := v.server.create(ctx, "base", "empty")
	if err != nil {
		return err
	}
	const disk, volume = "/home/user", "/mnt/empty"
	times := map[[2]string]samples{}
	if _, err := rounds([]peer{{name: disk}, {name: volume}}, v.runs/20+1, 1, func(place peer) (time.Duration, error) {
		for _, step := range fileWork {
			took, err := b.command(ctx, "/bin/sh", "-ec", "cd "+place.name+"; "+step.script)
			if err != nil {
				return 0, err
			}
			key := [2]string{place.name, step.name}
			times[key] = append(times[key], took)
		}
		return 0, nil
	}); err != nil {
		return err
	}
	header("File work on "+v.tier, "Own disk (ms)", "Volume (ms)", "× own disk")
	for _, step := range fileWork {
		own, mounted := times[[2]string{disk, step.name}].percentile(50), times[[2]string{volume, step.name}].percentile(50)
		row(step.name, ms(own), ms(mounted), ratio(mounted, own))
	}
	return nil
}
