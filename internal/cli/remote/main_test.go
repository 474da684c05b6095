package remote

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// Under the name berm, the test is the client that macOS and Windows get.
func TestMain(m *testing.M) {
	if os.Args[0] == "berm" {
		os.Exit(Main(os.Args[1:]))
	}
	testenv.Main(m)
}

func TestTheClientAlone(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	dir, env := t.TempDir(), []string{}
	berm := func(status int, want string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", args...)
		cmd.Args[0], cmd.Dir, cmd.Env = "berm", dir, env
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), want) {
			t.Fatalf("berm %q gave %q, %v; want %q, and the status %d", args, out, err, want, status)
		}
		return strings.TrimSpace(string(out))
	}
	berm(0, "List the server's sandboxes")
	berm(125, "sandboxes need Linux", "run", "true")
	berm(1, "berm mcp --server URL", "mcp")
	berm(1, `has no command "serve"`, "serve", "--listen", "7376")
	berm(1, "no server was named", "ls")

	s := testenv.Serve(t, t.TempDir())
	berm(1, "needs an agent's key", "create", "--server", s.URL)
	env = []string{"BERM_SERVER=" + s.URL, "BERM_API_KEY=" + s.Key}
	testenv.Write(t, dir+"/in", "b\na\n")
	berm(3, "", "run", "--server", "--in", "in", "--out", "out", "sh", "-c", "sort in >out; exit 3")
	id := berm(0, "", "create")
	berm(0, "", "cp", "out", id+":")
	berm(0, "", "pause", id)
	berm(0, "paused", "ls")
	berm(0, "", "resume", id)
	berm(0, "a\nb\n", "exec", id, "cat", "out")
	berm(0, "", "kill", id)
	berm(0, "there are no sandboxes", "ls")
}
