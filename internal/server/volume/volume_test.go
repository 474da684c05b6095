package volume_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/server/volume"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

type rig struct {
	*testing.T
	home  string
	store *volume.Store
	v     *volume.Volume
}

func start(t *testing.T) *rig {
	r := &rig{T: t, home: t.TempDir()}
	r.open()
	var err error
	r.v, err = r.store.Create("a", "work")
	testenv.Check(t, err)
	testenv.Check(t, r.write("kept", "old"))
	return r
}

func (r *rig) open() {
	var err error
	r.store, err = volume.Open(r.home, volume.Quota{Bytes: 100, Files: 200, Volumes: 2}, slog.New(slog.DiscardHandler))
	testenv.Check(r.T, err)
	r.v, _ = r.store.Named("a", "work")
}

func (r *rig) write(name, text string) error {
	_, err := r.v.Write(name, strings.NewReader(text), nil, true)
	return err
}

func (r *rig) holds(name, want string) {
	r.Helper()
	f, err := r.v.Open(name)
	testenv.Check(r.T, err)
	defer f.Close()
	if got, _ := io.ReadAll(f); string(got) != want {
		r.Errorf("%s holds %q, want %q", name, got, want)
	}
}

// save gives the items to a lease that can hold 1,000 bytes in 300 files, by way of their checked form.
func (r *rig) save(items ...guestwire.Item) error {
	l, err := r.v.Lease()
	testenv.Check(r.T, err)
	defer l.Release()
	var disk bytes.Buffer
	testenv.Check(r.T, guestwire.WriteDisk(&disk, func(put func(*guestwire.Item) error) (err error) {
		for _, item := range append([]guestwire.Item{{Kind: guestwire.ItemFolder}}, items...) {
			err = errors.Join(err, put(&item))
		}
		return err
	}))
	return l.Save(volumemount.Usage{Bytes: 1000, Files: 300}, func(put func(*guestwire.Item) error) error { return guestwire.ReadDisk(&disk, put) })
}

// file returns the items of one at the top.
func file(name, text string) []guestwire.Item {
	return []guestwire.Item{{Kind: guestwire.ItemFile, Depth: 1, Name: name, Size: int64(len(text))}, {Kind: guestwire.ItemExtent, Data: text}}
}

func (r *rig) isTidy() {
	r.Helper()
	if names, _ := filepath.Glob(r.home + "/volumes/" + r.v.ID + "/*"); len(names) != 2 {
		r.Errorf("the volume's folder has %q", names)
	}
}

func TestQuotas(t *testing.T) {
	t.Parallel()
	r := start(t)
	testenv.Check(t, r.write("big", strings.Repeat("x", 97)))
	testenv.Refused(t, r.write("more", "x"), "quota of 100")
	testenv.Refused(t, r.write("kept", "four"), "quota of 100")
	r.holds("kept", "old")
	testenv.Check(t, r.write("kept", "new"))
	r.open() // it counts again
	testenv.Refused(t, r.write("more", "x"), "quota of 100")
	testenv.Check(t, r.v.Remove("big"))
	testenv.Check(t, r.write("more", strings.Repeat("x", 97)))

	testenv.Check(t, r.write(strings.Repeat("a/", 98)+"f", ""))
	testenv.Check(t, r.write(strings.Repeat("b/", 98)+"f", ""))
	testenv.Refused(t, r.write("last", ""), "quota of 200 files")
	_, err := r.v.MakeDir("last", 0o755, false)
	testenv.Refused(t, err, "quota of 200 files")
	testenv.Check(t, r.v.Remove("b"))
	testenv.Check(t, r.write("last", ""))
	r.isTidy()

	_, err = r.store.Create("a", "second")
	testenv.Check(t, err)
	_, err = r.store.Create("a", "third")
	testenv.Refused(t, err, "quota of 2 volumes")
	_, err = r.store.Create("b", "work")
	testenv.Check(t, err)
}

