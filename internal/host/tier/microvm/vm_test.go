//go:build !kvm

package microvm_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/gvisor"
	"github.com/berm-sandbox/berm/internal/host/tier/microvm"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
	"github.com/berm-sandbox/berm/internal/testutil/tiertest"
)

// newestMonitor returns the pid of the last that this process started.
func newestMonitor(t *testing.T) int {
	out, err := exec.CommandContext(t.Context(), "pgrep", "-n", "-P", strconv.Itoa(os.Getpid()), "qemu-system").Output()
	testenv.Check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(out)))
	testenv.Check(t, err)
	return pid
}

// loadBPF loads a socket filter that returns 0.
var loadBPF = sandbox.Command{User: "root", Args: []string{"python3", "-Sc", `
import ctypes, struct
code, licence = (ctypes.create_string_buffer(b) for b in (struct.pack("QQ", 0xb7, 0x95), b"GPL"))
request = ctypes.create_string_buffer(struct.pack("IIQQ", 1, 2, ctypes.addressof(code), ctypes.addressof(licence)), 128)
print(ctypes.CDLL(None).syscall(321, 5, request, 128) > 0)`}}

// The cases share their VMs, and run while the hung one is waited for.
func TestVMs_ci(t *testing.T) {
	newTier := emulated(t)
	t.Parallel()
	hung := tiertest.New(t, newTier).Start()
	testenv.Check(t, syscall.Kill(newestMonitor(t), syscall.SIGSTOP))
	tt := tiertest.New(t, newTier)
	b := tt.Start()
	proc := fmt.Sprint("/proc/", newestMonitor(t))

	t.Run("the kernel is its own, and loads eBPF", func(t *testing.T) {
		if o := b.Sh(`uname -r`); o.Stdout == testenv.Read(t, "/proc/sys/kernel/osrelease") || !strings.Contains(tt.Offer().Detail, strings.TrimSpace(o.Stdout)) {
			t.Errorf("the kernel is %s", o.Stdout)
		}
		b.Run(loadBPF).Prints("True\n")
		tiertest.New(t, func(home string) tier.Tier { return gvisor.New(home) }).Start().Run(loadBPF).Prints("False\n")
	})
	t.Run("emulation is labelled", func(t *testing.T) {
		store, err := audit.Open(tt.Home())
		testenv.Check(t, err)
		var task audit.Task
		testenv.Check(t, store.Entries(b.ID(), func(e audit.Entry) error {
			if found, ok := e.Event.(audit.Task); ok {
				task = found
			}
			return nil
		}))
		if !b.Plan().Emulated || !b.Sh(`true`).Emulated || !task.Emulated {
			t.Errorf("the plan is %+v, and the record %+v", b.Plan(), task)
		}
	})
	t.Run("the monitor is in a jail", func(t *testing.T) { checkJail(t, proc, tt.Home()) })
	t.Run("another can't reach it, and its panic ends that one alone", func(t *testing.T) {
		other := tiertest.New(t, newTier).Start()
		b.Python(`
import os, socket
server = socket.create_server(("", 8000), family=socket.AF_INET6, dualstack_ipv6=True)
while not os.fork(): server.accept()`).Prints("")
		const reach = `for to in 198.19.255.2 198.19.255.1 fd62:6572:6d00::2; do bash -c "</dev/tcp/$to/8000" 2>/dev/null && echo $to; done; true`
		b.Sh(reach).Prints("198.19.255.2\nfd62:6572:6d00::2\n")
		other.Sh(reach).Prints("")
		other.IsLostTo(`echo c >/proc/sysrq-trigger`, "the guest's kernel panicked: sysrq triggered crash")
		b.Sh(`echo ok`).Prints("ok\n")
	})
	t.Run("a flood on the console ends it", func(t *testing.T) {
		flooded := tiertest.New(t, newTier).Start()
		flooded.Sh(`sudo sh -ec 'mknod /dev/ttyS0 c 4 64; echo a little >/dev/ttyS0'`).Prints("")
		flooded.IsLostTo(`yes >/dev/ttyS0`, "wrote over 256 KiB to its console")
	})
	t.Run("a hung monitor ends it", func(t *testing.T) {
		testenv.Eventually(t, "its end", func() bool { return hung.Life().Err() != nil })
		testenv.Refused(t, context.Cause(hung.Life()), "has hung")
		b.Sh(`echo ok`).Prints("ok\n")
	})
}

