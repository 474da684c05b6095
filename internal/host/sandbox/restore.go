package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/berm-sandbox/berm/internal/host/snapshot"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// openSnapshotImage checks that the task can go on from its snapshot, and returns the image that it was made on.
func (t *task) openSnapshotImage(p *plan.Plan) (*image.Image, error) {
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
	if err = from.Verify(); err == nil && t.restoresMemory() {
		err = t.checkMemoryFits(p, im)
	}
	if err != nil {
		im.Close()
	}
	return im, err
}

// restoresMemory reports whether the task goes on from a snapshot's memory.
func (t *task) restoresMemory() bool { return t.From != nil && t.From.Memory != nil && !t.Cold }

func (t *task) checkMemoryFits(p *plan.Plan, im *image.Image) error {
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
	case needs.ImageVersion != im.Version():
		why = "the host's programs as they were, and those have changed"
	default:
		return nil
	}
	return snapshot.Refuse("its memory needs %s. Its disk alone can still be used", why)
}

// restore boots a machine from the task's snapshot. Its processes need their volumes from the start.
func (t *task) restore(ctx context.Context, on plan.Tier, spec tier.Spec) (m *machine, err error) {
	needs := t.From.Memory
	spec.From, spec.OldLayout = t.From.Snapshot, needs.Layout == 0
	if err = t.attachLive(spec.Volumes); err == nil {
		m, err = t.boot(ctx, on, spec)
	}
	if err != nil && ctx.Err() == nil && !errors.As(err, new(snapshot.Unusable)) {
		err = fmt.Errorf("%w. If the snapshot's memory is the cause, its disk alone can still be used", err)
	}
	if err != nil {
		return m, errors.Join(err, detachAll(spec.Volumes))
	}
	m.claimed, m.carried, m.lastID, m.oldGuest = true, needs.Commands, needs.LastID, spec.OldLayout
	return m, nil
}
