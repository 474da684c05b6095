package fleet

import (
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/snapshot"
	"github.com/berm-sandbox/berm/internal/wire"
)

// maxSaved bounds a tenant's snapshots, and apart from those its sandboxes on the disk.
const maxSaved = 1000

func noRoom(format string, args ...any) error {
	return &wire.Status{Code: wire.NoSpace, Message: fmt.Sprintf(format, args...)}
}

// reserveRoom keeps snapshots from filling the disk, which would stop every sandbox's record. release must be called.
func (f *Fleet) reserveRoom(kind string, b *Box, memory bool) (release func(), err error) {
	need := b.Policy.Limits.Disk
	if memory {
		need += b.Policy.Limits.Memory + b.Policy.Limits.Disk
	}
	all := policy.Size(f.saving.Add(int64(need))) + 256*policy.MiB
	release = func() { f.saving.Add(-int64(need)) }
	names, err := snapshot.List(f.path(kind, b.Tenant))
	var disk unix.Statfs_t
	switch {
	case len(names) >= maxSaved:
		err = noRoom("the tenant %s has %d in %s already: delete some", b.Tenant, maxSaved, kind)
	case kind != forksDir && f.MaxSaved > 0 && f.savedBy(b.Tenant) >= f.MaxSaved:
		err = noRoom("the snapshots and paused sandboxes of the tenant %s fill its %s: delete some, or raise --max-saved", b.Tenant, f.MaxSaved)
	case unix.Statfs(f.Home, &disk) == nil && policy.Size(disk.Bavail)*policy.Size(disk.Bsize) < all:
		err = noRoom("the server's disk has less than the %s free that the snapshots under way may take", all)
	}
	return release, err
}

func (f *Fleet) savedBy(tenant string) (sum policy.Size) {
	for _, kind := range []string{snapshotsDir, pausedDir} {
		_ = filepath.WalkDir(f.path(kind, tenant), func(name string, _ fs.DirEntry, _ error) error { // what has gone takes no room
			var info unix.Stat_t
			if unix.Lstat(name, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFREG {
				sum += policy.Size(info.Blocks * 512)
			}
			return nil
		})
	}
	return sum
}
