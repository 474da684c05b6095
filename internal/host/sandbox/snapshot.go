package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/host/snapshot"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// ErrDiskOnly is the error for saving the memory of a sandbox whose tier can't.
var ErrDiskOnly = errors.New("this sandbox's tier saves only its disk, and not its memory and processes: " +
	"ask for the disk alone. The gvisor and microvm tiers save memory, but not in a pod or with a GPU")

// Saved is a snapshot that has been opened. It must be closed.
type Saved struct {
	*snapshot.Snapshot
	About
}

// About is what a snapshot says of itself.
type About struct {
	// Parent is the record of the sandbox that it was made of.
	Parent string    `json:"parent"`
	Time   time.Time `json:"time"`
	Tier   plan.Tier `json:"tier"`
	// Pulled says that the tier pulled the image, so Tree is its digest in a registry.
	Pulled  bool           `json:"pod,omitempty"`
	Image   string         `json:"image"`
	Tree    string         `json:"tree,omitempty"`
	Limits  policy.Limits  `json:"limits"`
	Network *egress.Legacy `json:"network,omitempty"`
	// Volumes are those that were live mounts. A copy is a part of the disk.
	Volumes []SavedVolume `json:"volumes,omitempty"`
	// Memory is nil for a snapshot of the disk alone.
	Memory *Needs `json:"memory,omitempty"`
	// Note is its maker's.
	Note json.RawMessage `json:"note,omitempty"`
}

// Needs are what a snapshot's memory can be restored with, and what runs in it.
type Needs struct {
	Runtime  string    `json:"runtime"`
	Edition  string    `json:"edition"`
	Mounts   []string  `json:"mounts,omitempty"`
	Online   bool      `json:"online"`
	Commands []Carried `json:"commands,omitempty"`
	LastID   int       `json:"last_id"`
	// Layout is 0 for memory that was first saved in format 1, which has that release's berm-guest and mounts, and else 1.
	Layout int `json:"layout,omitempty"`
}

// OpenSaved reads what a snapshot says of itself. [Start] checks the rest.
func OpenSaved(dir string) (*Saved, error) {
	s := new(Saved)
	var err error
	s.Snapshot, err = snapshot.Open(dir, &s.About)
	return s, err
}

// SavesMemory reports whether a snapshot can have more than the disk.
func (s *Sandbox) SavesMemory() bool {
	_, can := s.machine.Instance.(tier.Saver)
	return can && s.launcher == nil
}

// A Saving says what a snapshot is to be.
type Saving struct {
	Memory bool
	// Last says that the sandbox is paused, and is to go on from the snapshot as itself, with its volumes.
	Last bool
	// Fleeting says that it is about to be used and deleted, so it needn't reach the disk.
	Fleeting bool
	// Keep is called when nothing more can happen in the sandbox. It returns the commands that go on
	// in a clone, all others being killed there, and the snapshot's note. It may be nil.
	Keep func() ([]*Process, any)
}

// Snapshot saves the sandbox as a new folder. Its workload stands still meanwhile. Whether or not that works, it then goes on as it was.
func (s *Sandbox) Snapshot(ctx context.Context, dir string, how Saving) (err error) {
	if how.Memory && !s.SavesMemory() {
		return ErrDiskOnly
	}
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if err := s.Record(audit.Rest{Verb: "snapshot", Snapshot: filepath.Base(dir), Memory: how.Memory}); err != nil {
		return err
	}
	w, err := snapshot.Create(dir)
	if err != nil {
		return err
	}
	defer w.Close()
	w.Fleeting = how.Fleeting
	s.thaw()
	s.stopped.set(true)
	err = s.stopWorkload()
	defer func() {
		s.thaw()
		if _ = s.continueWorkload(); s.paused { // if the sandbox has ended, that shows at its next use
			_ = s.freeze()
		}
	}()
	if err != nil {
		return err
	}
	// The disk is there even beside the memory, for when the runtime that the memory needs has gone.
	disk, err := w.File(snapshot.Disk)
	if err == nil {
		err = s.SaveDisk(ctx, disk)
	}
	if err != nil {
		return err
	}
	im := s.machine.image
	about := About{Parent: s.ID(), Time: time.Now().UTC(), Tier: s.plan.Tier, Pulled: im.Remote, Image: im.Name, Tree: im.Tree(), Limits: s.limits}
	if how.Memory {
		about.Memory = &Needs{Runtime: s.runtime(), Edition: s.machine.edition, Mounts: s.mounts, Online: s.online}
		if !s.machine.oldGuest {
			about.Memory.Layout = 1
		}
		if err := s.machine.save(ctx, w, s.end); err != nil {
			if full := w.CheckRoom(); DiskFailed(full) { // a runtime reports that only as text
				err = full
			}
			return s.fail(fmt.Errorf("can't save the sandbox's memory: %w", err))
		}
	}
	if about.Volumes, err = s.saveVolumes(w, how); err != nil {
		return err
	}
	if err := s.describe(&about, how); err != nil {
		return err
	}
	if err := im.Pin(dir); err != nil {
		return err
	}
	return w.Commit(about)
}

