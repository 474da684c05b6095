package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// pinsDir, in a tree, has a link to each snapshot that needs the tree.
const pinsDir = "pins"

// Tree identifies an image's files. It is empty for the host's.
func (im *Image) Tree() string {
	if im.Remote {
		return im.Digest
	} else if !im.Whole {
		return ""
	}
	return filepath.Base(filepath.Dir(im.Layer))
}

// Pin keeps a stored image's files for as long as there is something at a path, whatever becomes of its name.
func (im *Image) Pin(path string) error {
	if !im.Whole {
		return nil
	}
	dir := filepath.Join(filepath.Dir(im.Layer), pinsDir)
	entries, _ := os.ReadDir(dir) // there may be none yet
	for _, e := range entries {
		// One that is being written has a longer name, for now.
		target, _ := os.Readlink(filepath.Join(dir, e.Name()))
		if like, _ := os.ReadDir(filepath.Dir(target)); !slices.ContainsFunc(like, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), filepath.Base(target)) }) {
			_ = os.Remove(filepath.Join(dir, e.Name())) // it only takes room
		}
	}
	err := errors.Join(os.MkdirAll(dir, 0o700), os.Symlink(path, filepath.Join(dir, filepath.Base(path))))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Pinned reports whether anything still needs a tree.
func (s Store) Pinned(id string) bool {
	entries, _ := os.ReadDir(s.Path(TreesDir, id, pinsDir))
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		_, err := os.Stat(s.Path(TreesDir, id, pinsDir, e.Name()))
		return err == nil
	})
}

// LookupTree returns the image that a name once stood for, if its files are still there.
func LookupTree(home, name, tree string) (*Image, error) {
	if tree == "" {
		return Host()
	}
	s, err := StoreIn(home)
	if err != nil {
		return nil, err
	}
	hold, err := s.Hold(filepath.Base(tree))
	if err != nil {
		return nil, err
	}
	im, err := s.image(Record{Name: name, Tree: tree}, hold)
	if err != nil {
		hold.Close()
	}
	return im, err
}

// Version changes when an image's programs do. For the host's, it goes by the folders in
// which a package manager replaces files.
func (im *Image) Version() string {
	if im.Whole || im.Layer == "" {
		return im.Tree()
	}
	var newest int64
	for _, dir := range []string{"bin", "lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "local/bin", "local/lib"} {
		var info unix.Stat_t
		if unix.Stat(im.Layer+"/"+dir, &info) == nil {
			newest = max(newest, info.Mtim.Nano())
		}
	}
	return fmt.Sprint(newest)
}
