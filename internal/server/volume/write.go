package volume

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/volumemount"
)

// absent returns the parts of a path that aren't there, outermost first. It refuses to go
// through a link, by which a tree could be made deeper than its paths say.
func absent(root *os.Root, name string) (names []string, err error) {
	at := ""
	for part := range strings.SplitSeq(name, "/") {
		if at = path.Join(at, part); len(part) > syscall.NAME_MAX {
			return nil, syscall.ENAMETOOLONG
		}
		switch info, err := root.Lstat(at); {
		case errors.Is(err, fs.ErrNotExist):
			names = append(names, at)
		case err != nil:
			return nil, err
		case !info.IsDir() && at != name:
			return nil, errcode.Invalid.Errorf("%.500q is a file or a link, and not a folder", "/"+at)
		}
	}
	return names, nil
}

// makeDirs must be called within [Volume.change].
func (v *Volume) makeDirs(root *os.Root, names []string) error {
	for _, name := range names {
		if err := root.Mkdir(name, 0o755); err != nil {
			return err
		}
		v.used.Files++
		if err := root.Chmod(name, 0o755); err != nil {
			return err
		}
		if err := flush(root, path.Dir(name)); err != nil {
			return err
		}
	}
	return nil
}

// MakeDir makes a folder. With force it makes those above it too, and takes one that is there as it is.
func (v *Volume) MakeDir(name string, mode fs.FileMode, force bool) (e Entry, err error) {
	err = at(name, v.change, func(root *os.Root, name string) error {
		names, err := absent(root, name)
		switch {
		case err != nil:
			return err
		case len(names) == 0:
			if e, err = stat(root, name); err == nil && (!force || !e.IsDir()) {
				err = syscall.EEXIST
			}
			return err
		case len(names) > 1 && !force:
			return syscall.ENOENT
		}
		if err := v.fits(volumemount.Usage{Files: v.used.Files + int64(len(names))}); err != nil {
			return err
		}
		if err := v.makeDirs(root, names); err != nil {
			return err
		}
		if err := root.Chmod(name, safeMode(mode, true)); err != nil {
			return err
		}
		e, err = stat(root, name)
		return err
	})
	return e, err
}

// Write makes a file, and the folders above it, once all of content has come. With no mode, one that is replaced keeps its own.
func (v *Volume) Write(name string, content io.Reader, mode *fs.FileMode, replace bool) (e Entry, err error) {
	var dirs []string
	var growth volumemount.Usage // but for the content
	perm := fs.FileMode(0o644)
	survey := func(root *os.Root, name string) error {
		names, err := absent(root, name)
		if dirs, growth = names[:max(len(names)-1, 0)], (volumemount.Usage{Files: int64(len(names))}); err != nil || len(names) > 0 {
			if err != nil {
				return err
			}
			return v.fits(volumemount.Usage{Files: v.used.Files + growth.Files})
		}
		switch old, err := root.Lstat(name); {
		case err != nil:
			return err
		case old.IsDir():
			return syscall.EISDIR
		case !replace:
			return syscall.EEXIST
		case old.Mode().IsRegular():
			if perm = old.Mode(); old.Sys().(*syscall.Stat_t).Nlink == 1 {
				growth.Bytes = -old.Size()
			}
		}
		return nil
	}
	if err := at(name, v.change, survey); err != nil {
		return e, err
	}
	// The volume isn't locked while a client sends, so uploads share what room is left.
	var size int64
	charge := func(n int64) error {
		v.mu.Lock()
		defer v.mu.Unlock()
		err := v.broken
		if err == nil {
			err = v.fits(volumemount.Usage{Bytes: v.used.Bytes + growth.Bytes + v.arriving + n})
		}
		if err == nil {
			size, v.arriving = size+n, v.arriving+n
		}
		return err
	}
	defer func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.arriving -= size
	}()
	err = inside(v.dir, func(top *os.Root) error {
		tmp := scratchName()
		f, err := top.OpenFile(tmp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer top.Remove(tmp) //nolint:errcheck // it has been renamed, if all went well
		defer f.Close()
		if _, err := io.Copy(f, meteredReader{content, charge}); err != nil {
			return err
		}
		if err := f.Sync(); err != nil {
			return err
		}
		return at(name, v.change, func(root *os.Root, name string) error {
			if err := survey(root, name); err != nil { // much may have changed
				return err
			}
			if err := v.fits(volumemount.Usage{Bytes: v.used.Bytes + growth.Bytes + size}); err != nil {
				return err
			}
			if err := f.Chmod(safeMode(*cmp.Or(mode, &perm), false)); err != nil {
				return err
			}
			if err := v.makeDirs(root, dirs); err != nil {
				return err
			}
			if err := top.Rename(tmp, path.Join(strconv.Itoa(v.generation), name)); err != nil {
				return err
			}
			v.used.Bytes += growth.Bytes + size
			v.used.Files += growth.Files - int64(len(dirs))
			v.arriving, size = v.arriving-size, 0
			e, err = stat(root, name)
			if err != nil {
				return err
			}
			return flush(root, path.Dir(name))
		})
	})
	return e, explain(local(name), err)
}

// Chmod sets the mode of a file or a folder.
func (v *Volume) Chmod(name string, mode fs.FileMode) (e Entry, err error) {
	err = at(name, v.change, func(root *os.Root, name string) error {
		info, err := root.Stat(name)
		if err == nil {
			err = root.Chmod(name, safeMode(mode, info.IsDir()))
		}
		if err == nil {
			err = flush(root, name)
		}
		if err == nil {
			e, err = stat(root, name)
		}
		return err
	})
	return e, err
}

// Remove removes a file, a link or a tree.
func (v *Volume) Remove(name string) error {
	return at(name, v.change, func(root *os.Root, name string) error {
		if name == "." {
			return errcode.Invalid.Errorf("the top of a volume can't be removed: delete the volume instead")
		}
		gone, inexact, err := measure(root, name)
		if err != nil {
			return err
		}
		if err = root.RemoveAll(name); err != nil || inexact { // then what was freed isn't known
			if left, err := measureAll(root); err == nil {
				*v.used = left
			}
		} else {
			v.used.Bytes, v.used.Files = v.used.Bytes-gone.Bytes, v.used.Files-gone.Files
		}
		if err != nil {
			return err
		}
		return flush(root, path.Dir(name))
	})
}

// meteredReader counts what really comes, as a declared size may be a lie.
type meteredReader struct {
	r      io.Reader
	charge func(int64) error
}

func (m meteredReader) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if over := m.charge(int64(n)); over != nil {
		return 0, over
	}
	return n, err
}