func TestUploadsUnderWayShareTheQuota(t *testing.T) {
	t.Parallel()
	r := start(t)
	from, to := io.Pipe()
	done := make(chan error)
	go func() { _, err := r.v.Write("kept", from, nil, true); done <- err }()
	for _, part := range []string{strings.Repeat("x", 60), "x"} { // the second shows that the first was counted
		_, err := io.WriteString(to, part)
		testenv.Check(t, err)
	}
	testenv.Refused(t, r.write("other", strings.Repeat("x", 60)), "quota")
	to.CloseWithError(iotest.ErrTimeout)
	testenv.Refused(t, <-done, "timeout")
	r.holds("kept", "old")
	testenv.Check(t, r.write("other", strings.Repeat("x", 60)))
	r.isTidy()
}

func TestASaveOverTheQuotaIsKept(t *testing.T) {
	t.Parallel()
	r := start(t)
	big := strings.Repeat("x", 500)
	if err := r.save(file("big", big)...); !errors.Is(err, volumemount.ErrOverQuota) || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	r.holds("big", big)
	testenv.Refused(t, r.write("more", "x"), "quota of 100")
	testenv.Check(t, r.save(file("big", big[1:])...)) // it has not grown
}

func TestABadSaveLosesNothing(t *testing.T) {
	t.Parallel()
	r := start(t)
	testenv.Write(t, r.home+"/private", "the host's")
	link := guestwire.Item{Kind: guestwire.ItemSymlink, Depth: 1, Name: "link", Data: r.home}
	saved := strings.Repeat("s", 100)
	testenv.Check(t, r.save(append(file("kept", saved), link)...))
	var deep, many []guestwire.Item
	for i := range 301 {
		deep = append(deep, guestwire.Item{Kind: guestwire.ItemFolder, Depth: i + 1, Name: strings.Repeat("d", 200)})
		many = append(many, guestwire.Item{Kind: guestwire.ItemFile, Depth: 1, Name: fmt.Sprint(i)})
	}
	for name, c := range map[string]struct {
		want  string
		items []guestwire.Item
	}{
		"too large":               {"holds more", file("big", strings.Repeat("x", 1001))},
		"too large with the kept": {"holds more", append(file("big", strings.Repeat("x", 901)), guestwire.Item{Kind: guestwire.ItemKept, Depth: 1, Name: "kept"})},
		"too many":                {"holds more", many},
		"too deep":                {"is over 4095 bytes", deep},
		"a name that climbs":      {"damaged", file("..", "x")},
		"a write through a link":  {"exists", append([]guestwire.Item{link}, file("link", "x")...)},
		"a hard link out":         {"cross-device", []guestwire.Item{{Kind: guestwire.ItemHardLink, Depth: 1, Name: "twin", Data: "/../../../private"}}},
		"one through a link":      {"symbolic links|not a directory", []guestwire.Item{link, {Kind: guestwire.ItemHardLink, Depth: 1, Name: "twin", Data: "/link/private"}}},
		"kept through a link":     {"symbolic links|not a directory", []guestwire.Item{{Kind: guestwire.ItemFolder, Depth: 1, Name: "link"}, {Kind: guestwire.ItemKept, Depth: 2, Name: "private"}}},
	} {
		if err := r.save(c.items...); err == nil || !regexp.MustCompile(c.want).MatchString(err.Error()) {
			t.Errorf("%s gave %v", name, err)
		}
		r.holds("kept", saved)
		r.isTidy()
	}
}

