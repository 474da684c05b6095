package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/module"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/volume"
	"github.com/berm-sandbox/berm/internal/wire"
)

const (
	// DefaultSaveEvery is how often a sandbox that is in use has its volumes saved.
	DefaultSaveEvery = time.Minute
	maxVolumeMounts  = 16
	// lastSave is how long before the end of its lifetime, which waits for nothing, a sandbox is saved.
	lastSave = 10 * time.Second
	// settled is how old a file must be for a further write to be sure to change its time.
	settled = 100 * time.Millisecond
)

// A VolumeConfig is the operator's. A zero field is the default.
type VolumeConfig struct {
	volume.Quota
	SaveEvery policy.Duration
}

// A VolumeMount names one of the tenant's volumes, and the folder that is a copy of it.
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

// checkMounts refuses a path whose content the sandbox needs, as a volume replaces that.
func (f *Fleet) checkMounts(mounts []VolumeMount) error {
	if len(mounts) > maxVolumeMounts {
		return fmt.Errorf("there are %d volumes, and a sandbox takes %d", len(mounts), maxVolumeMounts)
	}
	within := func(name, dir string) bool { return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/") }
	taken := strings.Fields("/proc /sys /dev /etc /usr /bin /sbin /lib /lib64")
	for _, m := range f.Mounts {
		taken = append(taken, sandbox.Files{}.Path(m.Guest))
	}
	for i, m := range mounts {
		at := path.Clean(m.Path)
		clash := slices.IndexFunc(taken, func(dir string) bool { return within(at, dir) || within(dir, at) })
		switch {
		case !path.IsAbs(at) || len(at) > 1024 || strings.ContainsRune(at, 0):
			return fmt.Errorf("a volume's path must be absolute, and %.100q is not, or is too long", m.Path)
		case clash >= 0:
			return fmt.Errorf("a volume at %.100q would overlap %.100q; choose a path such as /mnt/data", at, taken[clash])
		case at == path.Dir(image.Home) || strings.HasPrefix(at, module.Prefix):
			return fmt.Errorf("a volume at %.100q would replace what the sandbox needs; choose a path such as /mnt/data", at)
		case slices.ContainsFunc(mounts[:i], func(o VolumeMount) bool { return o.Name == m.Name }):
			return fmt.Errorf("the volume %.100q is asked for twice", m.Name)
		}
		taken = append(taken, at)
	}
	return nil
}

// attachments are the volumes that a sandbox has.
type attachments struct {
	sync.Mutex // held through a copy
	list       []*attachment
	stopSaving context.CancelFunc
}

type attachment struct {
	*volume.Lease
	path string
	// whole is false until all has been copied in: saving a part would lose the rest.
	whole bool
	// stamp stands for the folder as it was last saved, if it isn't empty.
	stamp string
}

// attachVolumes takes the sandbox's volumes. Each replaces what is at its path, unless it still has its stamp in had.
// After a failure too, [Box.releaseVolumes] must be called.
func (b *Box) attachVolumes(ctx context.Context, had map[string]string) error {
	if len(b.Volumes) == 0 {
		return nil
	}
	store, err := b.fleet.VolumeStore()
	if err != nil {
		return err
	}
	held := &b.attached
	held.Lock()
	defer held.Unlock()
	for _, m := range b.Volumes {
		v, err := store.Named(b.Tenant, m.Name)
		if err != nil {
			return err
		}
		a := &attachment{path: path.Clean(m.Path)}
		if a.Lease, err = v.Lease(b.ID(), func(ctx context.Context) error { return b.save(ctx, a, false) }); err != nil {
			return err
		}
		held.list = append(held.list, a)
	}
	for _, a := range held.list {
		// A new copy would leave the processes that go on with files that have been deleted.
		if had[a.Name] != "" && had[a.Name] == a.stored() {
			a.whole = true
		} else if err := b.fill(ctx, a); err != nil {
			return err
		}
	}
	var saving context.Context
	saving, held.stopSaving = context.WithCancel(context.Background())
	go b.keepSaving(saving)
	return nil
}

// stored returns the stamp of what the volume has, or "" if that can't be read.
func (a *attachment) stored() string {
	stamp, err := a.Stamp()
	if err != nil {
		return ""
	}
	return stamp
}

// volumeStamps is for [Box.attachVolumes], when the sandbox comes back from the disk.
func (b *Box) volumeStamps() map[string]string {
	b.attached.Lock()
	defer b.attached.Unlock()
	stamps := map[string]string{}
	for _, a := range b.attached.list {
		if a.whole {
			stamps[a.Name] = a.stored()
		}
	}
	return stamps
}

func (b *Box) fill(ctx context.Context, a *attachment) error {
	if u, c := a.Usage(), b.Plan().Ceilings; policy.Size(u.Bytes) > b.Policy.Limits.Disk || u.Files > c.Inodes {
		return &wire.Status{Code: wire.NoSpace, Message: fmt.Sprintf("the volume %s has %s in %d files, and is copied onto the sandbox's disk, which holds %s: remove some of it, or raise the policy's limits.disk",
			a.Name, policy.Size(u.Bytes), u.Files, c.DescribeDisk())}
	}
	ctx, cancel := b.whileCopying(ctx)
	defer cancel()
	a.whole, a.stamp = false, ""
	skipped, err := b.ReplaceTree(ctx, "volume "+a.Name, a.path, a.Send)
	if err == nil && len(skipped) > 0 {
		err = fmt.Errorf("%s: %s", skipped[0].Path, skipped[0].Why)
	}
	if a.whole = err == nil; err != nil {
		return fmt.Errorf("can't mount the volume %s: %w", a.Name, err)
	}
	return nil
}

// whileCopying keeps a guest that trickles from putting off its own end.
func (b *Box) whileCopying(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, time.Minute+time.Duration(b.Policy.Limits.Disk>>20)*100*time.Millisecond, errors.New("the sandbox was too slow"))
}

