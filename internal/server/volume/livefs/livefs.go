// Package livefs serves a volume to a sandbox as a FUSE filesystem. Each write goes straight to the volume's
// folder, and is refused if it would go over the quota.
//
// It trusts the host's kernel to send well-formed requests, and trusts nothing that they ask for. Every path is
// opened below the volume's folder with no link followed, and nothing is stored with a special bit or another owner.
package livefs

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/server/volume"
)

// The sandbox is the volume's only writer, so what its kernel has cached stays true.
const cacheFor = time.Hour

// An FS implements [volume.Mount].
type FS struct {
	root *node
	// syncing is held through a Sync, so that a second one doesn't return before the first's files are on the disk.
	syncing sync.Mutex

	mu     sync.Mutex // held through each request
	device volume.Device
	lease  *volume.Lease // nil until Attach, and after Detach
	top    *os.File
	// standIns has the paths that are due one.
	standIns map[string]fs.StableAttr
	// generations tells a new file from a deleted one with the same inode number. The library would never free the old one's node.
	generations map[uint64]uint64
	made        uint64
	open        map[*node]bool
	cached      []*node // oldest first
	kept        int
	listings    map[*listing]bool
	handles     int
	writers     int
	changes     changes
}

// New returns one that has no volume yet.
func New() volume.Mount {
	f := &FS{open: map[*node]bool{}, listings: map[*listing]bool{}, generations: map[uint64]uint64{}}
	f.root = &node{fs: f}
	return f
}

// Serve implements [volume.Mount].
func (f *FS) Serve(device volume.Device) error {
	defer device.File.Close()
	fd, err := unix.FcntlInt(device.File.Fd(), unix.F_DUPFD_CLOEXEC, 0) // the library closes its own
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.device = device
	f.mu.Unlock()
	quiet := log.New(io.Discard, "", 0) // a sandbox could otherwise fill the server's log
	options := &fs.Options{EntryTimeout: new(cacheFor), AttrTimeout: new(cacheFor), NegativeTimeout: new(cacheFor),
		NullPermissions: true, RootStableAttr: &fs.StableAttr{Ino: 1}, Logger: quiet,
		MountOptions: fuse.MountOptions{
			// One request at a time keeps the library's tree of names in step with the disk, and a sandbox to one core of the server's.
			SingleThreaded: true, MaxInflightRequestBytes: 4 << 20,
			ExplicitDataCacheControl: true, DisableSplice: true, IgnoreSecurityLabels: true, Logger: quiet,
			// With this the kernel doesn't ask for a file's capabilities before each write. The mount is nosuid.
			ExtraCapabilities: fuse.CAP_HANDLE_KILLPRIV_V2, DisabledCapabilities: fuse.CAP_PASSTHROUGH,
			PanicHandler: func(any) fuse.Status { return fuse.EIO },
		}}
	server, err := fuse.NewServer(fs.NewNodeFS(f.root, options), "/dev/fd/"+strconv.Itoa(fd), &options.MountOptions)
	if err != nil {
		return err
	}
	go server.Serve()
	return nil
}

// Attach implements [volume.Mount].
func (f *FS) Attach(l *volume.Lease, held []volume.Held) error {
	top, err := l.OpenContent()
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lease, f.top = l, top
	f.standIns = f.standInsFor(held)
	return nil
}

// Detach implements [volume.Mount].
func (f *FS) Detach() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	f.mu.Lock()
	if f.lease == nil {
		f.mu.Unlock()
		return nil
	}
	for l := range f.listings {
		l.close()
	}
	for n := range f.open {
		n.closeHost()
	}
	lease, top, pending := f.lease, f.top, f.takeChanges()
	f.lease, f.top = nil, nil
	f.mu.Unlock()
	defer top.Close()
	if lease.Private {
		return nil
	}
	return pending.sync(top)
}

// Writing implements [volume.Mount].
func (f *FS) Writing() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writers > 0
}

// do runs one request, if there is a volume.
func (f *FS) do(request func() error) syscall.Errno {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lease == nil {
		return syscall.EROFS
	}
	err := request()
	if errno, ok := errors.AsType[syscall.Errno](err); ok || err == nil {
		return errno
	}
	return syscall.EIO
}

func (f *FS) attached() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lease != nil
}

// swap turns an id on the mount into the one that is stored, or back.
func (f *FS) swap(id uint32) uint32 {
	switch id {
	case f.device.User:
		return idmap.User
	case idmap.User:
		return f.device.User
	}
	return id
}

// accessFor returns that of a file that a request makes.
func (f *FS) accessFor(ctx context.Context, mode uint32) volume.Access {
	access := volume.Access{UID: idmap.User, GID: idmap.User, Mode: mode & 0o7777}
	if caller, ok := fuse.FromContext(ctx); ok && !f.device.Proxied {
		access.UID, access.GID = f.swap(caller.Uid), f.swap(caller.Gid)
	}
	return access
}

// charged makes a change that grows the volume, if the quota allows it.
func (f *FS) charged(growth volume.Usage, change func() error) error {
	if err := f.lease.Charge(growth); err != nil {
		return err
	}
	err := change()
	if err != nil {
		f.lease.Refund(growth)
	}
	return err
}

func (f *FS) overQuota() bool {
	used, err := f.lease.Usage()
	return err != nil || used.Bytes > int64(f.lease.Quota().Bytes)
}

// Statfs shows the quota as the size of the filesystem.
func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	const block = 4096
	*out = fuse.StatfsOut{Bsize: block, Frsize: block, NameLen: unix.NAME_MAX}
	if !n.fs.attached() {
		return 0
	}
	return n.fs.do(func() error {
		used, err := n.fs.lease.Usage()
		quota := n.fs.lease.Quota()
		out.Blocks, out.Bfree = uint64(quota.Bytes)/block, uint64(max(int64(quota.Bytes)-used.Bytes, 0))/block
		out.Bavail, out.Files, out.Ffree = out.Bfree, uint64(quota.Files), uint64(max(quota.Files-used.Files, 0))
		return err
	})
}