func TestHostileContentIsTamed(t *testing.T) {
	t.Parallel()
	r := start(t)
	testenv.Write(t, r.home+"/private", "the host's")
	testenv.Check(t, r.save(
		guestwire.Item{Kind: guestwire.ItemKept, Depth: 1, Name: "kept"},
		guestwire.Item{Kind: guestwire.ItemFile, Depth: 1, Name: "setuid\xff", Mode: 0o4777},
		guestwire.Item{Kind: guestwire.ItemFolder, Depth: 1, Name: "shut"},
		guestwire.Item{Kind: guestwire.ItemSymlink, Depth: 2, Name: "up", Data: "../kept"},
		guestwire.Item{Kind: guestwire.ItemSymlink, Depth: 1, Name: "here", Data: "."},
		guestwire.Item{Kind: guestwire.ItemFIFO, Depth: 1, Name: "pipe"},
		guestwire.Item{Kind: guestwire.ItemSymlink, Depth: 1, Name: "out", Data: "../../../private"}))
	r.holds("shut/up", "old")
	r.holds("/../kept", "old")
	for _, name := range []string{"out", "../../../private", "../volume.json"} {
		if _, err := r.v.Open(name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("opening %s gave %v", name, err)
		}
	}
	_, err := r.v.Open("pipe")
	testenv.Refused(t, err, "not a regular file")
	_, err = r.v.Chmod("out", 0o755)
	testenv.Refused(t, err, "out of the volume")
	for name, want := range map[string]fs.FileMode{"setuid\xff": 0o755, "shut": fs.ModeDir | 0o700} {
		if e, err := r.v.Stat(name); err != nil || e.Mode() != want {
			t.Errorf("%q is %+v, %v", name, e.FileInfo, err)
		}
	}
	testenv.Refused(t, r.write("here/new", ""), "a link")
	testenv.Check(t, r.write("shut/up", "not through it"))
	r.holds("kept", "old")
	if list, err := r.v.List("/", 99); err != nil || len(list) != 7 {
		t.Errorf("it lists %v, %v", list, err)
	}
}

func TestAHardLinkedFileCountsOnce(t *testing.T) {
	t.Parallel()
	r := start(t)
	testenv.Check(t, r.save(append(file("a", strings.Repeat("x", 90)), guestwire.Item{Kind: guestwire.ItemHardLink, Depth: 1, Name: "b", Data: "/a"})...))
	r.open() // it counts again
	testenv.Check(t, r.write("fits", "0123456789"))
	testenv.Check(t, r.v.Remove("a"))
	testenv.Refused(t, r.write("more", "x"), "quota of 100")
	testenv.Check(t, r.v.Remove("b"))
	testenv.Check(t, r.write("more", strings.Repeat("x", 90)))
}

func TestADamagedLabelIsRefusedAndLeft(t *testing.T) {
	t.Parallel()
	r := start(t)
	name := r.home + "/volumes/" + r.v.ID + "/volume.json"
	whole := testenv.Read(t, name)
	for _, damaged := range []string{whole[:len(whole)/2], "", "{}"} {
		testenv.Write(t, name, damaged)
		_, err := volume.Open(r.home, volume.Quota{}, slog.New(slog.DiscardHandler))
		if testenv.Refused(t, err, name); testenv.Read(t, name) != damaged {
			t.Error("it was changed")
		}
	}
	testenv.Write(t, name, whole)
	r.open()
	r.holds("kept", "old")
}

func TestOpeningAfterACrash(t *testing.T) {
	t.Parallel()
	r := start(t)
	token, dir := r.store.Token("key", r.v.ID), r.home+"/volumes/"+r.v.ID
	for _, left := range []string{"9", "10", "tmp-11"} {
		testenv.Check(t, os.Mkdir(dir+"/"+left, 0o700))
		testenv.Write(t, dir+"/"+left+"/kept", left)
	}
	r.open()
	r.holds("kept", "10")
	r.isTidy()
	if id, ok := r.store.TokenKeyID(token, r.v.ID); id != "key" || !ok {
		t.Error("the token is no longer good")
	}

	testenv.Write(t, dir+"/volume.json", `{"format": 2, "tenant": "a", "name": "work"}`)
	testenv.Write(t, dir+"/tmp-theirs", "theirs")
	r.open()
	testenv.Refused(t, r.write("kept", ""), "has format 2")
	testenv.Read(t, dir+"/tmp-theirs")
}
