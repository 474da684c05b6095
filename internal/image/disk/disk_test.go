package disk

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// copied makes a disk, and returns a way to ask debugfs about it.
func copied(t *testing.T, paths ...string) func(request string) string {
	if _, err := os.Stat("/usr/sbin/debugfs"); err != nil {
		t.Skip("e2fsprogs is not installed")
	}
	f, err := os.Create(t.TempDir() + "/disk")
	testenv.Check(t, err)
	defer f.Close()
	var list [][]byte
	for _, name := range paths {
		list = append(list, []byte(name))
	}
	testenv.Check(t, Copies(f, list))
	// The library leaves the end of a bitmap clear, which only a writer would mind.
	out, _ := exec.CommandContext(t.Context(), "/usr/sbin/e2fsck", "-fn", f.Name()).CombinedOutput()
	if said := string(out); !strings.Contains(said, "Pass 5") || strings.Count(said, "? no") > strings.Count(said, "Padding at end") {
		t.Errorf("e2fsck says %s", said)
	}
	return func(request string) string {
		out, err := exec.CommandContext(t.Context(), "/usr/sbin/debugfs", "-R", request, f.Name()).Output()
		testenv.Check(t, err)
		return string(out)
	}
}

func TestACopyHasTheTreeAndNothingBeyondIt(t *testing.T) {
	t.Parallel()
	dir, outside := t.TempDir(), t.TempDir()
	large, long := strings.Repeat("0123456789", 500_000), strings.Repeat("n", 255)
	testenv.Write(t, dir+"/sub/\xff€", large)
	testenv.Write(t, outside+"/canary", "canary")
	testenv.Check(t, errors.Join(os.Link(dir+"/sub/\xff€", dir+"/"+long), os.Symlink(outside, dir+"/out"), syscall.Mkfifo(dir+"/fifo", 0o600)))
	ask := copied(t, dir, outside+"/canary")
	if ask("cat 0/sub/\xff€") != large || ask("cat 0/"+long) != large || ask("cat 1") != "canary" {
		t.Error("a file came back changed")
	}
	for request, want := range map[string]string{"stat 0/out": "Type: symlink", "stat 0/fifo": "Type: FIFO", "stat 0/" + long: "Links: 2", "stat 0": "User:  1000"} {
		if got := ask(request); !strings.Contains(got, want) {
			t.Errorf("%s gives %s", request, got)
		}
	}
	f, err := os.Create(t.TempDir() + "/disk")
	testenv.Check(t, err)
	defer f.Close()
	testenv.Refused(t, Copies(f, [][]byte{[]byte(dir + "/out/canary")}), "symbolic links")
}

func TestHolesStayHoles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.Write(t, dir+"/sparse", "start")
	testenv.Check(t, os.Truncate(dir+"/sparse", 256<<20))
	f, err := os.Create(t.TempDir() + "/disk")
	testenv.Check(t, err)
	defer f.Close()
	var info syscall.Stat_t
	if testenv.Check(t, errors.Join(Copies(f, [][]byte{[]byte(dir)}), syscall.Stat(f.Name(), &info))); info.Size < 256<<20 || info.Blocks*512 > 8<<20 {
		t.Errorf("the disk has %d bytes, in %d blocks", info.Size, info.Blocks)
	}
}

func TestWhatTheUserCouldNotReadIsLeftOff(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.Write(t, dir+"/theirs", "canary")
	if copied(t, dir)("cat 0/theirs") != "canary" {
		t.Fatal("the file is missing")
	}
	if testenv.Check(t, os.Chmod(dir+"/theirs", 0)); os.Geteuid() == 0 {
		testenv.Check(t, os.Chown(dir+"/theirs", 4242, 4242))
	}
	if got := copied(t, dir)("cat 0/theirs"); got != "" {
		t.Errorf("the disk has %q", got)
	}
}
