package tiertest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// outside runs a Python script with no sandbox, to show that it can succeed.
func (t *T) outside(script string, args ...string) string {
	t.Helper()
	testenv.Need(t.T, "python3")
	out, err := exec.CommandContext(t.Context(), "python3", append([]string{"-c", script}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("outside: %v: %s", err, out)
	}
	return string(out)
}

// hides requires that a script prints True with no sandbox, and False in b.
func (b *Box) hides(script string, args ...string) {
	b.t.Helper()
	if got := b.t.outside(script, args...); got != "True\n" {
		b.t.Errorf("outside, the canary gives %q", got)
	}
	b.Python(script, args...).Prints("False\n")
}

const canConnect = `import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1].replace("@", "\0")) == 0)`

var isolationCases = []testCase{
	{alone + "no host file, variable, descriptor, process or socket", func(t *T) {
		file := t.TempDir() + "/canary"
		testenv.Write(t.T, file, "canary")
		t.Setenv("CANARY", "canary")
		leaked, err := syscall.Open(file, syscall.O_RDONLY, 0) // not close-on-exec
		t.check(err)
		defer syscall.Close(leaked)
		name := fmt.Sprint("@berm-canary-", os.Getpid())
		listener, err := net.Listen("unix", name)
		t.check(err)
		defer listener.Close()
		segment, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4321, 0o666)
		t.check(err)
		defer unix.SysvShmCtl(segment, unix.IPC_RMID, nil) //nolint:errcheck // nothing could be done

		b := t.Start()
		b.hides(`import os, sys; print(os.path.exists(sys.argv[1]))`, file)
		b.hides(`import os; print("CANARY" in os.environ)`)
		b.hides(`import os; print(any(os.path.exists(f"/proc/self/fd/{n}") for n in range(3, 1024)))`)
		b.hides(`import os; print(sum(name.isdigit() for name in os.listdir("/proc")) > 2)`)
		b.hides(`import ctypes, sys; print(ctypes.CDLL(None).shmctl(int(sys.argv[1]), 2, ctypes.create_string_buffer(256)) == 0)`, fmt.Sprint(segment))
		b.hides(canConnect, name)
		b.Sh(`ls -A /home /root /run /tmp /var/tmp /dev/shm 2>/dev/null | grep -v -e : -e ^lock$ | xargs; uname -n`).Prints("user\nsandbox\n")
	}},
	{"no device but its link, and a loopback of its own", func(t *T) {
		devices := "['eth0', 'lo']"
		if t.Offer().NoNetwork != "" {
			devices = "['lo']"
		}
		t.Start().Python(`
import socket
print(sorted(name for _, name in socket.if_nameindex()))
server = socket.create_server(("127.0.0.1", 0))
print(socket.socket().connect_ex(server.getsockname()))`).Prints(devices + "\n0\n")
	}},
	{"only a VM may make a user namespace", func(t *T) {
		want := "[True, False, False]\n"
		if t.Offer().Tier == plan.MicroVM {
			want = "[True, True, True]\n"
		}
		t.Start().Python(`import ctypes, os
libc, user = ctypes.CDLL(None), 0x10000000
def works(call):
    if os.fork() == 0: os._exit(call() < 0)
    return os.wait()[1] == 0
clone3 = lambda: libc.syscall(435, (ctypes.c_uint64 * 8)(user), 64)
print([works(call) for call in (lambda: libc.unshare(0), lambda: libc.unshare(user), clone3)])`).Prints(want)
	}},
	{"nothing of one task reaches another", func(t *T) {
		first := t.Start()
		const plant = `for d in /home/user /tmp /dev/shm /etc /usr /usr/bin; do (echo >$d/berm-canary) 2>/dev/null; done; `
		const find = `for d in /home/user /tmp /dev/shm /etc /usr /usr/bin; do test -e $d/berm-canary && echo $d; done; true`
		if o := first.Sh(plant + find); !strings.HasPrefix(o.Stdout, "/home/user\n/tmp\n/dev/shm\n") {
			t.Errorf("planted only in %q", o.Stdout)
		}
		t.Start().Sh(find).Prints("")
		if out, _ := exec.CommandContext(t.Context(), "sh", "-c", find).Output(); len(out) > 0 {
			t.Errorf("the host has the canary in %s", out)
		}
	}},
	{alone + "mounts are read-only, and their sockets and FIFOs lead nowhere", func(t *T) {
		dir := t.TempDir()
		testenv.Write(t.T, dir+"/sub/data", "data\n")
		t.check(errors.Join(os.Chmod(dir, 0o700), os.Chmod(dir+"/sub/data", 0o600), syscall.Mkfifo(dir+"/fifo", 0o666)))
		t.Chdir(dir)
		listener, err := net.Listen("unix", "socket")
		t.check(err)
		defer listener.Close()
		reader, err := os.OpenFile("fifo", os.O_RDONLY|syscall.O_NONBLOCK, 0)
		t.check(err)
		defer reader.Close()

		t.Mounts = []tier.Mount{{Host: ".", Guest: dir}, {Host: "sub/data", Guest: "inputs/one"}}
		b := t.Start()
		b.Sh(`cat "$1/sub/data" inputs/one; touch inputs/mine; test -p "$1/fifo"`, dir).Prints("data\ndata\n")
		for _, name := range []string{dir + "/sub/data", dir + "/new", "inputs/one"} {
			b.Sh(`echo changed >"$1"`, name).Fails("Read-only")
		}
		b.hides(`import os, socket, sys; os.chdir(sys.argv[1]); print(socket.socket(socket.AF_UNIX).connect_ex("socket") == 0)`, dir)
		b.hides(`
import os, sys
try: print(bool(os.open(sys.argv[1], os.O_WRONLY | os.O_NONBLOCK)))
except OSError: print(False)`, dir+"/fifo")
	}},
	{"berm's state stays out of reach", func(t *T) {
		b := t.Start()
		b.Run(sandbox.Command{Args: []string{"touch", "f"}}).Prints("")
		_, err := b.CopyIn(t.Context(), t.home+"/audit", "")
		t.refused(err, "state folder")
		_, err = b.CopyOut(t.Context(), "f", t.home+"/audit/f")
		t.refused(err, "state folder")
		skipped, err := b.CopyIn(t.Context(), t.home+"/..", "all")
		if t.check(err); len(skipped) != 1 {
			t.Errorf("skipped %q", skipped)
		}
		b.Sh(`find all -type f`).Prints("")

		link := t.TempDir() + "/link"
		t.check(os.Symlink(t.home, link))
		for _, host := range []string{t.home, t.home + "/audit", t.home + "/..", link} {
			t.Mounts = []tier.Mount{{Host: host, Guest: "/data"}}
			_, err := t.tryStart()
			t.refused(err, "state folder")
		}
	}},
}
