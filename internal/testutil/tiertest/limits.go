package tiertest

import (
	"fmt"
	"io"
	"runtime"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

const allocate = `import sys; b = b"x" * (int(sys.argv[1]) << 20); print("fits")`

// A watchdog samples, so on a busy host it can miss what is freed at once.
const (
	keep   = "; import time; time.sleep(30)"
	exceed = allocate + keep
)

var limitCases = []testCase{
	{"one process over the memory limit", func(t *T) {
		t.Limits.Memory = 128 << 20
		b := t.Start()
		if o := b.Python(allocate, "96").Prints("fits\n").Hits(); o.Usage.PeakMemoryBytes < 96<<20 {
			t.Errorf("the peak is given as %d", o.Usage.PeakMemoryBytes)
		}
		b.Python(exceed, "192").Ends(sandbox.Memory, 137).Hits("memory").Fails("killed at the 128 MiB memory limit")
		b.Python(`import mmap; m = mmap.mmap(-1, 192 << 20); [m.write(bytes(1 << 20)) for _ in range(192)]`+keep).Ends(sandbox.Memory, 137)
		// Only the largest goes, and the reason is given even if the command carries on.
		if o := b.Sh(`python3 -c "$1" 192; echo alive`, exceed).Ends(sandbox.Memory, 0); o.Stdout != "alive\n" {
			t.Errorf("stdout is %q", o.Stdout)
		}
		b.Sh(`echo ok`).Prints("ok\n").Hits()
	}},
	{"thirty small processes over the memory limit", func(t *T) {
		const thirty = `
import os, sys, time
shared = b"x" * (int(sys.argv[1]) << 20)
r, w = os.pipe()
gate, opener = os.pipe()
for _ in range(30):
    if os.fork() == 0:
        own = b"x" * (int(sys.argv[2]) << 10)
        os.close(w); os.close(opener); os.read(gate, 1); os._exit(0)
os.close(w); os.read(r, 1); time.sleep(1); os.close(opener)
sys.exit(any([os.wait()[1] for _ in range(30)]))`
		t.Limits.Memory = 256 << 20
		t.Start().Python(thirty, "32", "100").Prints("") // pages that they share count once
		t.Limits.Memory = 128 << 20
		b := t.Start()
		if o := b.Python(thirty, "0", "6600").Hits("memory"); o.Reason != sandbox.Memory || o.ExitCode == 0 {
			t.Errorf("ended as %s %d", o.Reason, o.ExitCode)
		}
		b.Sh(`echo ok`).Prints("ok\n")
	}},
	{"seventy children under a limit of fifty", func(t *T) {
		const children = `
import errno, os, signal
started, why = [], "all"
try:
    for _ in range(70):
        started.append(os.fork() or signal.pause())
except OSError as e:
    why = errno.errorcode[e.errno]
print(why, len(started) // 5 * 5)`
		t.Start().Python(children).Prints("all 70\n").Hits()
		t.Limits.Pids = 50
		b := t.Start()
		b.Python(children + "\nfor pid in started: os.kill(pid, 9); os.wait()").Prints("EAGAIN 45\n")
		// With every slot taken, the guest still answers.
		b.Python(children).Prints("EAGAIN 45\n")
		t.check(b.ReadFile(t.Context(), "/etc/passwd", io.Discard))
		b.Sh(`kill -9 -1; echo ok`).Prints("ok\n")
	}},
	{"the process limit is reported", func(t *T) {
		t.Limits.Pids = 10
		b := t.Start()
		b.Sh(`for i in 1 2 3; do sleep 0.1 & done; wait`).Prints("").Hits()
		b.Python(`
import threading, time
try:
    for _ in range(20): threading.Thread(target=time.sleep, args=[300], daemon=True).start()
except RuntimeError: time.sleep(1)`).Prints("").Hits("pids")
	}},
	{"a full disk is ENOSPC, wherever it is written", func(t *T) {
		t.Limits.Disk, t.Limits.Memory = 32<<20, 16<<20
		b := t.Start()
		for _, dir := range []string{"/home/user", "/tmp", "/var/tmp", "/dev/shm"} {
			b.Sh(`head -c 24M /dev/zero >$1/f`, dir).Prints("").Hits()
			b.Sh(`head -c 45M /dev/zero >$1/f`, dir).Ends(sandbox.Exited, 1).Fails("No space left").Hits("disk")
			b.Sh(`rm $1/f`, dir).Prints("")
		}
		b.Sh(`head -c 15M /dev/zero | tee a /tmp/b >/dev/shm/c`).Fails("No space left")
	}},
	{"files are limited too", func(t *T) {
		t.Limits.Disk, t.Limits.Memory, t.Limits.Pids = 8<<20, 32<<20, 16
		b := t.Start()
		b.Sh(`seq 500 | xargs touch`).Prints("").Hits()
		if !t.Offer().InodesByCap {
			b.Sh(`seq 1500 | xargs touch`).Fails("No space left").Hits("disk")
		} else if t.HasCgroup() && !testing.Short() {
			b.FillsTheOuterCap(shell(`seq -f %0250.0f 2000000 | xargs touch`))
		}
	}},
	{"a disk larger than the memory", func(t *T) {
		t.Limits.Memory = 32 << 20
		for _, t.Limits.Disk = range []policy.Size{256 << 20, 2 << 30} {
			b := t.Start()
			b.Sh(`head -c 160M /dev/zero >f; wc -c <f; fallocate -l 80M g; rm f`).Prints("167772160\n").Hits()
			b.Python(`import mmap; f = open("g", "r+b"); m = mmap.mmap(f.fileno(), 0); print(len(m[::4096])); import time; time.sleep(0.3)`).
				Prints("20480\n") // a mapped file isn't memory either
			b.Python(exceed, "48").Ends(sandbox.Memory, 137)
			b.Sh(`fallocate -l 3G g`).Fails("No space left")
		}
	}},
	{"node starts under a small memory limit", func(t *T) {
		testenv.Need(t.T, "node")
		t.Limits.Memory = 200 << 20
		t.Start().Sh(`node -e 'console.log(new WebAssembly.Memory({initial: 1}).buffer.byteLength + "")'`).Prints("65536\n")
	}},
	{"programs see the limits as the machine's size", func(t *T) {
		if o := t.Offer(); o.Pod || o.Tier == plan.MicroVM {
			return // they show their own size, which is the limit and a margin
		}
		t.Limits.Memory = 256 << 20
		b := t.Start()
		b.Sh(`awk '/MemTotal/ {print $2}' /proc/meminfo; cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max; grep -c ^processor /proc/cpuinfo`).
			Prints("262144\n268435456\n100000 100000\n1\n")
		b.Python(`
import os, time
size = lambda name: os.sysconf(name) * os.sysconf("SC_PAGE_SIZE") >> 20
held = b"x" * (100 << 20)
while size("SC_AVPHYS_PAGES") > 156 or int(open("/proc/meminfo").read().split()[4]) > 156 << 10: time.sleep(0.01)
print(size("SC_PHYS_PAGES"))`).Prints("256\n")
		testenv.Need(t.T, "java", "javac")
		b.Sh(`echo 'class A { public static void main(String[] a) { var live = new byte[40][];
			for (int i = 0; i < 1000; i++) live[i % 40] = new byte[1 << 20]; System.out.println("ran"); } }' >A.java; java A.java`).Prints("ran\n")
	}},
	{"a pool is sized for the CPU limit", func(t *T) {
		for cpus := 1; cpus <= min(2, runtime.NumCPU()); cpus++ {
			t.Limits.CPUs = float64(cpus)
			b := t.Start()
			b.Sh(`nproc; getconf _NPROCESSORS_ONLN`).Prints(fmt.Sprintf("%d\n%[1]d\n", cpus))
			b.Python(`import os; print(os.cpu_count(), len(os.sched_getaffinity(0)))`).Prints(fmt.Sprintln(cpus, cpus))
		}
	}},
	{alone + "the CPU limit holds against a workload that asks for more", func(t *T) {
		const spin = `
import os, time
try: os.sched_setaffinity(0, range(1024))
except PermissionError: pass
child = os.fork()
while time.process_time() < 0.4: pass
os.wait() if child else os._exit(0)`
		if o := t.Offer(); o.Pod && o.Tier == plan.GVisor {
			t.Skip("a pod's only account of its CPU time is gVisor's, which counts the time that it was held back")
		}
		if t.HasCgroup() {
			t.Limits.CPUs = 0.5
		}
		b := t.Start()
		b.Sh(`true`) // the first command is charged with the boot
		u := b.Python(spin).Prints("").Usage
		// A busy host can only make the wall clock longer. A quota is given out in periods.
		least := int64(300)
		if t.Offer().Tier == plan.GVisor {
			least = 100 // its clocks count time spent waiting for the CPU, so on a busy host far less is used than is asked
		}
		if allowed := t.Limits.CPUs * float64(u.WallMS+300); u.CPUMS < least || float64(u.CPUMS) > allowed {
			t.Errorf("used %d ms of CPU in %d ms, with a limit of %v", u.CPUMS, u.WallMS, t.Limits.CPUs)
		}
	}},
	{"a limit that can't be enforced is refused", func(t *T) {
		t.Limits.CPUs = 0.5
		if t.HasCgroup() {
			t.Start().Sh(`echo ok`).Prints("ok\n")
			return
		}
		_, err := t.tryStart()
		t.refused(err, "whole number of CPUs")
	}},
}
