// Package clients runs the tests in this folder, which use E2B's SDKs and MCP's unmodified,
// against a real server on each tier. They have no route out: a client that misses a
// setting would otherwise call E2B's cloud.
package clients

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/host/verify/mock"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// clientsVariable names the folder where make has installed the clients.
const clientsVariable = "BERM_TEST_CLIENTS"

// forceExit is there because a call that fails leaves one of the SDK's timers running for a minute.
const forceExit = "--test-force-exit"

func TestMain(m *testing.M) { testenv.Main(m) }

// ceiling is the operator's policy. Its hosts are all the mock.
const ceiling = `limits: {cpus: 2, memory: 512MiB, disk: 128MiB, output: 8MiB, timeout: 2m, lifetime: 1h}
network:
  ca_file: %s
  allow:
    - {host: a.test, address: 127.0.0.1}
    - {host: b.test, address: 127.0.0.1}
`

func TestClientsGVisorPython_ci(t *testing.T)      { testClients(t, "gvisor", "python") }
func TestClientsGVisorNode_slow(t *testing.T)      { testClients(t, "gvisor", "node") }
func TestClientsContainerPython_slow(t *testing.T) { testClients(t, "container", "python") }
func TestClientsContainerNode_slow(t *testing.T)   { testClients(t, "container", "node") }

func testClients(t *testing.T, tier, language string) {
	testenv.Parallel(t)
	tools := os.Getenv(clientsVariable)
	if tools == "" {
		t.Skipf("%s is not set; make test-clients installs the clients and sets it", clientsVariable)
	}
	testenv.Need(t, "python3", "node", "bash", "git", "curl", "pip")
	if exec.CommandContext(t.Context(), "node", forceExit, "-e", "").Run() != nil {
		t.Skip("these tests need Node.js 20.14 or later")
	}
	const modules = `import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ["IPython", "pandas", "matplotlib"])))`
	if exec.CommandContext(t.Context(), "/usr/bin/python3", "-c", modules).Run() != nil {
		t.Skip("/usr/bin/python3 lacks IPython, pandas or matplotlib")
	}
	if !testenv.Sealed(t) {
		return
	}
	world, err := mock.New(t.TempDir())
	testenv.Check(t, err)
	defer world.Close()
	_, err = world.Listen(443, true)
	testenv.Check(t, err)

	// Node looks for packages beside the file that imports them.
	dir := t.TempDir()
	testenv.Check(t, os.CopyFS(dir, os.DirFS(".")))
	testenv.Check(t, os.Symlink(tools+"/node_modules", dir+"/node_modules"))
	testenv.Write(t, dir+"/ca.pem", string(world.CA))
	testenv.Write(t, dir+"/ceiling.yaml", fmt.Sprintf(ceiling, dir+"/ca.pem"))
	testenv.Write(t, dir+"/short-lived.yaml", "limits: {lifetime: 5s}\n")
	scripts, err := filepath.Glob("*.test.mjs")
	testenv.Check(t, err)
	suites := map[string][]string{
		"python": {tools + "/python/bin/python", "-m", "pytest", "-q", "--tb=short", "--durations=5", "-p", "no:cacheprovider", "--asyncio-mode=auto",
			"-o", "asyncio_default_fixture_loop_scope=session"},
		"node": append([]string{"node", "--test", "--test-reporter=spec", forceExit}, scripts...),
	}

	flags := []string{"--tier", tier, "--mount", tools + "/sandbox:/opt/extra", "--overcommit", "100", "--log-level", "warn"}
	if tier == "container" {
		flags = append(flags, "--accept-risk", "a test")
	}
	shortLived := testenv.Serve(t, t.TempDir(), append([]string{"-p", dir + "/short-lived.yaml", "--pool", "0"}, flags...)...)
	server := testenv.Serve(t, t.TempDir(), append([]string{"-p", dir + "/ceiling.yaml"}, flags...)...)
	run(t, dir, tier, server, suites[language], "SHORT_LIVED_URL="+shortLived.URL, "SHORT_LIVED_KEY="+shortLived.Key)
}

func run(t *testing.T, dir, tier string, s *testenv.Server, command []string, env ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.Dir, cmd.Env = dir, slices.Concat([]string{"PATH=" + testenv.Bin() + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "LANG=C.UTF-8",
		"E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.URL, "E2B_VOLUME_API_URL=" + s.URL, "E2B_API_KEY=" + s.Key, "NO_UPDATE_NOTIFIER=1", "NO_COLOR=1",
		"BERM_HOME=" + s.Home, "TEST_TIER=" + tier, "MOCK_TOKEN=" + mock.Token, "PYTEST_ADDOPTS=" + os.Getenv("PYTEST_ADDOPTS")}, env)
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	testenv.Check(t, err)
}
