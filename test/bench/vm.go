package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// bareInit says that it has been reached, and no more.
const bareInit = `#include <unistd.h>
int main() { write(1, "up\n", 3); for (;;) pause(); }`

// vm uses KVM where that boots, and else the emulator, and says which.
func (b *bench) vm(ctx context.Context) error {
	heading("A microVM's start")
	own := *b
	own.vmHome = cmp.Or(b.vmHome, b.dir+"/berm")
	own.berm.env = append(slices.Clone(b.berm.env), "BERM_HOME="+own.vmHome)
	b = &own
	berm, setUp := b.berm.with("--tier", "microvm", "--image", "base"), b.berm
	setUp.prefix = setUp.prefix[:1]
	ready, err := setUp.slowly(ctx, "setup", "microvm")
	if err != nil {
		paragraph("No VM boots on KVM here, so **these figures come from emulation**.")
		berm.env = append(berm.env, "BERM_VM_ACCEL=tcg")
		setUp.env = berm.env
		ready, err = setUp.slowly(ctx, "setup", "microvm")
	}
	if err != nil {
		return err
	}
	paragraph("%s", ready)

	// The peers are made from a live VM's own settings.
	live := berm.command(ctx, "sh", "-c", "echo up; sleep 60")
	if _, err := live.untilUp(); err != nil {
		return err
	}
	table, err := readProcessTable()
	_, inside := table.family(live.Process.Pid)
	if err != nil || len(inside) == 0 {
		return errors.Join(errors.New("the monitor was not found"), err)
	}
	peers, peersErr := b.bareMonitors(ctx, inside[0].pid)
	monitor, guest, memoryErr := monitorMemory(inside[0].pid)
	live.stop()
	if err := errors.Join(peersErr, memoryErr); err != nil {
		return err
	}

	runs := min(b.runs, 15)
	times, err := rounds(append(peers, berm), runs, 1, func(p peer) (time.Duration, error) {
		r := p.command(ctx)
		if p.name == berm.name {
			r = p.command(ctx, "echo", "up")
		}
		defer r.stop()
		return r.untilUp()
	})
	if err != nil {
		return err
	}
	paragraph("%d runs each, to the first line from init, or from berm's `echo`. The bare monitors have berm's kernel and memory, and no devices.", runs)
	header("", "p50 (ms)", "Slowest (ms)", "berm, × this")
	for _, p := range append(peers, berm) {
		t := times[p.name]
		row(p.name, ms(t.percentile(50)), ms(t.percentile(100)), ratio(times[berm.name].percentile(50), t.percentile(50)))
	}
	for _, p := range peers {
		target("at most 1.3 times the "+p.name, times[berm.name].percentile(50) <= times[p.name].percentile(50)*13/10)
	}
	paragraph("An idle VM's monitor holds %s MiB of its own, and %s MiB of the guest's.", mib(monitor), mib(guest))
	if os.Geteuid() != 0 {
		paragraph("Restores are left out: it takes root to make a network with no route out.")
		return nil
	}
	b.berm.env = berm.env
	return b.restores(ctx, runs)
}

// restores sets a sandbox from a snapshot beside one that boots, each on a server of its own.
func (b *bench) restores(ctx context.Context, runs int) error {
	var times [2][2]samples // cold and restored; created and with a command run
	for i, flags := range [][]string{{"--pool", "0"}, {"--pool", "1"}} {
		s, err := b.startServer(ctx, b.vmHome, append(flags, "--tier", "microvm", "--image", "base")...)
		if err != nil {
			return err
		}
		template := "base"
		if i == 1 {
			template, err = "bench", s.snapshot(ctx, "bench")
		}
		for ; err == nil && len(times[i][0]) < runs; time.Sleep(think["gvisor"]) {
			var whole, command time.Duration
			whole, err = s.once(ctx, template, func(b *box) (_ time.Duration, err error) {
				command, err = b.command(ctx, "/usr/bin/true")
				return 0, err
			})
			times[i][0], times[i][1] = append(times[i][0], whole-command), append(times[i][1], whole)
		}
		if i == 1 {
			err = errors.Join(err, s.send(ctx, "DELETE /templates/bench", nil, io.Discard, "X-API-Key", benchKey))
		}
		if err := errors.Join(err, s.stop()); err != nil {
			return err
		}
	}
	header("Over HTTP, p50 and p99 (ms)", "Boot", "Restore", "Times quicker")
	for j, name := range []string{"create", "create, and run `true`"} {
		cold, warm := times[0][j], times[1][j]
		row(name, ms(cold.percentile(50))+", "+ms(cold.percentile(99)), ms(warm.percentile(50))+", "+ms(warm.percentile(99)), ratio(cold.percentile(50), warm.percentile(50)))
	}
	target("a restore 10 times quicker than a boot", times[1][0].percentile(50) <= times[0][0].percentile(50)/10)
	return nil
}