// save leaves the machine's stream held. It calls abandon if the guest won't hold its own end.
func (m *machine) save(ctx context.Context, w *snapshot.Writer, abandon func(error)) error {
	deaf := time.AfterFunc(startTimeout, func() { abandon(errDeaf) })
	err := m.conn.Drain()
	if deaf.Stop(); err != nil {
		return err
	}
	// A monitor that is left in the middle of it is of no more use, so the caller's leaving doesn't stop it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), diskTimeout)
	defer cancel()
	return m.Instance.(tier.Saver).Save(ctx, w)
}

func (s *Sandbox) describe(about *About, how Saving) (err error) {
	if s.network != nil {
		if about.Network, err = s.network.Bequeath(); err != nil {
			return fmt.Errorf("the budget can't be kept: %w", err)
		}
	}
	if how.Keep == nil {
		return nil
	}
	if how.Last {
		s.awaitOutput()
	}
	kept, note := how.Keep()
	if m := about.Memory; m != nil {
		m.LastID = s.machine.lastID + int(s.commands.Load())
		for _, p := range kept {
			m.Commands = append(m.Commands, p.carried())
		}
	}
	about.Note, err = json.Marshal(note)
	return err
}

// awaitOutput waits a little for the output that has arrived to be passed on.
func (s *Sandbox) awaitOutput() {
	deadline := time.Now().Add(2 * time.Second)
	s.running.Range(func(key, _ any) bool {
		for p := key.(*Process); !p.done() && !p.channel.Spent() && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		return true
	})
}

// openSaved checks that the task can go on from its snapshot, and returns the image that it was made on.
func (t *task) openSaved(p *plan.Plan) (*image.Image, error) {
	from := t.From
	if p.Traits().PullsImages != from.Pulled {
		return nil, snapshot.Refuse("a pod's snapshot can be used only in a pod, and a host's only on a host")
	} else if p.Image != from.Image {
		return nil, snapshot.Refuse("it was made on the image %s, and the sandbox is to have %s", from.Image, p.Image)
	}
	var im *image.Image
	var err error
	if from.Pulled {
		im, err = image.Remote(from.Image, from.Tree)
	} else {
		im, err = image.LookupTree(t.Home, from.Image, from.Tree)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, snapshot.Refuse("the files that the image %s had then are gone", from.Image)
	} else if err != nil {
		return nil, err
	}
	if err = from.Verify(); err == nil && t.warmly() {
		err = t.fits(p, im)
	}
	if err != nil {
		im.Close()
	}
	return im, err
}

// warmly reports whether the task goes on from a snapshot's memory.
func (t *task) warmly() bool { return t.From != nil && t.From.Memory != nil && !t.Cold }

func (t *task) fits(p *plan.Plan, im *image.Image) error {
	was, is, needs := t.From.Limits, t.Policy.Limits, t.From.Memory
	var why string
	switch restorer, can := t.tiers[p.Tier].(tier.Restorer); {
	case t.gpu != nil:
		why = "a policy that doesn't need a GPU"
	case p.Tier != t.From.Tier || !can:
		why = fmt.Sprintf("the %s tier, and the plan has %s", t.From.Tier, p.Tier)
	case restorer.Runtime() != needs.Runtime:
		why = fmt.Sprintf("%s, and this host has %s", needs.Runtime, restorer.Runtime())
	case was.CPUs != is.CPUs || was.Memory != is.Memory || was.Disk != is.Disk || was.Pids != is.Pids:
		why = fmt.Sprintf("its own limits: %v CPUs, %s of memory, %s of disk and %d processes", was.CPUs, was.Memory, was.Disk, was.Pids)
	case !slices.Equal(needs.Mounts, t.request.Mounts):
		why = fmt.Sprintf("the mounts %q", needs.Mounts)
	case len(t.From.Volumes) > 0 && !t.mountsVolumes(p.Tier):
		why = "a host that allows FUSE, for its volumes"
	case needs.Online != t.online():
		why = "a policy that has a network, or has none, as it did"
	case needs.Edition != im.Edition():
		why = "the host's programs as they were, and those have changed"
	default:
		return nil
	}
	return snapshot.Refuse("its memory needs %s. Its disk alone can still be used", why)
}
