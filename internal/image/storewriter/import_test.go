package storewriter_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/image"
	it "github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestImportKinds(t *testing.T) {
	t.Parallel()
	s, other := newSample("one"), newSample("other")
	rootfs := it.Tar(it.File("which", "one"), it.File("manifest.json", "{}"), it.File("etc/environment", "# no=no\nPATH=\"/bin\"\nA=b\n"))
	config := digestOf(s.config)[7:] + ".json"
	oldSave := files{config: s.config, "0/layer.tar": s.layers[0], "1/layer.tar": s.layers[1], "first/layer.tar": s.layers[2],
		"manifest.json": toJSON([]object{{"Config": "other.json", "RepoTags": []string{"other:1"}},
			{"Config": config, "RepoTags": []string{"mine:latest"}, "Layers": []string{"0/layer.tar", "1/layer.tar", "2/layer.tar"}}})}
	platforms := index(other.on("s390x"), s.on(runtime.GOARCH))
	newSave := layout(index(describe(indexType, platforms)), s)
	newSave[blobPath(platforms)], newSave["manifest.json"] = platforms, []byte(`[{"Config":"unused"}]`)
	named := func(s sample, name string) object {
		return s.entry("annotations", object{"io.containerd.image.name": name})
	}

	for kind, c := range map[string]struct{ path, digest string }{
		"layout":         {s.layout().folder(t), digestOf(s.manifest)},
		"layout of two":  {saved(t, layout(index(named(other, "other:1"), named(s, "docker.io/library/mine:latest")), s, other).tar()), digestOf(s.manifest)},
		"new save, gzip": {saved(t, gzipped(newSave.tar())), digestOf(s.manifest)},
		"old save":       {saved(t, oldSave.tar(it.Symlink("2/layer.tar", "../first/layer.tar"))), digestOf(s.config)},
		"rootfs":         {saved(t, rootfs), digestOf(rootfs)},
		"rootfs, zstd":   {saved(t, zstded(rootfs)), digestOf(rootfs)},
		"stdin":          {"-", digestOf(s.manifest)},
	} {
		t.Run(kind, func(t *testing.T) {
			h := newHome(t)
			_, err := h.try(image.Request{Verb: image.Import, Path: c.path, Name: "mine"}, bytes.NewReader(s.layout().tar()))
			testenv.Check(t, err)
			im := h.has("mine:latest", "one")
			if im.Name != "mine" || im.Digest != c.digest || !im.Whole || !slices.Equal(im.Env, []string{"PATH=/home/user/.local/bin:/bin", "LANG=C.UTF-8", "A=b"}) {
				t.Errorf("got %+v, want the digest %s", im, c.digest)
			}
			h.holds(1, 1)
		})
	}
}

func TestImportOfAFolderLeavesOutTheState(t *testing.T) {
	t.Parallel()
	h := newHome(t)
	root := files{"which": []byte("one"), "var/other/kept": nil, "var/berm/audit.key": []byte("key")}.folder(t)
	testenv.Check(t, errors.Join(os.Link(root+"/which", root+"/again"), os.Symlink("/var/berm/audit.key", root+"/link")))
	h.dir = root + "/var/berm"
	it.Import(t, h.dir, root, "mine")
	im := h.has("mine", "one")
	first, _ := os.Stat(im.Layer + "/which")
	second, _ := os.Stat(im.Layer + "/again")
	if target, _ := os.Readlink(im.Layer + "/link"); !os.SameFile(first, second) || target != "/var/berm/audit.key" {
		t.Error("a link was not kept")
	}
	testenv.Read(t, im.Layer+"/var/other/kept")
	if _, err := os.Lstat(im.Layer + "/var/berm"); err == nil {
		t.Error("the state folder is in the image")
	}
	testenv.Refused(t, h.importing(h.dir+"/images", "state"), "berm's state folder")
}

func TestImportRefusals(t *testing.T) {
	t.Parallel()
	h, s := newHome(t), newSample("one")
	tampered := func(blob []byte) []byte {
		f := s.layout()
		f[blobPath(blob)] = bytes.Replace(blob, blob[20:21], []byte{blob[20] ^ 1}, 1)
		return f.tar()
	}
	tagged := func(s sample, tag string) object {
		return s.entry("annotations", object{"org.opencontainers.image.ref.name": tag})
	}
	wrongDiffID := func(c object) { c["rootfs"].(object)["diff_ids"].([]string)[1] = digestOf(nil) }
	for _, c := range []struct {
		want string
		data []byte
	}{
		{"manifest: it is damaged", tampered(s.manifest)},
		{"configuration: it is damaged", tampered(s.config)},
		{"layer 1 of 3: it is damaged", tampered(s.layers[0])},
		{"layer 3 of 3: it is damaged", tampered(s.layers[2])},
		{"layer 2 of 3: it is damaged", newSample("one", wrongDiffID).layout().tar()},
		{`it is for "linux/s390x"`, newSample("one", func(c object) { c["architecture"] = "s390x" }).layout().tar()},
		{`it is for "linux/s390x"`, layout(index(s.on("s390x")), s).tar()},
		{"several images", layout(index(tagged(s, "1"), tagged(newSample("two"), "2")), s).tar()},
		{"not a SHA-256 digest", layout(index(object{"digest": "sha256:../../index.json"})).tar()},
		{"not a tarball", []byte("hello")},
		{"not a tarball", nil},
		{"unexpected EOF", it.Tar(it.File("cut", strings.Repeat("x", 2000)))[:1000]},
		{"xz -dc", []byte("\xfd7zXZ\x00 and so on")},
	} {
		testenv.Refused(t, h.importing(saved(t, c.data), "mine"), c.want)
	}
	h.holds(0, 0)
}

