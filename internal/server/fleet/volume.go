package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/base/wasmcache"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/server/volume"
)

const (
	// DefaultSaveEvery is how often a volume that is a copy is saved, while its sandbox runs.
	DefaultSaveEvery = time.Minute
	maxVolumeMounts  = 16
)

// A VolumeConfig is the operator's. A zero field is the default.
type VolumeConfig struct {
	volume.Quota
	SaveEvery policy.Duration
	// Copy makes every volume a copy, so that no sandbox has a FUSE mount.
	Copy bool
}

// A VolumeMount names one of the tenant's volumes, and where a sandbox has it.
type VolumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type lazyStore struct {
	sync.Mutex
	store *volume.Store
}

// VolumeStore opens the store when it is first needed.
func (f *Fleet) VolumeStore() (*volume.Store, error) {
	f.volumes.Lock()
	defer f.volumes.Unlock()
	if f.volumes.store == nil {
		store, err := volume.Open(f.Home, f.Volumes.Quota, f.Log)
		if err != nil {
			return nil, fmt.Errorf("can't open the volumes: %w", err)
		}
		f.volumes.store = store
	}
	return f.volumes.store, nil
}

// overlap reports whether one of two clean paths is, or is inside, the other.
func overlap(a, b string) bool {
	a, b = strings.TrimSuffix(a, "/")+"/", strings.TrimSuffix(b, "/")+"/"
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// checkMounts refuses a path whose content the sandbox needs, as a volume replaces that.
func (f *Fleet) checkMounts(mounts []VolumeMount) error {
	if len(mounts) > maxVolumeMounts {
		return fmt.Errorf("there are %d volumes, and a sandbox takes %d", len(mounts), maxVolumeMounts)
	}
	taken := strings.Fields("/proc /sys /dev /etc /usr /bin /sbin /lib /lib64")
	for _, m := range f.Mounts {
		taken = append(taken, sandbox.Files{}.Path(m.Guest))
	}
	for i, m := range mounts {
		at := path.Clean(m.Path)
		clash := slices.IndexFunc(taken, func(dir string) bool { return overlap(at, dir) })
		switch {
		case !path.IsAbs(at) || len(at) > 1024 || strings.ContainsRune(at, 0):
			return fmt.Errorf("a volume's path must be absolute, and %.100q is not, or is too long", m.Path)
		case clash >= 0:
			return fmt.Errorf("a volume at %.100q would overlap %.100q; choose a path such as /mnt/data", at, taken[clash])
		case at == path.Dir(image.Home) || strings.HasPrefix(at, wasmcache.Prefix):
			return fmt.Errorf("a volume at %.100q would replace what the sandbox needs; choose a path such as /mnt/data", at)
		case slices.ContainsFunc(mounts[:i], func(o VolumeMount) bool { return o.Name == m.Name }):
			return fmt.Errorf("the volume %.100q is asked for twice", m.Name)
		}
		taken = append(taken, at)
	}
	return nil
}

// leaseVolumes takes the request's volumes, before anything runs. A clone gets a private copy of each that its
// snapshot had mounted, unless it asks for a volume there. After a failure too, releaseVolumes must be called.
func (b *Instance) leaseVolumes(ctx context.Context, r Request) error {
	var copies []sandbox.SavedVolume
	var stamps map[string]string
	if r.from != nil {
		copies = slices.DeleteFunc(slices.Clone(r.from.Volumes), func(v sandbox.SavedVolume) bool { return v.File == "" })
	}
	if r.resumes() {
		stamps = r.from.Self.Volumes
	}
	if len(r.Volumes)+len(copies) == 0 {
		return nil
	}
	store, err := b.fleet.VolumeStore()
	if err != nil {
		return err
	}
	for _, m := range r.Volumes {
		v, err := store.Named(b.tenant, m.Name)
		if err != nil {
			return err
		}
		lease, err := v.Lease()
		if err != nil {
			return err
		}
		b.leases = append(b.leases, lease)
		b.volumes = append(b.volumes, sandbox.Volume{Lease: lease, Path: path.Clean(m.Path), Stamp: stamps[m.Name]})
	}
	for _, saved := range copies {
		i := slices.IndexFunc(b.volumes, func(v sandbox.Volume) bool { return overlap(v.Path, saved.Path) })
		if i >= 0 && b.volumes[i].Path != saved.Path {
			return errcode.Invalid.Errorf("a volume at %.100q would overlap %.100q, where the snapshot's sandbox had one; choose that path, or one outside it", b.volumes[i].Path, saved.Path)
		} else if i >= 0 {
			continue
		}
		lease, err := store.Private()
		if err != nil {
			return wrapDiskError(err)
		}
		b.leases = append(b.leases, lease)
		b.volumes = append(b.volumes, sandbox.Volume{Lease: lease, Path: saved.Path})
		if err := b.unpack(ctx, lease, r.from, saved.File); err != nil {
			return fmt.Errorf("can't copy the snapshot's %s: %w", saved.Path, wrapDiskError(err))
		}
	}
	return nil
}

func (b *Instance) unpack(ctx context.Context, into *volume.Lease, from *origin, name string) error {
	if err := from.Verify(); err != nil {
		return err
	}
	file, err := os.Open(from.Path(name))
	if err != nil {
		return err
	}
	defer file.Close()
	size := from.Files[name].Size
	release, err := b.fleet.disk.reserve(ctx, b.fleet.Home, policy.Size(size))
	if err != nil {
		return err
	}
	defer release()
	return into.Save(volumemount.Usage{Bytes: size, Files: size}, func(put func(*guestwire.Item) error) error { return guestwire.ReadDisk(file, put) })
}

// holdVolumes names the sandbox to those who find its volumes taken. A copy is also saved when the API reads it, and now and then.
func (b *Instance) holdVolumes() {
	for _, lease := range b.leases {
		lease.SetHolder(b.id, b.saveCopies)
	}
	if !b.Volumes.HasCopies() {
		return
	}
	go func() {
		for {
			select {
			case <-b.Life().Done():
				return
			case <-time.After(cmp.Or(time.Duration(b.fleet.Volumes.SaveEvery), DefaultSaveEvery)):
			}
			if err := b.saveCopies(); err != nil {
				b.fleet.Log.Error("a volume could not be saved", "sandbox", b.id, "tenant", b.tenant, "error", err)
			}
		}
	}()
}

// saveCopies stores what background processes have changed. A sandbox that rests was stored before it did.
func (b *Instance) saveCopies() error {
	if !b.Volumes.HasCopies() || b.Freezer.Frozen() || !b.serving() {
		return nil
	}
	if err := b.Volumes.Store(); !errors.Is(err, volumemount.ErrOverQuota) && b.serving() {
		return err
	}
	return nil
}

func (b *Instance) releaseVolumes() {
	for _, lease := range b.leases {
		lease.Release()
	}
}
