package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"syscall"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/snapshot"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/volumemount"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A Volume is one that a sandbox is to have. It is a live mount where the tier and the host allow, and else a
// copy on the sandbox's disk. The caller releases the lease, once the sandbox is closed.
type Volume struct {
	volumemount.Lease
	Path string
	// Stamp, if not empty, says that the snapshot has a copy at Path, which is good while the volume has this stamp.
	Stamp string
}

// A SavedVolume is a live mount in a snapshot.
type SavedVolume struct {
	Path string `json:"path"`
	// File is the snapshot's, and has the content as a saved disk. Without it, the sandbox is to go on with the volume ID.
	File string `json:"file,omitempty"`
	ID   string `json:"id,omitempty"`
	Tag  string `json:"tag,omitempty"`
	// Held is what the snapshot's memory has open.
	Held []volumemount.Held `json:"held,omitempty"`
}

// Volumes are those that a sandbox has.
type Volumes struct {
	*session
	workload *workload
	all      []*attachment
	storing  sync.Mutex // held while they are stored
}

// An attachment is a volume in a sandbox.
type attachment struct {
	Volume
	volumemount.Description
	live volumemount.Mount // nil for a copy
	// base numbers the last save of a copy. The lock Volumes.storing guards it.
	base int64
}

// livePaths returns those of the task's volumes that are to be live mounts. Memory has the mounts that it was saved with.
func (t *task) livePaths(on plan.Tier) (paths []string) {
	if t.restoresMemory() {
		for _, v := range t.From.Volumes {
			paths = append(paths, v.Path)
		}
		return paths
	}
	for _, v := range t.Volumes {
		if v.Stamp == "" && t.mountsVolumes(on) {
			paths = append(paths, v.Path)
		}
	}
	return paths
}

func (t *task) mountsVolumes(on plan.Tier) bool {
	mounter, ok := t.tiers[on].(tier.VolumeMounter)
	return ok && t.NewMount != nil && mounter.MountsVolumes()
}

func (t *task) newMounts() (mounts []tier.LiveVolume) {
	for _, at := range t.live {
		mounts = append(mounts, tier.LiveVolume{Guest: at, Mount: t.NewMount()})
	}
	return mounts
}

// attachLive gives each mount its volume.
func (t *task) attachLive(mounts []tier.LiveVolume) error {
	for _, m := range mounts {
		i := slices.IndexFunc(t.Volumes, func(v Volume) bool { return v.Path == m.Guest })
		if i < 0 {
			return snapshot.Refuse("its memory needs a volume at %s. Its disk alone can still be used", m.Guest)
		}
		v := t.Volumes[i]
		var held []volumemount.Held
		for _, saved := range t.savedVolumes() {
			if saved.Path == v.Path && t.restoresMemory() {
				held = saved.Held
			}
			if saved.File == "" && saved.ID == v.Describe().ID {
				v.SetTag(saved.Tag)
			}
		}
		if err := m.Attach(v.Lease, held); err != nil {
			return fmt.Errorf("can't mount the volume %s: %w", v.Describe().Name, err)
		}
	}
	return nil
}

func (t *task) savedVolumes() []SavedVolume {
	if t.From == nil {
		return nil
	}
	return t.From.Volumes
}

func detachAll(mounts []tier.LiveVolume) (err error) {
	for _, m := range mounts {
		err = errors.Join(err, m.Detach())
	}
	return err
}

// attach records each of the task's volumes, and puts it in place. If that fails, it destroys the machine.
func (vs *Volumes) attach(ctx context.Context, t *task) error {
	if len(t.Volumes) == 0 {
		return nil
	}
	m := vs.machine
	return m.step(ctx, diskTimeout, func() error {
		for _, v := range t.Volumes {
			if err := vs.attachOne(t, v); err != nil && !errors.Is(err, guestwire.ErrLost) {
				return startRefusal{fmt.Errorf("can't mount the volume %s: %w", v.Describe().Name, untrusted{err})}
			} else if err != nil {
				return err
			}
		}
		if t.restoresMemory() { // they were attached before the boot
			return nil
		} else if err := t.attachLive(m.volumes); err != nil {
			return startRefusal{err}
		}
		return nil
	})
}

