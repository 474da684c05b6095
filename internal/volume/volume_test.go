package volume_test

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/berm-sandbox/berm/internal/testenv"
	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/volume"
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

// save gives each file its Target as content.
func (r *rig) save(entries ...tree.Entry) error {
	l, err := r.v.Lease("box", nil)
	testenv.Check(r.T, err)
	defer l.Release()
	return l.Save(func(sink tree.Sink) error {
		for _, e := range append([]tree.Entry{{Path: ".", Kind: tree.Dir}}, entries...) {
			if err := sink(e, strings.NewReader(e.Target)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *rig) isTidy() {
	r.Helper()
	if names, _ := filepath.Glob(r.home + "/volumes/" + r.v.ID + "/*"); len(names) != 2 {
		r.Errorf("the volume's folder has %q", names)
	}
}

func TestQuotas(t *testing.T) {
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

func TestABadSaveLosesNothing(t *testing.T) {
	r := start(t)
	testenv.Check(t, r.save(tree.Entry{Path: "kept", Target: "saved"}))
	var deep, many []tree.Entry
	for i := range 201 {
		deep = append(deep, tree.Entry{Path: strings.Repeat("d/", i) + "d", Kind: tree.Dir})
		many = append(many, tree.Entry{Path: strings.Repeat("f", i+1)})
	}
	for want, entries := range map[string][]tree.Entry{
		"quota of 100":       {{Path: "sized as empty", Target: strings.Repeat("x", 101)}},
		"quota of 200 files": many,
		"folders deep":       deep,
		`"../out" is not`:    {{Path: "../out"}},
		`"link/f" is not`:    {{Path: "link", Kind: tree.Symlink, Target: "."}, {Path: "link/f"}},
	} {
		testenv.Refused(t, r.save(append([]tree.Entry{{Path: "kept", Target: "lost"}}, entries...)...), want)
		r.holds("kept", "saved")
		r.isTidy()
	}
}

func TestHostileContentIsTamed(t *testing.T) {
	r := start(t)
	testenv.Write(t, r.home+"/private", "the host's")
	testenv.Check(t, r.save(
		tree.Entry{Path: "kept", Kind: tree.Skipped, Target: "it can't be read"},
		tree.Entry{Path: "setuid\xff", Mode: fs.ModeSetuid | 0o777},
		tree.Entry{Path: "shut", Kind: tree.Dir},
		tree.Entry{Path: "shut/up", Kind: tree.Symlink, Target: "../kept"},
		tree.Entry{Path: "here", Kind: tree.Symlink, Target: "."},
		tree.Entry{Path: "out", Kind: tree.Symlink, Target: "../../../private"}))
	r.holds("shut/up", "old")
	r.holds("/../kept", "old")
	for _, name := range []string{"out", "../../../private", "../volume.json"} {
		if _, err := r.v.Open(name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("opening %s gave %v", name, err)
		}
	}
	for name, want := range map[string]fs.FileMode{"setuid\xff": 0o755, "shut": fs.ModeDir | 0o700} {
		if e, err := r.v.Stat(name); err != nil || e.Mode() != want {
			t.Errorf("%q is %+v, %v", name, e.FileInfo, err)
		}
	}
	testenv.Refused(t, r.write("here/new", ""), "a link")
	testenv.Check(t, r.write("shut/up", "not through it"))
	r.holds("kept", "old")
	if list, err := r.v.List("/", 99); err != nil || len(list) != 5 {
		t.Errorf("it lists %v, %v", list, err)
	}
}

func TestOpeningAfterACrash(t *testing.T) {
	r := start(t)
	token, dir := r.store.Token("key", r.v.ID), r.home+"/volumes/"+r.v.ID
	for _, left := range []string{"9", "10", "tmp-11"} {
		testenv.Check(t, os.Mkdir(dir+"/"+left, 0o700))
		testenv.Write(t, dir+"/"+left+"/kept", left)
	}
	r.open()
	r.holds("kept", "10")
	r.isTidy()
	if id, ok := r.store.Bearer(token, r.v.ID); id != "key" || !ok {
		t.Error("the token is no longer good")
	}

	testenv.Write(t, dir+"/volume.json", `{"format": 2, "tenant": "a", "name": "work"}`)
	testenv.Write(t, dir+"/tmp-theirs", "theirs")
	r.open()
	testenv.Refused(t, r.write("kept", ""), "has format 2")
	testenv.Read(t, dir+"/tmp-theirs")
}
