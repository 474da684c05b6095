package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// onHost runs a script as root of private namespaces, where it can make the host
// look different, and requires that its output has each of wants.
func onHost(t *testing.T, ownUsers bool, script string, wants ...string) {
	t.Helper()
	args := []string{"--mount", "sh", "-ec", script}
	if ownUsers || os.Geteuid() != 0 {
		args = append([]string{"--map-root-user"}, args...)
	}
	cmd := exec.CommandContext(t.Context(), "unshare", args...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"PATH=" + testenv.Bin() + ":/usr/bin:/bin", "BERM_HOME=" + t.TempDir()}
	out, _ := cmd.CombinedOutput()
	for _, want := range wants {
		if !strings.Contains(string(out), want) {
			t.Errorf("got %q, want %q in it", out, want)
		}
	}
}

func TestHostWithABindMountOfTheState(t *testing.T) {
	t.Parallel()
	onHost(t, false, `mkdir alias; berm run --mount alias:/data echo allowed
		mount --bind "$BERM_HOME" alias; berm run --mount alias:/data true || berm run --in alias/audit.key true`,
		"allowed\n", "at /data: it is, or is in, berm's state folder", "audit.key in: it is, or is in, berm's state folder")
}

func TestHostWithMountsBelowUsrAndBelowAMount(t *testing.T) {
	t.Parallel()
	onHost(t, false, `mount -t tmpfs -o mode=777 canary /usr/src; echo seen >/usr/src/canary
		berm run sh -c 'cat /usr/src/canary; echo >/usr/src/new' || true
		mkdir -p data/inner; mount -t tmpfs canary data/inner; berm run --mount data:/data true`,
		"seen\n", "Read-only file system", "another filesystem is mounted inside it")
}

// The limit that is set here belongs to the script's own user namespace.
func TestHostThatForbidsUserNamespaces(t *testing.T) {
	t.Parallel()
	const remedy = "sudo sysctl -w user.max_user_namespaces="
	onHost(t, true, `echo 0 >/proc/sys/user/max_user_namespaces; berm run true || echo "status $?"`, remedy, "status 125")
	onHost(t, true, `echo 0 >/proc/sys/user/max_user_namespaces; berm doctor || echo "status $?"`, remedy, "container  no", "status 1")
}

func TestHostWithAFullStateDisk(t *testing.T) {
	t.Parallel()
	onHost(t, false, `mount -t tmpfs -o size=256k state "$BERM_HOME"; berm run echo with room
		head -c 1M /dev/zero >"$BERM_HOME/filler" || true
		echo "full: [$(berm run echo ran || echo $?)]"
		rm "$BERM_HOME/filler"; berm run echo again; berm audit verify`,
		"with room\n", "full: [125]", "no space left", "again\n", "OK")
}