// saveVolumes stores what is in the sandbox's volumes. Each is saved whole or not at all, and a failure is logged and recorded.
func (b *Box) saveVolumes(ctx context.Context) error { return b.saveAll(ctx, true) }

func (b *Box) saveAll(ctx context.Context, last bool) (err error) {
	b.attached.Lock()
	list := b.attached.list
	b.attached.Unlock()
	for _, a := range list {
		err = errors.Join(err, b.save(ctx, a, last))
	}
	return err
}

// save passes over a folder that looks unchanged, as each copy adds to the record. The last save takes no such chance.
func (b *Box) save(ctx context.Context, a *attachment, last bool) error {
	b.attached.Lock()
	defer b.attached.Unlock()
	if !a.whole || b.Paused() || b.Life().Err() != nil {
		return nil
	}
	copying, cancel := b.whileCopying(ctx)
	defer cancel()
	stamp := ""
	if !last {
		if stamp = b.stamp(copying, a.path); stamp != "" && stamp == a.stamp {
			return nil
		}
	}
	err := a.Save(func(sink tree.Sink) error { return b.WholeTree(copying, a.path, "volume "+a.Name, sink) })
	if err == nil {
		a.stamp = stamp
		return nil
	}
	if ctx.Err() != nil || errors.Is(err, sandbox.ErrClosed) { // a reader has gone, or another kill has saved it
		return err
	}
	// The guest's "not found" must not pass for that of the path that a reader asked for.
	failure := &wire.Status{Code: wire.Exists, Message: fmt.Sprintf("the volume %s was not saved, and keeps what it had: %v", a.Name, err)}
	if status, ok := errors.AsType[*wire.Status](err); ok && status.Code == wire.NoSpace {
		failure.Code = wire.NoSpace
	}
	b.fleet.Log.Error("a volume was not saved, and keeps what it had", "volume", a.ID, "sandbox", b.ID(), "tenant", b.Tenant, "error", err)
	_ = b.Record(audit.Failure{Message: failure.Message}) // if the sandbox has ended, its record says why
	return failure
}

// stamp sums up a folder's names, sizes, modes and times. It is empty if it might miss a change.
func (b *Box) stamp(ctx context.Context, dir string) string {
	sum, recent := sha256.New(), time.Now().Add(-settled).UnixNano()
	list, err := b.Files(wire.Overseer).List(ctx, dir, tree.MaxPath, 32<<20)
	for _, info := range list {
		if info.ModTime > recent && info.Target == "" {
			return ""
		}
		sum.Write(wire.Encode(&info))
	}
	if err != nil {
		return ""
	}
	return string(sum.Sum(nil))
}

// keepSaving bounds what a crash loses. An idle sandbox isn't woken for it.
func (b *Box) keepSaving(ctx context.Context) {
	every := cmp.Or(time.Duration(b.fleet.Volumes.SaveEvery), DefaultSaveEvery)
	lifetime := time.Duration(b.Policy.Limits.Lifetime)
	untilFinal := func() time.Duration {
		return time.Until(b.since.Add(lifetime - min(lastSave, lifetime/4) + b.PausedFor()))
	}
	final := time.NewTimer(untilFinal())
	defer final.Stop()
	for since := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-final.C:
			if left := untilFinal(); left > 0 || b.Paused() { // a pause puts off the end
				final.Reset(max(left, time.Second))
			}
		case <-time.After(every):
			if !b.usedSince(since) {
				continue
			}
		}
		since = time.Now()
		_ = b.saveAll(ctx, false) // it logs and records a failure
	}
}

// usedSince relies on the meter, which takes a sample after every visit.
func (b *Box) usedSince(t time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := len(b.meter.samples)
	return b.visits+b.running > 0 || b.meter.awake || n > 0 && b.meter.samples[n-1].Time.After(t)
}

// releaseVolumes lets other sandboxes have them. It saves nothing.
func (b *Box) releaseVolumes() {
	held := &b.attached
	held.Lock()
	defer held.Unlock()
	if held.stopSaving != nil {
		held.stopSaving()
	}
	for _, a := range held.list {
		if a.whole && b.Crashed() {
			b.fleet.Log.Error("a sandbox was lost, so its volume is as it was last saved", "volume", a.ID, "sandbox", b.ID(), "tenant", b.Tenant)
		}
		a.whole = false
		a.Release()
	}
	held.list, held.stopSaving = nil, nil
}
