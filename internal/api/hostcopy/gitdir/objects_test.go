package gitdir

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func everything(string) bool { return true }

func noObjects(t *testing.T, hashSize int) *Objects {
	o := OpenObjects(t.Context(), t.TempDir(), hashSize)
	t.Cleanup(o.Close)
	return o
}

// addAll gives o the objects of a repository, as if they came from a sandbox.
func addAll(t *testing.T, o *Objects, dir string) {
	files, _ := filepath.Glob(dir + "/.git/objects/*/*")
	for _, file := range files {
		if stem, ok := strings.CutSuffix(file, ".idx"); ok {
			testenv.Check(t, o.AddPack(stem+".pack", file))
		} else if prefix := filepath.Base(filepath.Dir(file)); len(prefix) == 2 {
			testenv.Check(t, o.AddLoose(prefix+filepath.Base(file), file))
		}
	}
}

func TestObjectsAgreeWithGit(t *testing.T) {
	t.Parallel()
	for format, size := range map[string]int{"sha1": 20, "sha256": 32} {
		dir, random := project(t, "--object-format="+format), rand.New(rand.NewPCG(7, 8))
		text := pick(random, 1, "x") + strings.Repeat("a line of text\n", 6000)
		for range 12 {
			at := random.IntN(len(text))
			text = text[:at] + pick(random, 50, "a", "b", "\n") + text[at:]
			testenv.Write(t, filepath.Join(dir, pick(random, 2, "a/", "b/")+pick(random, 1, "x", "y z")), text)
			git(t, dir, "", "add", ".")
			git(t, dir, "", "commit", "-qm", "more")
		}
		commits := strings.Fields(git(t, dir, "", "rev-list", "HEAD"))
		for _, layout := range []string{"status", "repack -adf", "-c repack.useDeltaBaseOffset=false repack -adf"} {
			git(t, dir, "", strings.Fields(layout)...)
			incoming, host := noObjects(t, size), OpenObjects(t.Context(), dir+"/.git", size)
			t.Cleanup(host.Close)
			addAll(t, incoming, dir)
			addAll(t, host, dir)
			if got, err := incoming.NewCommits(); err != nil || !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(commits))) {
				t.Errorf("%s, after %s: the new commits are %q, %v", format, layout, got, err)
			} else if got, _ := host.NewCommits(); got != nil {
				t.Errorf("%s, after %s: the host's own commits are new", format, layout)
			}
			for i, commit := range commits {
				want := slices.Sorted(strings.Lines(git(t, dir, "", "ls-tree", "-r", commit)))
				for _, o := range []*Objects{incoming, host} {
					entries, err := o.Entries(commit, everything)
					testenv.Check(t, err)
					var got []string
					for _, e := range entries {
						got = append(got, fmt.Sprintf("%o blob %s\t%s\n", e.Mode, e.Object, e.Path))
					}
					parents, _ := o.Parents(commit)
					if slices.Sort(got); !slices.Equal(got, want) || !slices.Equal(parents, commits[i+1:min(i+2, len(commits))]) {
						t.Fatalf("%s, after %s: got %q and parents %q, but git lists %q", format, layout, got, parents, want)
					}
				}
			}
		}
	}
}

func deflate(data []byte) []byte {
	var out bytes.Buffer
	w, _ := zlib.NewWriterLevel(&out, zlib.NoCompression)
	_, _ = w.Write(data)
	w.Close()
	return out.Bytes()
}

// A sample is an entry of a pack, under the name that the .idx file is to give it.
type sample struct {
	name  string
	bytes []byte
}

func entry(kind byte, size int, base, content []byte) []byte {
	return slices.Concat(binary.AppendUvarint([]byte{0x80 | kind<<4 | byte(size&15)}, uint64(size>>4)), base, deflate(content))
}

func blobName(content string) string { return BlobName([]byte(content), 20) }

func blob(content string) sample {
	return sample{blobName(content), entry(3, len(content), nil, []byte(content))}
}

func delta(name, base string, size int, instructions string) sample {
	data := append(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(len(base))), uint64(size)), instructions...)
	baseName, _ := hex.DecodeString(blobName(base))
	return sample{name, entry(7, len(data), baseName, data)}
}

