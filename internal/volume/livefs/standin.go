package livefs

import (
	"context"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/volume"
)

// A standIn takes the place of a file or a folder that a sandbox had open, and that was removed from the volume while
// it was paused. gVisor opens it as it restores the sandbox. A read or a write then fails with ESTALE, as on NFS.
type standIn struct {
	fs.Inode
	fs   *FS
	path string
}

var _ interface {
	fs.NodeLookuper
	fs.NodeGetattrer
	fs.NodeOpener
	fs.NodeReader
	fs.NodeWriter
	fs.NodeAccesser
} = (*standIn)(nil)

func standInsFor(held []volume.Held) map[string]bool {
	paths := map[string]bool{}
	for _, h := range held {
		paths[string(h.Path)] = h.Dir
		for dir := path.Dir(string(h.Path)); dir != "." && dir != "/"; dir = path.Dir(dir) {
			paths[dir] = true
		}
	}
	return paths
}

// Restored implements [volume.Mount].
func (f *FS) Restored() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.standIns = nil
}

// standIn returns one for a name, if it is due one. out describes what is there, unless the lookup failed.
func (n *node) standIn(ctx context.Context, name string, failure error, out *fuse.EntryOut) *fs.Inode {
	if len(n.fs.standIns) == 0 {
		return nil
	}
	full, _ := n.pathOf(name) // with no path it gets none
	if failure == nil && out.Mode&unix.S_IFMT == standInKind(n.fs.standIns[full]) {
		return nil
	}
	return n.fs.newStandIn(ctx, full, out)
}

func standInKind(dir bool) uint32 {
	if dir {
		return unix.S_IFDIR
	}
	return unix.S_IFREG
}

func (f *FS) newStandIn(ctx context.Context, full string, out *fuse.EntryOut) *fs.Inode {
	dir, due := f.standIns[full]
	if !due {
		return nil
	}
	out.Attr = fuse.Attr{Mode: 0o777}
	out.SetEntryTimeout(1) // so that the name leads to what is really there, once the sandbox goes on
	return f.root.NewInode(ctx, &standIn{fs: f, path: full}, fs.StableAttr{Mode: standInKind(dir)})
}

func (s *standIn) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	if found := s.fs.newStandIn(ctx, path.Join(s.path, name), out); found != nil {
		return found, 0
	}
	return nil, unix.ENOENT
}

func (s *standIn) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode = 0o777
	return 0
}

func (s *standIn) Access(context.Context, uint32) syscall.Errno { return 0 }

func (s *standIn) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (s *standIn) Read(context.Context, fs.FileHandle, []byte, int64) (fuse.ReadResult, syscall.Errno) {
	return nil, unix.ESTALE
}

func (s *standIn) Write(context.Context, fs.FileHandle, []byte, int64) (uint32, syscall.Errno) {
	return 0, unix.ESTALE
}
