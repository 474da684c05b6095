package imagetest

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// RerunWithRange runs the tests that match pattern again, as an unprivileged account
// that has subordinate ids. It has them only in a mount namespace of its own.
func RerunWithRange(t *testing.T, pattern string, env ...string) {
	if !idmap.Privileged() {
		t.Skip("not root, so the other tests are already unprivileged")
	}
	testenv.Need(t, "newuidmap", "setpriv")
	dir := testenv.CopySelf(t)
	testenv.Write(t, dir+"/range", "65534:200000:65536\n")
	const script = `mount --bind range /etc/subuid; mount --bind range /etc/subgid
		exec setpriv --reuid 65534 --regid 65534 --clear-groups ./test "$@"`
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-ec", script, "sh",
		"-test.v", "-test.run", pattern, fmt.Sprint("-test.short=", testing.Short()))
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=/usr/local/bin:/usr/bin:/bin", "BERM_TEST_BIN=" + testenv.Bin()}, env...)
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	if err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("with subordinate ids: %v", err)
	}
}