func checkJail(t *testing.T, proc, home string) {
	status := testenv.Read(t, proc+"/status")
	for _, want := range []string{"CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp_filters:\t"} {
		if !strings.Contains(status, want) || strings.Contains(status, "Uid:\t0\t") || strings.Contains(status, "Seccomp:\t0") {
			t.Errorf("its status is %s", status)
		}
	}
	for _, name := range []string{"user", "mnt", "net", "pid", "ipc"} {
		theirs, err := os.Readlink(proc + "/ns/" + name)
		if ours, _ := os.Readlink("/proc/self/ns/" + name); err != nil || theirs == ours {
			t.Errorf("its %s namespace is %s, %v", name, theirs, err)
		}
	}
	for line := range strings.Lines(testenv.Read(t, proc+"/mountinfo")) {
		at, options := strings.Fields(line)[4], strings.Fields(line)[5]
		known := slices.Contains([]string{"/dev", "/proc", "/kernel", "/image"}, at) || strings.HasPrefix(at, "/qemu") || strings.HasPrefix(at, "/dev/") || strings.Contains(at, ".so")
		if at != "/" && (!known || !strings.HasPrefix(options, "ro")) {
			t.Errorf("it has the mount %s", line)
		}
	}
	for _, name := range []string{home, "/etc", launcher.KVMDevice} {
		if _, err := os.Stat(proc + "/root" + name); err == nil {
			t.Errorf("it has %s", name)
		}
	}
	if ports, err := exec.CommandContext(t.Context(), "nsenter", "--net="+proc+"/ns/net", "bridge", "-d", "link").Output(); os.Geteuid() == 0 && strings.Count(string(ports), "learning off") != 2 {
		t.Errorf("the bridge's ports are %s, %v", ports, err)
	}
	if routes := testenv.Read(t, proc+"/net/route"); strings.Count(routes, "\n") > 1 || !strings.Contains(testenv.Read(t, proc+"/net/dev"), "vm0:") {
		t.Errorf("it has the routes %s, or no tap", routes)
	}
}

func TestOffers_ci(t *testing.T) {
	testenv.Need(t, "qemu-system-x86_64")
	home := t.TempDir()
	vms := microvm.New(home)
	offer := func(available bool, want string) {
		t.Helper()
		if o := vms.Offer(policy.Default().Limits); o.Available != available || !strings.Contains(o.Detail+o.Remedy, want) {
			t.Errorf("the offer is %+v, and not about %q", o, want)
		}
	}
	offer(false, "berm setup microvm")
	testenv.Check(t, os.Symlink(imagetest.Kernel(t), home+"/vm"))
	offer(true, "QEMU, emulated")
	p, err := sandbox.Plan(sandbox.Options{Home: home, Tier: plan.MicroVM})
	if testenv.Check(t, err); p.Image != "base" || len(p.Notices()) != 2 {
		t.Errorf("the plan is %+v", p)
	}
	t.Setenv(microvm.MonitorVariable, "Firecracker")
	offer(false, "can't emulate")
	t.Setenv(microvm.AccelVariable, "hvf")
	offer(false, "kvm or tcg")

	if syscall.Access(launcher.KVMDevice, 6) != nil {
		t.Setenv(microvm.AccelVariable, "")
		offer(false, launcher.KVMDevice)
		return
	}
	// A monitor that boots nothing stands in for a KVM that doesn't.
	t.Setenv(microvm.AccelVariable, "")
	t.Setenv("BERM_FIRECRACKER", "/usr/bin/false")
	offer(true, "Firecracker on KVM")
	_, err = sandbox.Start(t.Context(), sandbox.Options{Home: home, Tier: plan.MicroVM})
	testenv.Refused(t, err, "no VM boots on this host's KVM")
	offer(false, "no VM boots")
	testenv.Check(t, vms.ClearProbeCache())
	offer(true, "Firecracker on KVM")
}
