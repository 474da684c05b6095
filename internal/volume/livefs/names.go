package livefs

import (
	"context"
	"errors"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/volume"
)

// pathOf returns that of a name in a folder. Every path must stay short enough to be opened in one call.
func (n *node) pathOf(name string) (string, error) {
	own, err := n.path()
	if full := path.Join(own, name); err != nil || len(full) < tree.MaxPath {
		return full, err
	}
	return "", unix.ENAMETOOLONG
}

// add has create make a name in the folder, if the quota allows it. A nil access leaves the file's own.
func (n *node) add(ctx context.Context, name string, access *volume.Access, out *fuse.EntryOut, create func(dir int) error) (*fs.Inode, error) {
	if _, err := n.pathOf(name); err != nil {
		return nil, err
	}
	err := n.fs.charged(volume.Usage{Files: 1}, func() error {
		return n.with(func(dir int, _ *unix.Stat_t) error { return create(dir) })
	})
	if err != nil {
		return nil, err
	}
	n.changed()
	err = n.withChild(name, func(fd int, stat *unix.Stat_t) error {
		if access != nil {
			if err := n.fs.lease.SetAccess(fd, stat, *access); err != nil {
				return err
			}
		}
		return withStat(fd, n.fs.describe(&out.Attr))
	})
	if err != nil { // the kernel would go on believing that the name is free
		return nil, errors.Join(err, n.remove(name))
	}
	return n.child(ctx, out), nil
}

func (n *node) make(ctx context.Context, name string, mode uint32, out *fuse.EntryOut, create func(dir int) error) (made *fs.Inode, errno syscall.Errno) {
	errno = n.fs.do(func() (err error) {
		if made, err = n.add(ctx, name, new(n.fs.accessFor(ctx, mode)), out, create); err == nil {
			made.Operations().(*node).changed()
		}
		return err
	})
	return made, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, mode, out, func(dir int) error { return unix.Mkdirat(dir, name, 0o700) })
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, 0o777, out, func(dir int) error { return unix.Symlinkat(target, dir, name) })
}

// Mknod makes no device.
func (n *node) Mknod(ctx context.Context, name string, mode, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	kind := mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return nil, unix.EPERM
	}
	return n.make(ctx, name, mode, out, func(dir int) error { return unix.Mknodat(dir, name, kind|0o600, 0) })
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (made *fs.Inode, errno syscall.Errno) {
	file, ok := target.(*node)
	oldName, oldParent := target.EmbeddedInode().Parent()
	if !ok || oldParent == nil {
		return nil, unix.ENOENT
	}
	errno = n.fs.do(func() error {
		return oldParent.Operations().(*node).with(func(oldDir int, _ *unix.Stat_t) (err error) {
			file.changed()
			made, err = n.add(ctx, name, nil, out, func(dir int) error { return unix.Linkat(oldDir, oldName, dir, name, 0) })
			return err
		})
	})
	return made, errno
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	return n.fs.do(func() error { return n.remove(name) })
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno { return n.Unlink(ctx, name) }

// remove removes a name of either kind. The kernel has checked that it is the kind that was asked for.
func (n *node) remove(name string) error {
	return n.with(func(dir int, _ *unix.Stat_t) error {
		return n.replacing(dir, name, func(old *unix.Stat_t) error {
			if old != nil && old.Mode&unix.S_IFMT == unix.S_IFDIR {
				return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
			}
			return unix.Unlinkat(dir, name, 0)
		})
	})
}

// replacing makes a change that takes away what has a name in the folder, if anything does, and frees its part of the quota.
func (n *node) replacing(dir int, name string, change func(old *unix.Stat_t) error) error {
	n.changed()
	var old unix.Stat_t
	if err := unix.Fstatat(dir, name, &old, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return change(nil)
	} else if err != nil {
		return err
	}
	var known *node
	if child := n.GetChild(name); child != nil {
		known, _ = child.Operations().(*node)
	}
	last := old.Mode&unix.S_IFMT == unix.S_IFDIR || old.Nlink == 1
	freed := volume.Usage{Files: -1}
	if last && old.Mode&unix.S_IFMT == unix.S_IFREG && (known == nil || known.opens == 0) {
		freed.Bytes = -old.Size
	}
	if err := n.fs.charged(freed, func() error { return change(&old) }); err != nil {
		return err
	}
	if known != nil && last {
		known.orphan = true
		delete(n.fs.changes.nodes, known)
	}
	return nil
}

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	to, ok := newParent.(*node)
	if !ok || flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 { // a whiteout is a device
		return unix.EINVAL
	}
	return n.fs.do(func() error {
		return n.with(func(fromDir int, _ *unix.Stat_t) error {
			return to.with(func(toDir int, _ *unix.Stat_t) error {
				if err := n.checkMove(fromDir, name, to, newName); err != nil {
					return err
				}
				n.changed()
				rename := func(*unix.Stat_t) error { return unix.Renameat2(fromDir, name, toDir, newName, uint(flags)) }
				if flags&unix.RENAME_EXCHANGE == 0 && !sameFile(fromDir, name, toDir, newName) {
					return to.replacing(toDir, newName, rename)
				}
				if err := to.checkMove(toDir, newName, n, name); err != nil {
					return err
				}
				to.changed()
				return rename(nil)
			})
		})
	})
}

// sameFile reports whether two names are of one file, in which case a rename removes neither.
func sameFile(dirA int, a string, dirB int, b string) bool {
	var statA, statB unix.Stat_t
	return unix.Fstatat(dirA, a, &statA, unix.AT_SYMLINK_NOFOLLOW) == nil && unix.Fstatat(dirB, b, &statB, unix.AT_SYMLINK_NOFOLLOW) == nil && statA.Ino == statB.Ino
}

// checkMove refuses a move that would make the path of anything in the tree too long.
func (n *node) checkMove(dir int, name string, to *node, newName string) error {
	before, err := n.pathOf(name)
	if err != nil {
		return err
	}
	after, err := to.pathOf(newName)
	if err != nil || len(after) <= len(before) {
		return err
	}
	return volume.Visit(dir, name, func(f *volume.Found) error {
		if len(after)+len(f.Path) >= tree.MaxPath {
			return unix.ENAMETOOLONG
		}
		return nil
	})
}