// snapshot saves a sandbox that has booted, as one with limits that the pool doesn't keep has.
func (s *server) snapshot(ctx context.Context, name string) error {
	var made struct{ ID string }
	var reply bytes.Buffer
	err := s.send(ctx, "POST /berm/v1/sandboxes", strings.NewReader(`{"limits": {"pids": 255}}`), &reply, "X-API-Key", benchKey, "Content-Type", "application/json")
	if err != nil {
		return err
	}
	if err := json.Unmarshal(reply.Bytes(), &made); err != nil {
		return err
	}
	err = s.send(ctx, "POST /sandboxes/"+made.ID+"/snapshots", strings.NewReader(`{"name": "`+name+`"}`), io.Discard, "X-API-Key", benchKey)
	return errors.Join(err, (&box{ID: made.ID, s: s}).kill(ctx), s.settle(ctx))
}

// slowly runs what may take longer than any measurement, and returns its output.
func (p peer) slowly(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, p.prefix[0], args...)
	cmd.Env, cmd.Stderr = p.env, os.Stderr
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}

func (r *run) untilUp() (time.Duration, error) {
	out, err := r.StdoutPipe()
	start := time.Now()
	if err == nil {
		err = r.Start()
	}
	for lines := bufio.NewScanner(out); err == nil && lines.Scan(); {
		if strings.TrimSpace(lines.Text()) == "up" {
			return time.Since(start), nil
		}
	}
	return 0, errors.Join(errors.New(r.peer+" did not come up"), err, r.wait())
}

func (r *run) stop() {
	r.cancel()
	_ = r.wait() // it was told to end
}

// bareMonitors returns a running one's program, with its settings and with the defaults.
func (b *bench) bareMonitors(ctx context.Context, pid int) ([]peer, error) {
	build := exec.CommandContext(ctx, "sh", "-ec", `cc -static -w -xc -o init -; cp init berm-vm; printf 'init\nberm-vm\n' | cpio --quiet -o -H newc >initramfs`)
	build.Dir, build.Stdin, build.Stderr = b.dir, strings.NewReader(bareInit), os.Stderr
	line, err := os.ReadFile(procPath(pid, "cmdline"))
	if err = errors.Join(err, build.Run()); err != nil {
		return nil, err
	}
	const plainly = "console=ttyS0 quiet"
	args, kernel, initramfs := strings.Split(string(line), "\x00"), b.vmHome+"/vm/kernel/vmlinux", b.dir+"/initramfs"
	same, stock := peer{name: "bare monitor with berm's settings"}, peer{name: "bare monitor with its defaults"}
	if args[0] != "/firecracker" {
		setting := func(names ...string) (found []string) {
			for _, name := range names {
				found = append(found, name, args[slices.Index(args, name)+1])
			}
			return found
		}
		common := append([]string{"qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", kernel, "-initrd", initramfs}, setting("-accel", "-smp", "-m")...)
		// Without this, one emulated boot in a few hangs while it times its clock.
		clock := regexp.MustCompile(` tsc_early_khz=\d+`).FindString(string(line))
		same.prefix = slices.Concat(common, []string{"-object", "memory-backend-ram,id=ram,size=" + setting("-m")[1]}, setting("-M", "-bios", "-cpu", "-append"))
		stock.prefix = slices.Concat(common, []string{"-M", "microvm", "-cpu", "max", "-append", plainly + clock})
		return []peer{same, stock}, nil
	}
	var config map[string]any
	text, err := os.ReadFile(procPath(pid, "root/config.json"))
	if err = errors.Join(err, json.Unmarshal(text, &config)); err != nil {
		return nil, err
	}
	program, _ := exec.LookPath("firecracker") // or else the variable names it
	if given := os.Getenv("BERM_FIRECRACKER"); given != "" {
		program = given
	}
	source, _ := config["boot-source"].(map[string]any)
	for i, p := range []*peer{&same, &stock} {
		text, _ = json.Marshal(map[string]any{"machine-config": config["machine-config"], "drives": []any{},
			"boot-source": map[string]any{"kernel_image_path": kernel, "initrd_path": initramfs, "boot_args": []any{source["boot_args"], plainly}[i]}})
		p.prefix = []string{program, "--no-api", "--config-file", fmt.Sprint(b.dir, "/firecracker-", i)}
		err = errors.Join(err, os.WriteFile(p.prefix[3], text, 0o600))
	}
	return []peer{same, stock}, err
}

// monitorMemory returns a monitor's PSS in KiB, with that of its largest mapping, which is the guest's memory, apart.
func monitorMemory(pid int) (own, guest int64, err error) {
	text, err := os.ReadFile(procPath(pid, "smaps"))
	var size, largest int64
	for line := range strings.Lines(string(text)) {
		f := append(strings.Fields(line), "")
		switch n, _ := strconv.ParseInt(f[1], 10, 64); f[0] {
		case "Size:":
			size = n
		case "Pss:":
			if own += n; size > largest {
				largest, guest = size, n
			}
		}
	}
	return own - guest, guest, err
}
