package volume

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// maxListing bounds one, in bytes, roughly.
const maxListing = 32 << 20

// An Entry describes a file, a folder or a link.
type Entry struct {
	fs.FileInfo
	// Path starts with a slash, which is the top of the volume.
	Path, Target string
}

func describe(root *os.Root, name string, info fs.FileInfo) Entry {
	e := Entry{FileInfo: info, Path: path.Join("/", name)}
	if info.Mode().Type() == fs.ModeSymlink {
		e.Target, _ = root.Readlink(name) // a sandbox may just have removed it
	}
	return e
}

func stat(root *os.Root, name string) (Entry, error) {
	info, err := root.Lstat(name)
	if err != nil {
		return Entry{}, err
	}
	return describe(root, name, info), nil
}

// at runs use on a client's path, under [Volume.with] or [Volume.change], and words its error for that client.
func at(given string, lock func(func(*os.Root) error) error, use func(root *os.Root, name string) error) error {
	name := local(given)
	if err := checkPath(name); err != nil {
		return err
	}
	return explain(name, lock(func(root *os.Root) error { return use(root, name) }))
}

// local makes a path relative to the top. As at any root, ".." leads no higher.
func local(given string) string { return cmp.Or(path.Clean("/" + given)[1:], ".") }

func explain(name string, err error) error {
	// That a link leads out of the root is the only failure of an os.Root that is no error of the system's.
	if failure, ok := errors.AsType[*fs.PathError](err); ok && !errors.As(failure, new(syscall.Errno)) {
		return refuse(guestwire.NotFound, "%.500q goes through a link that leads out of the volume", path.Join("/", name))
	}
	for meaning, code := range map[syscall.Errno]guestwire.Code{syscall.ENOENT: guestwire.NotFound, syscall.EEXIST: guestwire.Exists, syscall.ENOSPC: guestwire.NoSpace,
		syscall.ENOTDIR: guestwire.NotFound, syscall.EISDIR: guestwire.Invalid, syscall.ELOOP: guestwire.Invalid, syscall.ENXIO: guestwire.Invalid, syscall.ENAMETOOLONG: guestwire.Invalid} {
		if errors.Is(err, meaning) && !errors.As(err, new(*guestwire.Status)) {
			return refuse(code, "%.500q: %v", path.Join("/", name), filetree.Cause(err))
		}
	}
	return err
}

// Stat describes what is at a path.
func (v *Volume) Stat(name string) (e Entry, err error) {
	err = at(name, v.with, func(root *os.Root, name string) error {
		e, err = stat(root, name)
		return err
	})
	return e, err
}

// List describes what is in a folder, down to some depth.
func (v *Volume) List(name string, depth int) (list []Entry, err error) {
	err = at(name, v.with, func(root *os.Root, top string) error {
		size := 0
		return walk(root, top, min(depth, maxDepth), func(name string, info fs.FileInfo) error {
			if name == top && !info.IsDir() {
				return refuse(guestwire.Invalid, "%.500q is not a folder", "/"+name)
			} else if name == top {
				return nil
			}
			e := describe(root, name, info)
			if size += 256 + len(e.Path) + len(e.Target); size > maxListing {
				return refuse(guestwire.Invalid, "it has too many entries; list a part of it, or less deeply")
			}
			list = append(list, e)
			return nil
		})
	})
	return list, err
}

// Open opens a file, through relative links that stay in the volume. No write through the API changes what it reads.
func (v *Volume) Open(name string) (f *os.File, err error) {
	err = at(name, v.with, func(root *os.Root, name string) error {
		if f, err = root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0); err != nil { // it may be a FIFO
			return err
		}
		if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
			f.Close()
			return cmp.Or(err, refuse(guestwire.Invalid, "%.500q is a directory, or else not a regular file", "/"+name))
		}
		return nil
	})
	return f, err
}
