package testenv

import (
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// sealedVariable is set where the only network is a loopback, and names resolve at 127.0.0.1.
const sealedVariable = "BERM_TEST_SEALED"

// Sealed reports whether the test has no route out. If it has one, Sealed runs it again
// in a network namespace of its own, with the variables given, and it must then return.
func Sealed(t *testing.T, env ...string) bool {
	t.Helper()
	if os.Getenv(sealedVariable) != "" {
		devices, err := net.Interfaces()
		Check(t, err)
		for _, device := range devices {
			if device.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
				t.Fatalf("%s is set, but there is a device %s", sealedVariable, device.Name)
			}
		}
		for _, name := range []string{"HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE"} {
			Check(t, os.Unsetenv(name))
		}
		return true
	}
	if os.Geteuid() != 0 {
		t.Skip("only root can make a network namespace in which sandboxes are as usual")
	}
	resolver := t.TempDir() + "/resolv.conf"
	Write(t, resolver, "nameserver 127.0.0.1\n")
	self, err := os.Executable()
	Check(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", `ip link set lo up; mount --bind "$0" /etc/resolv.conf; exec "$@"`, resolver, self}, ownFlags(t)...)...)
	cmd.Env = slices.Concat(os.Environ(), env, []string{sealedVariable + "=1"})
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	passes(t, cmd, "in a network namespace")
	return false
}

// Alone runs t again in a process of its own, where it may change variables and the
// working directory while other tests run. It reports whether this is that process.
func Alone(t *testing.T) bool {
	t.Helper()
	if os.Getenv(aloneVariable) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", append(ownFlags(t), "-test.timeout=1h")...)
	cmd.Env = append(os.Environ(), aloneVariable+"=1")
	passes(t, cmd, "alone")
	return false
}

// Parallel is t.Parallel for a test that calls [Sealed] or [Alone]. It does nothing in the
// rerun, where the test may change variables, nor where all tests share one sealed network.
func Parallel(t *testing.T) {
	if !Rerun() {
		t.Parallel()
	}
}

// Rerun reports whether this process was started by [Alone] or [Sealed].
func Rerun() bool { return os.Getenv(aloneVariable)+os.Getenv(sealedVariable) != "" }

const aloneVariable = "BERM_TEST_ALONE"

// ownFlags select t, and those of its subtests that the command line does.
func ownFlags(t *testing.T) []string {
	pattern := "^" + t.Name() + "$"
	if _, below, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + below
	}
	return []string{"-test.v", "-test.run", pattern, "-test.skip", flag.Lookup("test.skip").Value.String(), "-test.short=" + strconv.FormatBool(testing.Short())}
}

func passes(t *testing.T, rerun *exec.Cmd, how string) {
	t.Helper()
	var out strings.Builder
	rerun.Stdout = io.MultiWriter(&out, t.Output())
	rerun.Stderr = rerun.Stdout
	if err := rerun.Run(); err != nil || !strings.Contains(out.String(), "--- PASS") {
		t.Errorf("%s: %v", how, err)
	}
}