func withSum(b []byte) []byte {
	sum := sha1.Sum(b)
	return append(b, sum[:]...)
}

// writePack returns the path less its extension. edit, if not nil, changes the index before its checksum is added.
func writePack(t *testing.T, dir string, edit func(index []byte), samples ...sample) string {
	data := binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(samples)))
	offsets, sums := map[string]int{}, map[string]uint32{}
	for _, s := range samples {
		name, _ := hex.DecodeString(s.name)
		offsets[string(name)], sums[string(name)] = len(data), crc32.ChecksumIEEE(s.bytes)
		data = append(data, s.bytes...)
	}
	data = withSum(data)
	names, index := slices.Sorted(maps.Keys(offsets)), []byte(indexMagic)
	for first := range 256 {
		index = binary.BigEndian.AppendUint32(index, uint32(len(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return int(name[0]) > first }))))
	}
	index = append(index, strings.Join(names, "")...)
	for _, name := range names {
		index = binary.BigEndian.AppendUint32(index, sums[name])
	}
	for _, name := range names {
		index = binary.BigEndian.AppendUint32(index, uint32(offsets[name]))
	}
	if index = append(index, data[len(data)-20:]...); edit != nil {
		edit(index)
	}
	stem := filepath.Join(dir, "pack-sample")
	testenv.Write(t, stem+".pack", string(data))
	testenv.Write(t, stem+".idx", string(withSum(index)))
	return stem
}

func TestAForgedObjectIsRefused(t *testing.T) {
	t.Parallel()
	dir := project(t)
	name := strings.TrimSpace(git(t, dir, "real", "hash-object", "-w", "--stdin"))
	for _, samples := range [][]sample{
		{{name, blob("CANARY").bytes}},
		{{name, blob("CANARY").bytes}, delta(blobName("CAN"), "real", 3, "\x90\x03")},
		{blob("CANARY!"), delta(name, "CANARY!", 6, "\x90\x06")},
	} {
		stem := writePack(t, dir+"/.git/objects/pack", nil, samples...)
		if got := git(t, dir, "", "cat-file", "-p", name); got != "CANARY" {
			t.Errorf("git shows %q, so the forgery proves nothing", got)
		}
		testenv.Refused(t, noObjects(t, 20).AddPack(stem+".pack", stem+".idx"), "has other content")
	}
	for content, want := range map[string]string{
		string(deflate([]byte("blob 6\x00CANARY"))):          "has other content",
		string(deflate([]byte("blob 4\x00real"))) + "x":      "damaged",
		string(deflate([]byte("blob 04\x00real"))):           "damaged",
		string(deflate([]byte("blob 4\x00really"))):          "damaged",
		string(deflate([]byte("blob 999999999999\x00real"))): "more than berm will check",
	} {
		testenv.Write(t, dir+"/loose", content)
		testenv.Refused(t, noObjects(t, 20).AddLoose(name, dir+"/loose"), want)
	}
}

func TestBombsAreRefused(t *testing.T) {
	t.Parallel()
	base := strings.Repeat("x", 1<<16)
	large := []sample{blob(base)}
	for i := range 8 {
		large = append(large, delta(blobName(strings.Repeat(base, 16+i)), base, (16+i)<<16, strings.Repeat("\x80", 16+i)))
	}
	stem := writePack(t, t.TempDir(), nil, large...)
	testenv.Check(t, noObjects(t, 20).AddPack(stem+".pack", stem+".idx"))

	poor := noObjects(t, 20)
	poor.budget = -budgetPerByte << 15
	testenv.Refused(t, poor.AddPack(stem+".pack", stem+".idx"), "more than berm will check")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testenv.Refused(t, OpenObjects(ctx, t.TempDir(), 20).AddPack(stem+".pack", stem+".idx"), "stopped")

	for _, c := range []struct {
		want    string
		samples []sample
	}{
		{"MiB of memory", []sample{blob(base), delta(blobName("a"), base, 1<<30, strings.Repeat("\x80", 1<<14))}},
		{"more than berm will check", []sample{{blobName("a"), entry(3, 1<<40, nil, nil)}}},
		{"damaged", []sample{delta(blobName("a"), "b", 1, "\x01a"), delta(blobName("b"), "a", 1, "\x01b")}},
		{"damaged", []sample{delta(blobName("a"), "not in the pack", 1, "\x01a")}},
	} {
		stem := writePack(t, t.TempDir(), nil, c.samples...)
		testenv.Refused(t, noObjects(t, 20).AddPack(stem+".pack", stem+".idx"), c.want)
	}

	dir := project(t)
	line := "100644 blob " + git(t, dir, "x", "hash-object", "-w", "--stdin")
	for range 40 {
		line = "040000 tree " + git(t, dir, strings.TrimSpace(line)+"\ta\n"+strings.TrimSpace(line)+"\tb\n", "mktree")
	}
	commit := strings.TrimSpace(git(t, dir, "", "commit-tree", "-m", "wide", strings.Fields(line)[2]))
	_, err := OpenObjects(t.Context(), dir+"/.git", 20).Entries(commit, everything)
	testenv.Refused(t, err, "more files than berm will check")
}

