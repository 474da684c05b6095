package confine_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/image/confine"
	"github.com/berm-sandbox/berm/internal/image/layer"
	it "github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	confine.Serve()
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// quick leaves out the model, in which ids play no part.
const quick = "^Test(Layers[^F]|Adapt)"

func TestUnprivileged(t *testing.T) {
	t.Parallel()
	testenv.RerunUnprivileged(t, quick)
}

func TestUnprivilegedWithARange(t *testing.T) {
	t.Parallel()
	it.RerunWithRange(t, quick)
}

type tree struct {
	confine.Tree
	root string
}

func newTree(t *testing.T) *tree {
	stage, err := os.Open(t.TempDir())
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, errors.Join(confine.Empty(context.Background(), stage), stage.Close())) })
	tr := &tree{confine.Tree{Stage: stage, Dir: "root", Budget: layer.NewBudget(image.Limits{})}, stage.Name() + "/root"}
	testenv.Check(t, os.Mkdir(tr.root, 0o755))
	return tr
}

func (tr *tree) apply(entries ...it.Entry) error {
	return tr.Apply(context.Background(), bytes.NewReader(it.Tar(entries...)))
}

// list describes all below a folder: "/" for a folder, "-> TARGET", or a file's content.
func list(t *testing.T, root string) map[string]string {
	all := map[string]string{}
	testenv.Check(t, filepath.WalkDir(root, func(name string, d fs.DirEntry, err error) error {
		switch short := strings.TrimPrefix(name, root+"/"); {
		case err != nil || name == root:
		case d.IsDir():
			all[short] = "/"
		case d.Type() == fs.ModeSymlink:
			all[short], err = os.Readlink(name)
			all[short] = "-> " + all[short]
		default:
			all[short] = testenv.Read(t, name)
		}
		return err
	}))
	return all
}

func stat(t *testing.T, name string) *syscall.Stat_t {
	t.Helper()
	info, err := os.Lstat(name)
	testenv.Check(t, err)
	return info.Sys().(*syscall.Stat_t)
}

// onHost returns the host's uid for one of the image's.
func onHost(m idmap.Map, id int) uint32 {
	switch {
	case idmap.Privileged():
		return uint32(id)
	case m.OneUser || id == idmap.User:
		return uint32(os.Geteuid())
	case id > idmap.User:
		id--
	}
	return uint32(m.UID + id)
}

func TestLayersKeepOwnersModesAndTimes(t *testing.T) {
	t.Parallel()
	m, err := confine.Probe(t.Context())
	testenv.Check(t, err)
	tr := newTree(t)
	marked := it.Dir("d").With(0o555, 7)
	marked.PAXRecords = map[string]string{"SCHILY.xattr.user.overlay.opaque": "y"}
	testenv.Check(t, tr.apply(marked, it.File("d/su", "x").With(0o6755, 0), it.File("d/mine", "").With(0, 1000),
		it.File("d/far", "").With(0o644, 70000), it.Symlink("d/link", "su").With(0o777, 1001), it.File("d/old", ""),
		it.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "d/null", Devmajor: 1, Devminor: 3}}, it.HardLink("d/zero", "d/null"),
		it.Entry{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "d/fifo"}}))
	testenv.Check(t, tr.apply(it.HardLink("d/again", "d/su"), it.File("d/.wh.old", "")))

	for name, want := range map[string]struct {
		id               int
		mode, oneUserHas uint32
	}{"d": {7, 0o555, 0o755}, "d/su": {0, 0o6755, 0o755}, "d/mine": {1000, 0, 0o600}, "d/far": {65534, 0o644, 0o644}, "d/link": {1001, 0o777, 0o777}} {
		if m.OneUser {
			want.mode = want.oneUserHas
		}
		if got := stat(t, tr.root+"/"+name); got.Uid != onHost(m, want.id) || got.Mode&0o7777 != want.mode || got.Mtim.Sec != it.Then.Unix() {
			t.Errorf("%s has uid %d, mode %o and time %d; want %+v", name, got.Uid, got.Mode, got.Mtim.Sec, want)
		}
	}
	if stat(t, tr.root+"/d/again").Ino != stat(t, tr.root+"/d/su").Ino {
		t.Error("a hard link to a lower layer is a copy")
	}
	if _, err := unix.Getxattr(tr.root+"/d", "user.overlay.opaque", nil); err == nil {
		t.Error("an extended attribute was kept")
	}
	if entries, _ := os.ReadDir(tr.root + "/d"); len(entries) != 5 {
		t.Errorf("d has %v", entries)
	}
}