func (vs *Volumes) attachOne(t *task, v Volume) error {
	m, a := vs.machine, &attachment{Volume: v, Description: v.Describe()}
	if i := slices.IndexFunc(m.volumes, func(l tier.LiveVolume) bool { return l.Guest == v.Path }); i >= 0 {
		a.live = m.volumes[i].Mount
		for _, name := range a.live.StandIns() {
			if err := m.exchange(guestwire.OpRemove, &guestwire.File{Path: path.Join(v.Path, name), User: guestwire.Overseer}, readOneInfo(new(guestwire.Info))); err != nil {
				return err
			}
		}
		vs.all = append(vs.all, a)
		return vs.log.Record(audit.Change{Verb: "mount", Path: "volume " + a.Name, To: v.Path, User: image.User})
	}
	if !a.Private { // which is then just a part of the disk
		vs.all = append(vs.all, a)
	}
	if v.Stamp != "" {
		if stamp, err := v.Lease.Stamp(); err != nil || stamp == v.Stamp {
			return err
		}
	}
	if err := vs.log.Record(audit.Copy{Direction: "in", From: "volume " + a.Name, To: v.Path}); err != nil {
		return err
	}
	err := m.fillCopy(a, v.Stamp != "" && t.restoresMemory() && !m.oldGuest)
	if errors.Is(err, syscall.ENOSPC) {
		return errcode.NoSpace.Errorf("on this tier it is copied onto the sandbox's disk, which holds %s: "+
			"remove some of it, or raise the policy's limits.disk", vs.plan.Ceilings.DescribeDisk())
	}
	return err
}

// fillCopy replaces what is at a volume's path. inPlace keeps the files that the workload has open.
func (m *machine) fillCopy(a *attachment, inPlace bool) error {
	if !inPlace {
		if err := m.exchange(guestwire.OpEmpty, &guestwire.File{Path: a.Path, User: image.User}, readOneInfo(new(guestwire.Info))); err != nil {
			return err
		}
	}
	err := m.exchange(guestwire.OpInstall, &guestwire.Disk{Path: a.Path, Mirror: inPlace}, func(ch *guestwire.Channel) error {
		return endDisk(ch, guestwire.WriteDisk(ch, a.Export))
	})
	if err != nil || m.oldGuest || a.Private {
		return err
	}
	a.base = nextSave()
	return m.exchange(guestwire.OpSaveFolder, &guestwire.Folder{Path: a.Path, Next: a.base, Known: true}, func(ch *guestwire.Channel) error {
		return readInfos(ch, func(guestwire.Info) error { return errors.New("a malformed answer") })
	})
}

// exchange is for a step of the start, which has its own time limit.
func (m *machine) exchange(op guestwire.Op, request guestwire.Message, talk func(*guestwire.Channel) error) error {
	ch, err := m.conn.Open(op, request)
	if err != nil {
		return err
	}
	defer ch.Close()
	return talk(ch)
}

// HasCopies reports whether any of the sandbox's volumes is a copy, and not a live mount.
func (vs *Volumes) HasCopies() bool {
	return slices.ContainsFunc(vs.all, func(a *attachment) bool { return a.live == nil })
}

// Stamps returns those of the volumes that are copies, by their names, for [Volume.Stamp]. The sandbox must be paused.
func (vs *Volumes) Stamps() (stamps map[string]string, err error) {
	stamps = map[string]string{}
	for _, a := range vs.all {
		if a.live == nil && err == nil {
			stamps[a.Name], err = a.Lease.Stamp()
		}
	}
	return stamps, err
}

// inSnapshot reports whether a snapshot needs a file for the volume's content. A clone gets the files, and not the volume.
func (a *attachment) inSnapshot(last bool) bool { return a.live != nil && (a.Private || !last) }

// SnapshotBytes returns what the sandbox's live volumes would add to a snapshot.
func (vs *Volumes) SnapshotBytes(last bool) (sum int64) {
	for _, a := range vs.all {
		if a.inSnapshot(last) {
			used, _ := a.Usage() // if that fails, so will the snapshot
			sum += used.Bytes
		}
	}
	return sum
}

// addToSnapshot adds the live mounts to a snapshot. The workload must be stopped.
func (vs *Volumes) addToSnapshot(w *snapshot.Writer, how SaveOptions) (saved []SavedVolume, _ error) {
	for _, m := range vs.machine.volumes { // in this order, which the memory has
		a := vs.all[slices.IndexFunc(vs.all, func(a *attachment) bool { return a.Path == m.Guest })]
		v := SavedVolume{Path: a.Path, ID: a.ID, Tag: a.Describe().Tag}
		if how.Memory {
			v.Held = a.live.Held()
		}
		if a.inSnapshot(how.Last) {
			v.File, v.ID, v.Tag = fmt.Sprint("volume-", len(saved)), "", ""
			f, err := w.File(v.File)
			if err == nil {
				err = guestwire.WriteDisk(f, a.Export)
			}
			if err != nil {
				return nil, fmt.Errorf("can't copy the volume %s into the snapshot: %w", a.Name, err)
			}
		}
		saved = append(saved, v)
	}
	return saved, nil
}

// capacity is the most that the sandbox's files can hold: its disk, and its live volumes.
func (vs *Volumes) capacity() volumemount.Usage {
	most := volumemount.Usage{Bytes: int64(vs.limits.Disk), Files: vs.plan.Ceilings.Inodes}
	for _, a := range vs.all {
		if a.live != nil {
			most.Bytes, most.Files = most.Bytes+a.Quota.Bytes, most.Files+a.Quota.Files
		}
	}
	return most
}
