package livefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/server/volume"
)

// maxHandles bounds the files and folders that one mount has open. gVisor keeps up to 3,000 open as a cache.
const maxHandles = 16384

// A handle is one open of a file.
type handle struct{ writes bool }

// newHandle counts one.
func (n *node) newHandle(flags uint32) *handle {
	h := &handle{writes: flags&unix.O_ACCMODE != unix.O_RDONLY}
	n.fs.open[n] = true
	n.opens++
	if n.fs.handles++; h.writes {
		n.fs.writers++
	}
	return h
}

func (n *node) Open(_ context.Context, flags uint32) (h fs.FileHandle, _ uint32, errno syscall.Errno) {
	errno = n.fs.do(func() error {
		if n.fs.handles >= maxHandles {
			return unix.ENFILE
		}
		h = n.newHandle(flags)
		return nil
	})
	return h, fuse.FOPEN_KEEP_CACHE, errno
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (made *fs.Inode, h fs.FileHandle, _ uint32, errno syscall.Errno) {
	errno = n.fs.do(func() (err error) {
		if n.fs.handles >= maxHandles {
			return unix.ENFILE
		}
		fd := -1
		made, err = n.add(ctx, name, new(n.fs.accessFor(ctx, mode)), out, func(dir int) (err error) {
			fd, err = unix.Openat(dir, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
			return err
		})
		if err != nil {
			unix.Close(fd)
			return err
		}
		file := made.Operations().(*node)
		file.cache(fd)
		h = file.newHandle(flags)
		file.changed()
		return nil
	})
	return made, h, fuse.FOPEN_KEEP_CACHE, errno
}

func (n *node) Release(_ context.Context, h fs.FileHandle) syscall.Errno {
	return n.fs.do(func() error {
		if n.fs.handles--; h.(*handle).writes {
			n.fs.writers--
		}
		if n.opens--; n.opens == 0 {
			n.closeHost()
			delete(n.fs.open, n)
		}
		return nil
	})
}

// onFile runs a request that has a handle.
func (n *node) onFile(request func() error) syscall.Errno {
	return n.fs.do(func() error {
		if n.opens == 0 {
			return unix.EBADF
		} else if err := n.ensureOpen(); err != nil {
			return err
		}
		return request()
	})
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	var size int
	errno := n.onFile(func() (err error) {
		size, err = unix.Pread(n.host.fd, dest, offset)
		return err
	})
	return fuse.ReadResultData(dest[:max(size, 0)]), errno
}

// growing makes a change that may take the file to a size, if the quota allows that. It charges what the file really grew by.
func (n *node) growing(size int64, change func() error) error {
	return withStat(n.host.fd, func(_ int, before *unix.Stat_t) error {
		if size < 0 {
			return unix.EFBIG
		}
		n.changed()
		if size <= before.Size {
			// Over the quota, a write may be filling a hole that was never paid for.
			if size > 0 && n.fs.overQuota() {
				return unix.ENOSPC
			}
			return change()
		}
		if err := n.fs.lease.Charge(volume.Usage{Bytes: size - before.Size}); err != nil {
			return err
		}
		err := change()
		var after unix.Stat_t
		if unix.Fstat(n.host.fd, &after) == nil && after.Size != size {
			n.fs.lease.Refund(volume.Usage{Bytes: size - after.Size})
		}
		return err
	})
}

func (n *node) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	var written int
	errno := n.onFile(func() error {
		return n.growing(offset+int64(len(data)), func() (err error) {
			written, err = unix.Pwrite(n.host.fd, data, offset)
			return err
		})
	})
	return uint32(max(written, 0)), errno
}

// Allocate takes no mode that reserves blocks beyond the file's size, which the quota would not see.
func (n *node) Allocate(_ context.Context, _ fs.FileHandle, offset, size uint64, mode uint32) syscall.Errno {
	end := int64(offset + size)
	if mode == unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE {
		end = 0
	} else if mode != 0 {
		return unix.EINVAL // with EOPNOTSUPP, the kernel would never ask again
	}
	return n.onFile(func() error {
		return n.growing(end, func() error { return unix.Fallocate(n.host.fd, mode, int64(offset), int64(size)) })
	})
}

func (n *node) Lseek(_ context.Context, _ fs.FileHandle, offset uint64, whence uint32) (uint64, syscall.Errno) {
	var found int64
	errno := n.onFile(func() (err error) {
		found, err = unix.Seek(n.host.fd, int64(offset), int(whence))
		return err
	})
	return uint64(found), errno
}

// Flush tells the kernel not to ask again, as a write has nothing left to report at the close.
func (n *node) Flush(context.Context, fs.FileHandle) syscall.Errno { return unix.ENOSYS }

// Fsync serves folders too.
func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	if !n.fs.attached() {
		return 0
	}
	return n.fs.do(func() error {
		if n.host != nil {
			return unix.Fsync(n.host.fd)
		}
		fd, err := n.reopen(".", unix.O_RDONLY|unix.O_NONBLOCK)
		if errors.Is(err, unix.ENOENT) { // a folder that has been removed has nothing to sync
			return nil
		} else if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Fsync(fd)
	})
}
