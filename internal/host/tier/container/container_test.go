package container_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/container"
	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
	"github.com/berm-sandbox/berm/internal/testutil/tiertest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newTier(home string) tier.Tier { return container.New(home) }

func TestTier(t *testing.T) { tiertest.Run(t, newTier) }

func TestNetwork(t *testing.T) { tiertest.RunNetwork(t, newTier) }

func TestBase_ci(t *testing.T) { tiertest.RunOnBase(t, newTier) }

func TestUnprivileged(t *testing.T) {
	t.Parallel()
	testenv.RerunUnprivileged(t, "^(TestTier|TestJail)")
}

func TestUnprivilegedOnBase_slow(t *testing.T) {
	t.Parallel()
	testenv.RerunUnprivileged(t, "^TestBase_ci$/base", imagetest.BaseVariable+"="+imagetest.Base(t))
}

func TestWithSubordinateIDs(t *testing.T) {
	t.Parallel()
	imagetest.RerunWithRange(t, "^TestTier$/images")
}

func TestWithSubordinateIDsOnBase_ci(t *testing.T) {
	t.Parallel()
	imagetest.RerunWithRange(t, "^TestBase_ci$/base/sudo", imagetest.BaseVariable+"="+imagetest.Base(t))
}

// The VM rig sets this, so that its runs can't pass on the watchdog alone.
func TestJailHasTheExpectedCgroup(t *testing.T) {
	t.Parallel()
	tt := tiertest.New(t, newTier)
	offer := newTier(t.TempDir()).Offer(*tt.Limits)
	if want := os.Getenv("BERM_TEST_CGROUP"); !strings.HasSuffix(offer.Detail, want) {
		t.Errorf("the tier has %s, want %s", offer.Detail, want)
	}
	if told := len(offer.Weaker) > 0; told == tt.HasCgroup() {
		t.Errorf("the tier has %s, and warns %q", offer.Detail, offer.Weaker)
	}
}

func TestJailHasItsOwnNamespaces(t *testing.T) {
	t.Parallel()
	b := tiertest.New(t, newTier).Start()
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		testenv.Check(t, err)
		if o := b.Sh(`readlink /proc/self/ns/` + kind); !strings.HasPrefix(o.Stdout, kind) || o.Stdout == ours+"\n" {
			t.Errorf("the %s namespace is %q, and the host's %q", kind, o.Stdout, ours)
		}
	}
	b.Sh(`cut -d: -f3 /proc/self/cgroup | sort -u`).Prints("/\n")
}

func TestJailUserIsNeverTheHostsRoot(t *testing.T) {
	t.Parallel()
	tt := tiertest.New(t, newTier)
	b := tt.Start()
	b.Sh(`id -u; awk '/^(Cap(Inh|Prm|Eff|Amb))/ && $2 != 0' /proc/self/status; grep NoNewPrivs /proc/self/status`).Prints("1000\nNoNewPrivs:\t1\n")
	b.Sh(`awk '$2 == 0' /proc/self/uid_map /proc/self/gid_map`).Prints("")
	const idMap = `cat /proc/self/uid_map`
	if first, second := b.Sh(idMap).Stdout, tt.Start().Sh(idMap).Stdout; os.Geteuid() == 0 && first == second {
		t.Errorf("two sandboxes have the uids %s", first)
	}
}

func TestJailRootHasAPrivateLayer(t *testing.T) {
	t.Parallel()
	tt := tiertest.New(t, newTier)
	tt.Limits.Memory = 64 << 20
	b := tt.Start()
	root := func(script string) sandbox.Command {
		return sandbox.Command{Args: []string{"sh", "-c", script}, User: "root"}
	}
	if strings.Count(b.Sh(`cat /proc/self/uid_map`).Stdout, "\n") == 1 && os.Geteuid() != 0 {
		_, err := b.Start(t.Context(), root(`true`))
		testenv.Refused(t, err, "/etc/subuid")
		return
	}
	b.Sh(`echo >/usr/berm-canary`).Fails("Permission denied")
	b.Run(root(`id -u; echo layer >/usr/berm-canary`)).Prints("0\n")
	b.Sh(`cat /usr/berm-canary`).Prints("layer\n")
	if _, err := os.Stat("/usr/berm-canary"); err == nil {
		t.Error("the file is on the host")
	}
	b.Run(root(`cat /proc/1/environ`)).Fails("Permission denied")
	b.Run(root(`echo 1 >/proc/sys/user/max_user_namespaces`)).Fails("Read-only")
	const manyGroups = `python3 -c 'import os, time; os.setgroups(range(10000, 11000)); x = b"x" * (96 << 20); time.sleep(30)'`
	b.Run(root("exec "+manyGroups)).Ends(sandbox.Memory, 137)
	b.Run(root(`kill -9 1; kill -9 -1; echo ok`)).Prints("ok\n")
}