func TestLayersResolveLinksInsideTheImage(t *testing.T) {
	t.Parallel()
	tr := newTree(t)
	testenv.Check(t, tr.apply(it.Symlink("lib", "usr/lib"), it.Symlink("abs", "/usr/lib"), it.File("lib/a", "a"), it.Symlink("swap", "usr")))
	testenv.Check(t, tr.apply(it.File("abs/b", "b"), it.File("usr/lib/.wh..wh..opq", ""), it.File("swap/.wh..wh..opq", ""), it.Dir("swap")))
	want := map[string]string{"lib": "-> usr/lib", "abs": "-> /usr/lib", "swap": "/", "usr": "/", "usr/lib": "/", "usr/lib/b": "b"}
	if got := list(t, tr.root); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	testenv.Refused(t, tr.apply(it.Symlink("loop", "loop"), it.File("loop/x", "")), "too many levels")
	testenv.Refused(t, tr.apply(it.File("usr/.wh...", "")), "names nothing")
}

func TestLayersCannotReachOutside(t *testing.T) {
	t.Parallel()
	outside := t.TempDir()
	canary := outside + "/canary"
	testenv.Write(t, canary, "alive")
	before := *stat(t, canary)
	up := strings.Repeat("../", 12) + outside[1:]
	for name, c := range map[string]struct {
		entries []it.Entry
		lands   bool // at the canary's path, inside the image
		refusal string
	}{
		"absolute name":   {entries: []it.Entry{it.File(canary, "dead")}, lands: true},
		"dots":            {entries: []it.Entry{it.File(up+"/canary", "dead")}, lands: true},
		"absolute link":   {entries: []it.Entry{it.Symlink("l", outside), it.File("l/canary", "dead")}, lands: true},
		"relative link":   {entries: []it.Entry{it.Symlink("l", up), it.File("l/canary", "dead")}, lands: true},
		"link in place":   {entries: []it.Entry{it.Symlink("l", canary), it.File("l", "dead").With(0o777, 5)}},
		"whiteout":        {entries: []it.Entry{it.Symlink("l", outside), it.File("l/.wh.canary", ""), it.File(up+"/.wh..wh..opq", "")}},
		"adapted paths":   {entries: []it.Entry{it.Symlink("etc/passwd", canary), it.Symlink("home/user", outside), it.Symlink("dev", outside), it.Symlink("var", outside)}},
		"hard link":       {entries: []it.Entry{it.HardLink("h", up+"/canary")}, refusal: "no such file"},
		"hard link, link": {entries: []it.Entry{it.Symlink("l", outside), it.HardLink("h", "l/canary")}, refusal: "no such file"},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTree(t)
			if err := tr.apply(c.entries...); c.refusal != "" {
				testenv.Refused(t, err, c.refusal)
			} else {
				testenv.Check(t, err)
			}
			if c.lands && testenv.Read(t, tr.root+canary) != "dead" {
				t.Error("the file is not in the image")
			}
			_, err := tr.Adapt(t.Context())
			testenv.Check(t, errors.Join(err, confine.Empty(t.Context(), tr.Stage)))
			if after := stat(t, canary); after.Ctim != before.Ctim || !maps.Equal(list(t, outside), map[string]string{"canary": "alive"}) {
				t.Errorf("outside is now %q", list(t, outside))
			}
		})
	}
}

func TestLayersShareOneBudget(t *testing.T) {
	t.Parallel()
	tr := newTree(t)
	tr.Budget = layer.NewBudget(image.Limits{Bytes: 10, Entries: 4})
	testenv.Check(t, tr.apply(it.File("a", "123456")))
	testenv.Refused(t, tr.apply(it.File("b", "12345")), "--max-size")
	testenv.Check(t, tr.apply(it.File("b", "1234")))
	testenv.Refused(t, tr.apply(it.File("c/d/e", "")), "--max-entries")
}

func TestLayersAreChargedForHoles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.Write(t, dir+"/sparse", "start")
	testenv.Check(t, os.Truncate(dir+"/sparse", 4<<20))
	for _, format := range []string{"gnu", "pax"} {
		sparse, err := exec.CommandContext(t.Context(), "tar", "-C", dir, "--format", format, "-Scf", "-", "sparse").Output()
		if err != nil {
			t.Skipf("GNU tar is needed: %v", err)
		}
		tr := newTree(t)
		tr.Budget = layer.NewBudget(image.Limits{Bytes: 6 << 20})
		testenv.Check(t, tr.Apply(t.Context(), bytes.NewReader(sparse)))
		if size := stat(t, tr.root+"/sparse").Size; size != 4<<20 {
			t.Errorf("the file has %d bytes", size)
		}
		testenv.Refused(t, tr.Apply(t.Context(), bytes.NewReader(sparse)), "more than 6.0 MiB")
	}
}

