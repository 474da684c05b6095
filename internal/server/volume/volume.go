package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// maxDepth bounds the parts of a path that the API takes, and the depth of a listing.
const maxDepth = 128

// A Volume is safe for concurrent use. Its exported fields never change.
type Volume struct {
	ID, Name, Tenant string

	dir   string
	quota Quota

	counting   sync.Mutex
	mu         sync.Mutex
	broken     error // why it can't be used
	generation int
	used       *volumemount.Usage // nil until it is counted
	arriving   int64              // bytes of the uploads under way
	lease      *Lease
}

// recover finds the newest content, and removes what a crash left.
func (v *Volume) recover(root *os.Root) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	v.generation = 0
	for _, e := range entries {
		if n, err := strconv.Atoi(e.Name()); err == nil && e.IsDir() {
			v.generation = max(v.generation, n)
		}
	}
	if err != nil || v.generation == 0 {
		return cmp.Or(err, fmt.Errorf("the volume %s has lost its content: restore its folder, or delete it", v.Name))
	}
	for _, e := range entries {
		if n, notNumber := strconv.Atoi(e.Name()); notNumber == nil && n < v.generation || strings.HasPrefix(e.Name(), scratch) {
			err = errors.Join(err, root.RemoveAll(e.Name()))
		}
	}
	return err
}

// content must be called with v.mu held.
func (v *Volume) content() string { return filepath.Join(v.dir, strconv.Itoa(v.generation)) }

// with lends use the content, which only a live mount can change meanwhile.
func (v *Volume) with(use func(*os.Root) error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.broken != nil {
		return v.broken
	}
	return inside(v.content(), use)
}

// change is like with, for a volume that no sandbox has. v.used is set.
func (v *Volume) change(use func(*os.Root) error) error {
	if err := v.count(); err != nil {
		return err
	}
	return v.with(func(root *os.Root) error {
		if err := v.free(); err != nil {
			return err
		}
		return use(root)
	})
}

func (v *Volume) free() error {
	if v.lease != nil {
		return errcode.Conflict.Errorf("the volume %s is in use by the sandbox %s: work on it there, or kill that first", v.Name, v.lease.sandbox)
	}
	return nil
}

// walk is not fs.WalkDir, which follows a link at the top and refuses names that aren't UTF-8.
func walk(root *os.Root, name string, depth int, each func(string, fs.FileInfo) error) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	if err := each(name, info); err != nil || !info.IsDir() || depth == 0 {
		return err
	}
	f, err := root.OpenFile(name, syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	names, err := f.Readdirnames(-1)
	f.Close()
	slices.Sort(names)
	for i := 0; i < len(names) && err == nil; i++ {
		if err = walk(root, filepath.Join(name, names[i]), depth-1, each); errors.Is(err, fs.ErrNotExist) { // a sandbox has just removed it
			err = nil
		}
	}
	return err
}

// checkPath refuses a client's path that is too long or too deep.
func checkPath(name string) error {
	if len(name) >= filetree.MaxPath || strings.Count(name, "/") >= maxDepth || strings.ContainsRune(name, 0) {
		return errcode.Invalid.Errorf("the path %.100q is over %d bytes or %d folders deep, or holds a NUL byte", name, filetree.MaxPath-1, maxDepth)
	}
	return nil
}
