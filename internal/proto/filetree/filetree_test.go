package filetree

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// Whatever entries arrive, and in whatever order, nothing is made outside the
// destination, and no link that StaysInside passes resolves outside it.
func TestRandomEntriesStayInside(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	name := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = []string{"a", "a", "a", "b", "b", "b", "..", ".", "", "canary"}[random.IntN(10)]
		}
		return strings.Join(parts, "/")
	}
	var made, links int
	for range 300 {
		outer := t.TempDir()
		dest := outer + "/dest"
		testenv.Write(t, outer+"/canary", "canary")
		x := NewExtractor(func(Entry) (*os.Root, string, error) {
			root, err := os.OpenRoot(outer)
			return root, "dest", err
		})
		testenv.Check(t, x.Add(Entry{Path: ".", Kind: Dir}, nil))
		var dirs []string
		for range 40 {
			e := Entry{Path: name(), Kind: Kind(random.IntN(3)), Mode: fs.ModeSetuid | 0o777, Target: name()}
			if len(dirs) > 0 && random.IntN(4) > 0 {
				e.Path = dirs[len(dirs)-1] + "/" + path.Base(e.Path)
			}
			if e.Kind == Symlink && !StaysInside(e) {
				continue
			}
			if err := x.Add(e, strings.NewReader("x")); err == nil && e.Kind == Dir {
				dirs = append(dirs, e.Path)
			} else if err != nil && strings.Contains(err.Error(), "not inside") {
				// A refusal ends a real copy. Start another into the same folder.
				x.Close()
				x, dirs = NewExtractor(x.locate), nil
				testenv.Check(t, x.Add(Entry{Path: ".", Kind: Dir}, nil))
			}
		}
		x.Close()

		if top, _ := os.ReadDir(outer); len(top) != 2 || testenv.Read(t, outer+"/canary") != "canary" {
			t.Fatalf("beside the destination: %v", top)
		}
		testenv.Check(t, filepath.Walk(dest, func(name string, info fs.FileInfo, err error) error {
			made++
			if info.Mode()&fs.ModeSymlink == 0 && info.Mode()&(fs.ModeSetuid|0o022) != 0 {
				t.Errorf("%s has the mode %v", name, info.Mode())
			}
			if target, err := filepath.EvalSymlinks(name); err == nil && target != name {
				if links++; !strings.HasPrefix(target+"/", dest+"/") {
					t.Errorf("%s leads to %s", name, target)
				}
			}
			return err
		}))
	}
	if made < 1000 || links < 50 {
		t.Errorf("only %d entries and %d working links were made, which shows little", made, links)
	}
}
