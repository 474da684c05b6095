package confine_test

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/image/confine"
	it "github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A model is a tree as list gives it.
type model map[string]string

func (m model) removeBelow(dir string) {
	maps.DeleteFunc(m, func(name, _ string) bool { return dir == "." || strings.HasPrefix(name, dir+"/") })
}

func (m model) put(name, what string) {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		m[dir] = "/"
	}
	if m[name] = what; what != "/" {
		m.removeBelow(name)
	}
}

var anyPath = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3), func(parts []string) string { return path.Join(parts...) })

// drawLayer applies a layer to the model, whiteouts first, and returns it with those
// anywhere among its entries.
func (m model) drawLayer(t *rapid.T, number int) (entries []it.Entry) {
	lower := maps.Clone(m)
	var whiteouts []it.Entry
	for _, name := range rapid.SliceOfN(anyPath, 0, 3).Draw(t, "whiteouts") {
		if dir := path.Dir(name); rapid.Bool().Draw(t, "opaque") {
			m.removeBelow(dir)
			whiteouts = append(whiteouts, it.File(dir+"/.wh..wh..opq", ""))
		} else {
			m.removeBelow(name)
			delete(m, name)
			whiteouts = append(whiteouts, it.File(dir+"/.wh."+path.Base(name), ""))
		}
	}
	for i, name := range rapid.SliceOfN(anyPath, 0, 12).Draw(t, "names") {
		for end, c := range name { // the model follows no links, so parents replace them
			if dir := name[:end]; c == '/' && (strings.HasPrefix(m[dir], "->") || strings.HasPrefix(lower[dir], "->")) {
				entries = append(entries, it.Dir(dir))
			}
		}
		target := anyPath.Draw(t, "target")
		switch kind := rapid.IntRange(0, 4).Draw(t, "kind"); {
		case kind == 0:
			entries = append(entries, it.Dir(name))
			m.put(name, "/")
		case kind == 1:
			entries = append(entries, it.Symlink(name, target))
			m.put(name, "-> "+target)
		case kind == 2 && strings.HasPrefix(m[target], "file") && !strings.HasPrefix(target, name) && !strings.HasPrefix(name, target):
			entries = append(entries, it.HardLink(name, target))
			m.put(name, m[target])
		default:
			m.put(name, fmt.Sprint("file ", number, i))
			entries = append(entries, it.File(name, m[name]))
		}
	}
	for _, w := range whiteouts {
		entries = slices.Insert(entries, rapid.IntRange(0, len(entries)).Draw(t, "place"), w)
	}
	return entries
}

func TestLayersFlattenAsTheModelDoes(t *testing.T) {
	t.Parallel()
	tr := newTree(t)
	tr.Dir, tr.root = ".", tr.Stage.Name()
	rapid.Check(t, func(rt *rapid.T) {
		testenv.Check(t, confine.Empty(t.Context(), tr.Stage))
		want := model{}
		for number := range 3 {
			if err := tr.apply(want.drawLayer(rt, number)...); err != nil {
				rt.Fatal(err)
			}
			if got := list(t, tr.root); !maps.Equal(got, want) {
				rt.Fatalf("after layer %d, got %q, want %q", number, got, want)
			}
		}
	})
}
