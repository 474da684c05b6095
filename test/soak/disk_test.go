package soak

import (
	"errors"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestAFullOrReadOnlyStateDisk_ci(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) { // where mounts are private too
		return
	}
	r, ctx := newRig(t, "container", 100_000, "--pool", "1"), t.Context()
	r.startOnTmpfs(16)
	busy, err := r.create(ctx)
	r.check(err)
	idle, err := r.create(ctx)
	r.check(err)
	p, err := busy.Start(ctx, shell(`curl -sf --fail-early -d '' "http://api.test/refunds?[1-100000]" >/dev/null`))
	r.check(err)
	testenv.Eventually(t, "the payments", func() bool { return len(r.world.Seen()) > 3 })

	r.fill()
	if result, err := p.Wait(); err == nil && result.ExitCode == 0 {
		t.Error("the payments went on")
	}
	_, err = r.create(ctx)
	testenv.Refused(t, err, "no space left")
	testenv.Refused(t, prints(ctx, idle, "curl -s 'http://api.test/unrecorded?'"+longComment, ""), "no space left")

	r.free()
	again, err := r.create(ctx)
	r.check(err)
	r.check(errors.Join(prints(ctx, again, "echo again", "again\n"), r.stop()))
	t.Log(r.audited())

	r.check(syscall.Mount("", r.home, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	for _, args := range [][]string{{"run", "echo", "ran"}, {"serve", "--listen", "127.0.0.1:0"}} {
		cmd := exec.CommandContext(ctx, r.Path, args...)
		cmd.Env = r.Env
		if out, err := cmd.CombinedOutput(); err == nil || strings.Contains(string(out), "ran\n") || !strings.Contains(string(out), "read-only file system") {
			t.Errorf("on a read-only disk, %s gives %q, %v", args[0], out, err)
		}
	}
}
