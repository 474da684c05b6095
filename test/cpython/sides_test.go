//go:build cpython

package cpython

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

const python = "/usr/bin/python3"

// A side is a place to run a command.
type side func(t *testing.T, args []string) *exec.Cmd

// outsideScript gives the command what a sandbox has as a matter of course: a
// loopback device and nothing else, temporary folders of its own, a clean
// environment, and an init (this shell, hence no exec) to reap orphans.
const outsideScript = `
set -e
PATH=/usr/sbin:/usr/bin:/sbin:/bin
ip link set lo up
mount -t tmpfs shm /dev/shm
if [ -e /dev/vsock ]; then mount --bind /dev/null /dev/vsock; fi
mount --bind "$1" /tmp
cd /tmp/home
drop=$2
shift 2
setpriv $drop env --ignore-environment --default-signal \
	PATH=/usr/local/bin:/usr/bin:/bin HOME=/tmp/home LANG=C.UTF-8 "$@" || exit
`

// outside runs a command on the host, without privileges.
func outside(t *testing.T, args []string) *exec.Cmd {
	const nobody = 65534
	tmp := t.TempDir()
	home := filepath.Join(tmp, "home")
	err := errors.Join(os.Chmod(tmp, 0o777|os.ModeSticky), os.Mkdir(home, 0o755))

	unshare := []string{"--net", "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child"}
	drop := "--inh-caps=-all --ambient-caps=-all"
	if os.Geteuid() == 0 {
		drop += " --reuid=65534 --regid=65534 --clear-groups"
		err = errors.Join(err, os.Chown(home, nobody, nobody))
	} else {
		unshare = append(unshare, "--map-current-user", "--keep-caps")
	}
	if err != nil {
		t.Fatal(err)
	}
	unshare = append(unshare, "sh", "-c", outsideScript, "outside", tmp, drop)
	return command(t, "unshare", append(unshare, args...))
}

// inside runs a command in a sandbox. One case forks 100 times, which takes gVisor over 1 GiB.
func inside(t *testing.T, args []string) *exec.Cmd {
	cmd := command(t, bermPath(t), append([]string{"run", "--tier", *tier, "--timeout", "20m", "--memory", "3GiB", "--"}, args...))
	cmd.Env = append(os.Environ(), "BERM_HOME="+t.TempDir())
	return cmd
}

func bermPath(t *testing.T) string {
	path, err := filepath.Abs(cmp.Or(os.Getenv("BERM_BIN"), "../../bin/berm"))
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		t.Fatalf("%v: run `make build`, or set BERM_BIN", err)
	}
	return path
}

// command has no controlling terminal for the tests to find, and dies with the
// test binary.
func command(t *testing.T, program string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}