// Each call is harmless, and is made with no sandbox too, where it must not fail
// in the same way. No socket is connected.
func TestJailFiltersSystemCalls(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "python3")
	const probe = `
import ctypes, errno, os, platform, sys
libc = ctypes.CDLL(None, use_errno=True)
nr = int(sys.argv[1].split("/")[-(platform.machine() != "x86_64")])
buffer = ctypes.create_string_buffer(256)
result = libc.syscall(nr, *[buffer if a == "buffer" else ctypes.c_long(int(a, 0)) for a in sys.argv[2:]])
print("ok" if result >= 0 else errno.errorcode[ctypes.get_errno()])`
	b := tiertest.New(t, newTier).Start()
	for _, c := range []struct{ name, call, want string }{
		{"unshare a user namespace", "272/97 0x10000000", "EPERM"},
		{"clone into one, with flags that the kernel would reject", "56/220 0x10000200 0 0 0 0", "EPERM"},
		{"clone3", "435 0 0", "ENOSYS"},
		{"setns", "308/268 -1 0", "EPERM"},
		{"io_uring", "425 1 buffer", "EPERM"},
		{"bpf", "321/280 -1 buffer 8", "EPERM"},
		{"keyctl", "250/219 -1 0 0 0 0", "EPERM"},
		{"add_key", "248/217 0 0 0 0 0", "EPERM"},
		{"userfaultfd", "323/282 0x7fff1", "EPERM"},
		{"a packet socket", "41/198 17 3 0", "EAFNOSUPPORT"},
		{"a uevent socket", "41/198 16 3 15", "EPROTONOSUPPORT"},
	} {
		args := append([]string{probe}, strings.Fields(c.call)...)
		out, err := exec.CommandContext(t.Context(), "python3", append([]string{"-c"}, args...)...).Output()
		if err != nil || string(out) == c.want+"\n" {
			t.Errorf("%s: with no sandbox it gives %s, %v", c.name, out, err)
		}
		b.Python(args[0], args[1:]...).Prints(c.want + "\n")
	}
	b.Python(probe, "41/198", "40", "1", "0").Prints("EAFNOSUPPORT\n") // vsock
	b.Python(probe, "41/198", "2", "1", "0").Prints("ok\n")
}

func TestJailMasksProcAndSys(t *testing.T) {
	t.Parallel()
	b := tiertest.New(t, newTier).Start()
	for _, name := range []string{"/proc/cmdline", "/proc/interrupts", "/proc/diskstats"} {
		if testenv.Read(t, name) == "" {
			t.Errorf("%s is empty on the host too", name)
		}
		b.Sh(`cat "$1"`, name).Prints("")
	}
	b.Sh(`find /proc/irq /proc/bus /proc/fs /sys -type f -printf '%f\n' | sort | xargs`).Prints("cpu.max cpuinfo meminfo memory.max online possible\n")
	b.Sh(`ls /dev | xargs`).Prints("fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n")
	b.Sh(`grep -c MemTotal /proc/meminfo`).Prints("1\n")
}

// A command that became berm-guest could change the host's file through /proc.
func TestJailGuestCannotBeRunAgain(t *testing.T) {
	t.Parallel()
	b := tiertest.New(t, newTier).Start()
	b.Sh(`printf '#!/proc/self/exe\necho ran' >script; chmod +x script; ./script`).Prints("ran\n")
	for _, program := range []string{"/proc/self/exe", "./script"} {
		b.Run(sandbox.Command{Args: []string{program}}).Ends(sandbox.Exited, 126).Fails("permission denied")
	}
}

func TestJailOuterCapHoldsWithoutTheWatchdog(t *testing.T) {
	t.Parallel()
	tt := tiertest.New(t, newTier)
	if !tt.HasCgroup() {
		t.Skip("there is no cgroup, and so no outer cap")
	}
	tt.Limits.Memory, tt.Limits.Disk = 32<<20, 1<<20
	b := tt.Start()
	// What waits in a socket is the kernel's memory, which the watchdog doesn't count.
	const fill = `
import socket, sys
pairs, left = [], int(sys.argv[1]) << 20
while left > 0:
    pairs.append(socket.socketpair())
    for end in pairs[-1]: left -= end.send(bytes(1 << 20), socket.MSG_DONTWAIT)`
	b.Sh(`ulimit -n $(ulimit -Hn); exec python3 -c "$1" "$2"`, fill, "8").Prints("")
	b.FillsTheOuterCap(sandbox.Command{Args: []string{"sh", "-c", `ulimit -n $(ulimit -Hn); exec python3 -c "$0" 200`, fill}})
}
