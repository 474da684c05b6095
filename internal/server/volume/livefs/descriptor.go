package livefs

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/host/volumemount"
)

// The server's descriptors are shared by all sandboxes, so an open file doesn't keep one: it is opened again by its
// name when it is used. Only a file that has lost its name, and a folder that is half listed, must keep theirs.
const (
	// maxCached is how many of the last used files a mount keeps open.
	maxCached = 32
	// A mount may always keep ownKept descriptors, and up to maxKept while all mounts together have under half of the server's.
	ownKept, maxKept = 32, 2048
)

var (
	sharedKept    atomic.Int64
	maxSharedKept = sync.OnceValue(func() int64 {
		var limit unix.Rlimit
		_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it can't fail
		return int64(min(limit.Cur, 1<<40) / 2)
	})
)

// keep reports whether the mount may keep one more descriptor, until it calls letGo.
func (f *FS) keep() bool {
	if f.kept >= maxKept {
		return false
	}
	if f.kept >= ownKept && sharedKept.Add(1) > maxSharedKept() {
		sharedKept.Add(-1)
		return false
	}
	f.kept++
	return true
}

func (f *FS) releaseDescriptor() {
	if f.kept--; f.kept >= ownKept {
		sharedKept.Add(-1)
	}
}

// A descriptor is the host's for an open file. All of the file's handles share it.
type descriptor struct {
	fd int
	// pinned says that the file can't be opened again. orphan says that it has no name at all, so its bytes count until it is closed.
	pinned, orphan bool
}

// ensureOpen sets n.host.
func (n *node) ensureOpen() error {
	if n.host != nil {
		return nil
	}
	if _, err := n.path(); err != nil { // it lost its name when it couldn't be pinned
		return unix.ESTALE
	}
	fd, err := n.reopen(".", unix.O_RDWR|unix.O_NONBLOCK)
	if err == nil {
		n.cache(fd)
	}
	return err
}

func (n *node) cache(fd int) {
	f := n.fs
	if len(f.cached) >= maxCached {
		f.cached[0].closeHost()
	}
	n.host, f.cached = &descriptor{fd: fd}, append(f.cached, n)
}

// pin is for a file that is about to lose a name. It reports whether the file is open, and will stay usable.
func (n *node) pin() bool {
	if n.opens == 0 || n.ensureOpen() != nil {
		return false
	}
	if !n.host.pinned && !n.fs.keep() {
		n.closeHost()
		return false
	}
	n.host.pinned = true
	n.uncache()
	return true
}

func (n *node) uncache() {
	n.fs.cached = slices.DeleteFunc(n.fs.cached, func(other *node) bool { return other == n })
}

func (n *node) closeHost() {
	if n.host == nil {
		return
	}
	var stat unix.Stat_t
	if n.host.orphan && unix.Fstat(n.host.fd, &stat) == nil {
		n.fs.lease.Refund(volumemount.Usage{Bytes: stat.Size})
		delete(n.fs.changes.nodes, n)
	}
	if unix.Close(n.host.fd); n.host.pinned {
		n.fs.releaseDescriptor()
	}
	n.host = nil
	n.uncache()
}
