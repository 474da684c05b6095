package seccomp

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// On a busy host, a goroutine may come back from a system call on another thread.
// Here strace holds prctl up while another goroutine wants the one processor, so it does.
func TestEveryThreadIsFilteredThoughTheCallerIsHeldUp(t *testing.T) {
	t.Parallel()
	const tracedVariable = "BERM_TEST_TRACED"
	if os.Getenv(tracedVariable) == "" {
		testenv.Need(t, "strace")
		self, err := os.Executable()
		testenv.Check(t, err)
		cmd := exec.CommandContext(t.Context(), "strace", "-f", "-e", "trace=prctl,seccomp", "-e", "signal=none",
			"-e", "inject=prctl:delay_exit=200ms", self, "-test.v", "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), tracedVariable+"=1", "GOMAXPROCS=1", "GODEBUG=decoratemappings=0")
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") || !strings.Contains(string(out), "DELAYED") {
			t.Errorf("%v: %s", err, out)
		}
		return
	}
	if os.Geteuid() == 0 { // who needs no no_new_privs
		testenv.Check(t, syscall.Setuid(65534))
	}
	go func() {
		for t.Context().Err() == nil {
			runtime.Gosched()
		}
	}()
	testenv.Check(t, Install(Options{}))
	threads, _ := filepath.Glob("/proc/self/task/*/status")
	if len(threads) < 2 {
		t.Errorf("the threads are %q", threads)
	}
	for _, name := range threads {
		if status := testenv.Read(t, name); !strings.Contains(status, "NoNewPrivs:\t1\nSeccomp:\t2\n") {
			t.Errorf("a thread's status is %s", status)
		}
	}
}