func TestImportLimits(t *testing.T) {
	t.Parallel()
	h := newHome(t)
	for name, data := range map[string][]byte{
		"file":    gzipped(it.Tar(it.File("zeros", string(make([]byte, 8<<20))))),
		"padding": zstded(append(it.Tar(it.File("small", "")), make([]byte, 8<<20)...)),
	} {
		r := image.Request{Verb: image.Import, Path: saved(t, data), Name: name, Limits: image.Limits{Bytes: 1 << 20, Entries: 10}}
		_, err := h.try(r, nil)
		testenv.Refused(t, err, "more than 1.0 MiB")
		testenv.Check(t, h.importing(r.Path, name))
	}
	h.holds(2, 2)
}

func TestImportStopsBeforeTheDiskIsFull(t *testing.T) {
	dir := files{"small": it.Tar(it.File("f", "x")), "large": it.Tar(it.File("f", string(make([]byte, 16<<20))))}.folder(t)
	args := []string{"--mount", "sh", "-ec", `mount -t tmpfs -o size=16m,nr_inodes=9999 state "$BERM_HOME"
		berm image import small small; berm image import large large || berm image prune`}
	if os.Geteuid() != 0 {
		args = append([]string{"--map-root-user"}, args...)
	}
	cmd := exec.CommandContext(t.Context(), "unshare", args...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + testenv.Bin() + ":/usr/bin:/bin", "BERM_HOME=" + t.TempDir()}
	out, _ := cmd.CombinedOutput()
	for _, want := range []string{"small is sha256:", "would fill the disk", "0 unfinished"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("got %q, want %q in it", out, want)
		}
	}
}

func TestImportPicksByNameThenByTag(t *testing.T) {
	t.Parallel()
	a, b := newSample("a"), newSample("b")
	entry := func(s sample, name, tag string) object {
		return s.entry("annotations", object{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag})
	}
	h := newHome(t)
	oneTag := layout(index(entry(a, "aaa:1", "1"), entry(b, "bbb:1", "1")), a, b).folder(t)
	onlyTags := layout(index(entry(a, "", "v1"), entry(b, "", "latest")), a, b).folder(t)
	for _, c := range []struct{ path, name, which string }{
		{oneTag, "aaa:1", "a"}, {oneTag, "bbb:1", "b"}, {onlyTags, "tool:v1", "a"}, {onlyTags, "tool:latest", "b"},
	} {
		testenv.Check(t, h.importing(c.path, c.name))
		h.has(c.name, c.which)
	}
	testenv.Refused(t, h.importing(oneTag, "ccc:1"), "several images")
}

func TestImportTakesNoDamagedArchiveForARootFilesystem(t *testing.T) {
	t.Parallel()
	h := newHome(t)
	for _, layer := range []string{"0/layer.tar", "blobs/sha256/0"} {
		f := files{layer: it.Tar(it.File("f", ""))}
		testenv.Check(t, h.importing(saved(t, f.tar()), "whole"))
		f["manifest.json"] = []byte(`[{"Conf`)
		testenv.Refused(t, h.importing(saved(t, f.tar()), "damaged"), "manifest.json lists no image")
		testenv.Refused(t, h.importing(f.folder(t), "damaged"), "manifest.json lists no image")
	}

	rootfs := it.Tar(it.File("a", "x"), it.File("zeros", string(make([]byte, 1024))))
	testenv.Check(t, h.importing(saved(t, rootfs), "whole"))
	for _, size := range []int{600, 1024, len(rootfs) - 1024, len(rootfs) - 512} {
		testenv.Refused(t, h.importing(saved(t, rootfs[:size]), "damaged"), "cut short")
	}
	testenv.Refused(t, h.importing(saved(t, gzipped(rootfs[:1024])), "damaged"), "cut short")

	vouched := newSample("one").layout().tar()
	testenv.Check(t, h.importing(saved(t, vouched[:len(vouched)-1024]), "whole"))
	h.holds(1, 1)
}
