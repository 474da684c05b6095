package source

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/image"
)

// folder reads a root filesystem, with the caller's own rights, and follows no link.
func (l Local) folder(root *os.Root) (*Image, error) {
	home, err := os.Stat(l.Home)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(l.Path)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, home) {
			return nil, errors.New("it is, or is in, berm's state folder")
		}
	}
	return &Image{Kind: image.OfTarball, Layers: []Layer{{open: func() (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() {
			p := &packer{out: tar.NewWriter(w), home: home, seen: map[[2]uint64]string{}}
			err := p.folder(root, "")
			if err == nil {
				err = p.out.Close()
			}
			w.CloseWithError(err)
		}()
		return r, nil
	}}}}, nil
}

// A packer writes a folder as a tar stream, the same one each time.
type packer struct {
	out  *tar.Writer
	home fs.FileInfo
	seen map[[2]uint64]string // files with several names, by device and inode
}

func (p *packer) folder(dir *os.Root, at string) error {
	f, err := dir.Open(".")
	if err != nil {
		return unreadable(at, err)
	}
	names, err := f.Readdirnames(-1)
	f.Close()
	if err != nil {
		return unreadable(at, err)
	}
	slices.Sort(names)
	for _, name := range names {
		if at == "" && (name == "dev" || name == "proc" || name == "sys") {
			continue
		}
		if err := p.entry(dir, name, path.Join(at, name)); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) entry(dir *os.Root, base, name string) error {
	info, err := dir.Lstat(base)
	if err != nil {
		return unreadable(name, err)
	}
	// The state folder holds the audit's key, and the tree that is being written.
	if os.SameFile(info, p.home) || strings.HasPrefix(base, ".wh.") {
		return nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	h := &tar.Header{Name: name, Mode: int64(stat.Mode &^ unix.S_IFMT), ModTime: info.ModTime(), Format: tar.FormatPAX,
		Uid: owner(stat.Uid, os.Geteuid()), Gid: owner(stat.Gid, os.Getegid())}
	inode := [2]uint64{stat.Dev, stat.Ino}
	switch first, linked := p.seen[inode]; {
	case linked:
		h.Typeflag, h.Linkname = tar.TypeLink, first
		return p.out.WriteHeader(h)
	case info.IsDir():
		h.Typeflag = tar.TypeDir
		below, err := dir.OpenRoot(base)
		if err != nil {
			return unreadable(name, err)
		}
		defer below.Close()
		if err := p.out.WriteHeader(h); err != nil {
			return err
		}
		return p.folder(below, name)
	case info.Mode().Type() == fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = dir.Readlink(base); err != nil {
			return unreadable(name, err)
		}
		return p.out.WriteHeader(h)
	case info.Mode().IsRegular():
		if stat.Nlink > 1 {
			p.seen[inode] = name
		}
		content, size, err := openRegular(dir, base)
		if err != nil {
			return unreadable(name, err)
		}
		defer content.Close()
		h.Typeflag, h.Size = tar.TypeReg, size
		if err := p.out.WriteHeader(h); err != nil {
			return err
		}
		if _, err := io.CopyN(p.out, content, size); err != nil {
			return unreadable(name, err)
		}
	}
	return nil
}

// owner gives the caller's files to root, since a user can't have done so.
func owner(id uint32, caller int) int {
	if int(id) == caller {
		return 0
	}
	return int(id)
}

func unreadable(name string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return fmt.Errorf("reading %q: %w", "/"+name, err)
}