// The checksums are made right after each change, as a forger's would be.
func TestAChangedPackPassesOnlyIfGitAgrees(t *testing.T) {
	t.Parallel()
	dir, random, passed := project(t), rand.New(rand.NewPCG(9, 10)), 0
	whole := []sample{blob("one two"), delta(blobName("two!"), "one two", 4, "\x91\x04\x03\x01!"), delta(blobName("tw"), "two!", 2, "\x90\x02"), blob("")}
	for range 600 {
		var samples []sample
		for _, s := range whole {
			samples = append(samples, sample{s.name, slices.Clone(s.bytes)})
		}
		change := func(b []byte) { b[random.IntN(len(b))] ^= 1 << random.IntN(8) }
		var edit func([]byte)
		switch random.IntN(10) {
		case 0:
			edit = change
		case 1, 2, 3:
			edit = func(index []byte) { change(index[indexNamesAt-4:]) }
		default:
			change(samples[random.IntN(len(samples))].bytes)
		}
		stem, o := writePack(t, dir+"/.git/objects/pack", edit, samples...), OpenObjects(t.Context(), dir+"/none", 20)
		if o.AddPack(stem+".pack", stem+".idx") == nil {
			passed++
			if out, err := exec.CommandContext(t.Context(), "git", "-C", dir, "verify-pack", stem+".idx").CombinedOutput(); err != nil {
				t.Fatalf("%q passed, but git says %s", samples, out)
			}
		}
		o.Close()
		testenv.Check(t, errors.Join(os.Remove(stem+".pack"), os.Remove(stem+".idx")))
	}
	if passed == 0 { // a stored block has bits that mean nothing
		t.Error("no sample passed, which shows little")
	}
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte("one two"), []byte("\x07\x04\x91\x04\x03\x01!"))
	f.Add([]byte("a"), []byte("\x01\x7f\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, base, delta []byte) {
		var allowed int64
		out, err := applyDelta(base, delta, func(size int64) error {
			if allowed = size; size > 1<<20 {
				return errTooLarge
			}
			return nil
		})
		if err == nil && int64(len(out)) != allowed {
			t.Errorf("%d bytes were allowed, and %d made", allowed, len(out))
		}
	})
}

func FuzzCommit(f *testing.F) {
	f.Add("parent "+blobName("")+"\n", "100644 a\x00"+strings.Repeat("h", 20))
	f.Add("parent x", "40000 a\x00"+strings.Repeat("h", 20)+"9 \x00")
	f.Fuzz(func(t *testing.T, rest, tree string) {
		o, dir := noObjects(t, 20), t.TempDir()
		add := func(kind, content string) string {
			object := fmt.Appendf(nil, "%s %d\x00%s", kind, len(content), content)
			name := fmt.Sprintf("%x", sha1.Sum(object))
			testenv.Check(t, os.WriteFile(filepath.Join(dir, name), deflate(object), 0o644))
			testenv.Check(t, o.AddLoose(name, filepath.Join(dir, name)))
			return name
		}
		entries, _ := o.Entries(add("commit", "tree "+add("tree", tree)+"\n"+rest), everything)
		for _, e := range entries {
			if object, _ := hex.DecodeString(e.Object); !strings.Contains(tree, " "+e.Path+"\x00"+string(object)) {
				t.Errorf("%q lists %v", tree, e)
			}
		}
	})
}
