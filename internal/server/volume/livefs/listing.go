package livefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A listing is an open folder. It has a descriptor of the host's only from its first entry to its last.
//
// It wraps the library's stream, which would also pass a sandbox's ioctls on to the host's filesystem.
type listing struct {
	*node
	stream fs.DirStream
	ended  bool
}

// A folderHandle is what the library sees of a listing.
type folderHandle struct{ l *listing }

var _ interface {
	fs.FileReaddirenter
	fs.FileSeekdirer
	fs.FileReleasedirer
} = folderHandle{}

func (n *node) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	n.fs.mu.Lock()
	defer n.fs.mu.Unlock()
	if n.fs.handles >= maxHandles {
		return nil, 0, unix.ENFILE
	}
	l := &listing{node: n}
	n.fs.listings[l] = true
	n.fs.handles++
	return folderHandle{l}, 0, 0
}

// withStream does nothing while there is no volume.
func (l *listing) withStream(use func() syscall.Errno) syscall.Errno {
	if !l.fs.attached() {
		return 0
	}
	return l.fs.do(func() error {
		if l.stream != nil {
			return use()
		} else if !l.fs.keep() {
			return unix.ENFILE
		}
		fd, err := l.reopen(".", unix.O_DIRECTORY)
		if err != nil {
			l.fs.releaseDescriptor()
			return err
		}
		l.stream, _ = fs.NewLoopbackDirStreamFd(fd) // its first read has the error
		return use()
	})
}

func (h folderHandle) Readdirent(ctx context.Context) (entry *fuse.DirEntry, errno syscall.Errno) {
	if h.l.ended {
		return nil, 0
	}
	errno = h.l.withStream(func() (errno syscall.Errno) {
		if entry, errno = h.l.stream.(fs.FileReaddirenter).Readdirent(ctx); entry == nil && errno == 0 {
			h.l.ended = true
			h.l.close()
		}
		return errno
	})
	return entry, errno
}

func (h folderHandle) Seekdir(ctx context.Context, offset uint64) syscall.Errno {
	h.l.ended = false
	return h.l.withStream(func() syscall.Errno { return h.l.stream.(fs.FileSeekdirer).Seekdir(ctx, offset) })
}

func (h folderHandle) Releasedir(context.Context, uint32) {
	f := h.l.fs
	f.mu.Lock()
	defer f.mu.Unlock()
	h.l.close()
	delete(f.listings, h.l)
	f.handles--
}

func (l *listing) close() {
	if l.stream != nil {
		l.stream.Close()
		l.stream = nil
		l.fs.releaseDescriptor()
	}
}
