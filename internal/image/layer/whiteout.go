package layer

import (
	"errors"
	"os"
	"path"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaque         = ".wh..wh..opq"
)

// whiteout hides what lower layers have put in dir: one name, or all of it.
func (t *Tree) whiteout(dir, base string) error {
	hidden := strings.TrimPrefix(base, whiteoutPrefix)
	if hidden == "" || hidden == "." || hidden == ".." {
		return errors.New("it is a whiteout that names nothing")
	}
	// As under an overlay, a whiteout doesn't reach through a link. The layer may
	// be about to put a folder in that link's place.
	if found, _ := resolve(dir, nil); found != dir {
		return nil
	}
	if base == opaque {
		return t.hideBelow(dir)
	}
	return t.hide(path.Join(dir, hidden))
}

// hide removes all at and below name that the present layer didn't make, so that it
// makes no difference where in the layer a whiteout comes.
func (t *Tree) hide(name string) error {
	if !t.own.has(name) {
		return t.change(path.Dir(name), func() error { return t.remove(name) })
	}
	if !isDir(name) {
		return nil
	}
	return t.hideBelow(name)
}

// hideBelow reads a folder at most once in a layer, however many whiteouts cover it:
// whatever is put there afterwards is the layer's own.
func (t *Tree) hideBelow(dir string) error {
	if t.cleared.has(dir) {
		return nil
	}
	t.cleared.add(dir)
	children, err := os.ReadDir(dir)
	for _, child := range children {
		if err := t.hide(path.Join(dir, child.Name())); err != nil {
			return err
		}
	}
	return err
}
