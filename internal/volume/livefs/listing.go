package livefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxStreams bounds the folders that one mount is reading, as each holds a buffer. gVisor keeps up to 1,000 as a cache.
const maxStreams = 2048

// A listing is an open folder. It takes a descriptor of the host's only once it is read.
//
// It wraps the library's stream, which would also pass a sandbox's ioctls on to the host's filesystem.
type listing struct {
	*node
	stream fs.DirStream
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
		if l.stream == nil && l.fs.streams >= maxStreams {
			return unix.ENFILE
		} else if l.stream == nil {
			fd, err := l.openCounted(unix.O_DIRECTORY)
			if err != nil {
				return err
			}
			l.stream, _ = fs.NewLoopbackDirStreamFd(fd) // its first read has the error
			l.fs.streams++
		}
		return use()
	})
}

func (h folderHandle) Readdirent(ctx context.Context) (entry *fuse.DirEntry, errno syscall.Errno) {
	errno = h.l.withStream(func() (errno syscall.Errno) {
		entry, errno = h.l.stream.(fs.FileReaddirenter).Readdirent(ctx)
		return errno
	})
	return entry, errno
}

func (h folderHandle) Seekdir(ctx context.Context, offset uint64) syscall.Errno {
	return h.l.withStream(func() syscall.Errno { return h.l.stream.(fs.FileSeekdirer).Seekdir(ctx, offset) })
}

func (h folderHandle) Releasedir(context.Context, uint32) {
	f := h.l.fs
	f.mu.Lock()
	defer f.mu.Unlock()
	h.l.close()
	f.handles--
}

func (l *listing) close() {
	if l.stream != nil {
		l.stream.Close()
		l.stream = nil
		l.fs.streams--
		descriptors.Add(-1)
	}
	delete(l.fs.listings, l)
}