func TestAdapt(t *testing.T) {
	t.Parallel()
	m, err := confine.Probe(t.Context())
	testenv.Check(t, err)
	for name, c := range map[string]struct {
		entries []it.Entry
		want    map[string]string
	}{
		"empty": {want: map[string]string{
			"etc/passwd": "root:x:0:0:root:/root:/bin/sh\nuser:x:1000:1000:user:/home/user:/bin/sh\n",
			"etc/group":  "root:x:0:\nuser:x:1000:\n", "etc/gitconfig": image.GitConfig}},
		"accounts": {[]it.Entry{it.Symlink("bin", "usr/bin"), it.File("bin/bash", ""), it.File("etc/gitconfig", "own"),
			it.File("etc/passwd", "root:x:0:0::/:/bin/ash\nuser:x:5:5::/:\nnode:x:1000:1000::/:"), it.File("etc/group", "node:x:1000:\n")},
			map[string]string{
				"etc/passwd": "root:x:0:0::/:/bin/ash\nuser:x:1000:1000:user:/home/user:/bin/bash\nnode:x:1000:1000::/:\n",
				"etc/group":  "root:x:0:\nuser:x:1000:\nnode:x:1000:\n", "etc/gitconfig": "own"}},
		"odd": {[]it.Entry{it.File("dev/console", ""), it.File("kept/file", "kept"), it.Symlink("proc", "kept"), it.File("sys", ""),
			it.Symlink("tmp", "/"), it.Symlink("etc", "dev"), it.Symlink("run", "nowhere"), it.File("home", "")},
			map[string]string{"kept/file": "kept"}},
		"berm's names": {[]it.Entry{it.File(".berm-spec", "x"), it.File(".berm/f", "x"), it.Symlink(".berm-guest", "kept"),
			it.Symlink("etc", ".berm"), it.File("kept/.berm-spec", "kept"), it.File(".other", "kept")},
			map[string]string{".berm-spec": "", ".berm": "", ".berm-guest": "", "kept/.berm-spec": "kept", ".other": "kept"}},
		"the builder's": {entries: []it.Entry{it.File("etc/resolv.conf", "x"), it.Symlink("etc/hosts", "/proc/x"), it.Dir("etc/hostname")}},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTree(t)
			testenv.Check(t, tr.apply(append(c.entries, it.Dir("root"), it.File("usr/bin/sudo", "real").With(0o4755, 0))...))
			_, err := tr.Adapt(t.Context())
			testenv.Check(t, err)
			got := list(t, tr.root)
			want := map[string]string{"etc": "/", "run": "/", "etc/hosts": image.Hosts, "etc/hostname": "sandbox\n", "etc/resolv.conf": ""}
			maps.Copy(want, c.want)
			for name, text := range want {
				if got[name] != text {
					t.Errorf("%s is %q, want %q", name, got[name], text)
				}
			}
			for name, mode := range map[string]uint32{"dev": 0o755, "proc": 0o755, "sys": 0o755, "tmp": 0o1777, "var/tmp": 0o1777, "home/user": 0o755} {
				if below, _ := os.ReadDir(tr.root + "/" + name); len(below) > 0 || stat(t, tr.root+"/"+name).Mode != unix.S_IFDIR|mode {
					t.Errorf("%s is not an empty folder of mode %o", name, mode)
				}
			}
			if uid := stat(t, tr.root+image.Home).Uid; uid != onHost(m, idmap.User) {
				t.Errorf("the home is uid %d's", uid)
			}
			if sudo := got["usr/bin/sudo"]; m.OneUser != strings.Contains(sudo, idmap.Remedy) || !m.OneUser && sudo != "real" {
				t.Errorf("sudo is %q", sudo)
			}
		})
	}
}

func TestLayersReadAFolderOnceForAllItsWhiteouts(t *testing.T) {
	t.Parallel()
	tr := newTree(t)
	testenv.Check(t, tr.apply(it.File("d/old", "")))
	events, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	testenv.Check(t, err)
	defer unix.Close(events)
	// Closes are watched too, since the kernel merges a run of equal events.
	_, err = unix.InotifyAddWatch(events, tr.root+"/d", unix.IN_OPEN|unix.IN_CLOSE_NOWRITE)
	testenv.Check(t, err)

	entries := []it.Entry{it.Symlink("d/new", "x")}
	for range 10 {
		entries = append(entries, it.File("d/.wh..wh..opq", ""), it.File(".wh.d", ""), it.File(".wh..wh..opq", ""))
	}
	testenv.Check(t, tr.apply(entries...))
	n, err := unix.Read(events, make([]byte, 4096))
	testenv.Check(t, err)
	if reads := n / unix.SizeofInotifyEvent / 2; reads != 1 {
		t.Errorf("the folder was read %d times", reads)
	}
	if got, want := list(t, tr.root), (map[string]string{"d": "/", "d/new": "-> x"}); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLayersShareTheirProcessorTime(t *testing.T) {
	t.Parallel()
	tr := newTree(t)
	testenv.Check(t, tr.apply(it.Dir("d")))

	// The layer never ends, so the speed of the machine plays no part.
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		entries := bytes.Repeat(it.Tar(it.Dir("d"))[:512], 100)
		for err := error(nil); err == nil; {
			_, err = w.Write(entries)
		}
	}()
	tr.CPU = 200 * time.Millisecond
	testenv.Refused(t, tr.Apply(t.Context(), r), "too much processor time: more than 200ms")
	testenv.Refused(t, tr.apply(it.Dir("d")), "too much processor time")
}
