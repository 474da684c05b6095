package audit

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A copy of a filesystem's image has only what has reached the disk, as after a power failure.
func TestWhatIsSealedOrPrunedSurvivesAPowerFailure(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	command := func(args ...string) {
		if out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	mount := func(image string) *Store {
		dir := t.TempDir()
		command("mount", "-o", "loop,commit=600", image, dir)
		t.Cleanup(func() { check(syscall.Unmount(dir, syscall.MNT_DETACH)) })
		return must(Open(filepath.Join(dir, "berm")))
	}
	image := filepath.Join(t.TempDir(), "disk")
	command("/usr/sbin/mke2fs", "-q", "-t", "ext4", image, "16M")
	s := mount(image)
	afterFailure := func() *Store {
		copied := filepath.Join(t.TempDir(), "disk")
		check(os.WriteFile(copied, []byte(read(image)), 0o600))
		return mount(copied)
	}

	want := map[string]Status{}
	for _, output := range []string{"first", "second", "first"} {
		want[run(s, output)] = Sealed
		expect(t, afterFailure(), want)
	}
	many := start(s, "more items than are synced one by one")
	for i := range 2 * maxUnsynced {
		check(many.Record(Stream{Content: capture(many, string(rune('a'+i)))}))
	}
	want[finish(many)] = Sealed
	expect(t, afterFailure(), want)

	for _, f := range pruneAll(s).Removed {
		want[f.ID] = Pruned
	}
	write(s.keyPath+".unsynced", "this shows that the copy lacks what wasn't synced")
	lost := afterFailure()
	expect(t, lost, want)
	if text, _ := os.ReadFile(lost.keyPath + ".unsynced"); len(text) > 0 {
		t.Error("the copy has what was never synced")
	}
}
