package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/snapshot"
	"github.com/berm-sandbox/berm/internal/tenant"
	"github.com/berm-sandbox/berm/internal/wire"
)

// A Lifecycle says what happens at a sandbox's timeout, and after.
type Lifecycle struct {
	// AutoPause pauses it, in place of ending it. DiskOnly then drops its memory.
	AutoPause bool `json:"auto_pause,omitempty"`
	DiskOnly  bool `json:"disk_only,omitempty"`
	// AutoResume has any use of a paused sandbox resume it.
	AutoResume bool `json:"auto_resume,omitempty"`
}

// resumedFor is the least that a sandbox gets when a call resumes it.
const resumedFor = 5 * time.Minute

func conflict(format string, args ...any) error {
	return &wire.Status{Code: wire.Exists, Message: fmt.Sprintf(format, args...)}
}

// Paused reports whether the sandbox is paused, in its place or on the disk.
func (b *Box) Paused() bool { return b.paused.Load() }

// OnDisk reports whether it is paused there. It then has no Sandbox.
func (b *Box) OnDisk() bool { return b.Sandbox == nil }

// takeTurn waits for any change to the sandbox to end, and returns what it is now. done must be called, even after an error.
func (b *Box) takeTurn() (now *Box, done func(), err error) {
	b.turn.Lock()
	now, err = b.fleet.Lookup(b.id)
	return now, b.turn.Unlock, err
}

// Suspend pauses the sandbox, and ends the requests that are under way in it. Without memory, its processes end.
func (b *Box) Suspend(ctx context.Context, memory bool) error {
	b, done, err := b.takeTurn()
	defer done()
	switch {
	case err != nil:
		return err
	case b.Paused():
		return conflict("the sandbox %s is already paused", b.id)
	case b.request.Fleeting: // its user holds the Sandbox itself, and would wait for ever
		return conflict("the sandbox %s belongs to an MCP conversation or a build, and can't be paused", b.id)
	}
	if err := b.saveVolumes(ctx); err != nil {
		return err
	}
	if err := b.pause(ctx); err != nil {
		return err
	} else if !memory {
		if err = b.moveToDisk(ctx, false, self{}); err != nil {
			return errors.Join(err, b.unpause(max(time.Until(b.Ends()), time.Nanosecond)))
		}
	} else if b.SavesMemory() {
		b.timer.Reset(b.fleet.PauseToDisk)
	}
	return nil
}

func (b *Box) pause(ctx context.Context) error {
	b.timer.Stop()
	b.attached.Lock()
	b.mu.Lock()
	b.paused.Store(true)
	b.endSession()
	b.mu.Unlock()
	b.attached.Unlock()
	// Ending a request interrupts its snippet, which then gives up its turn.
	var release func()
	b.contexts, b.kernels, release = b.Interpreter.Hold(ctx)
	defer release()
	if err := b.Pause(); err != nil {
		b.paused.Store(false)
		_ = b.Seal("it could not be paused") // the fleet logs it
		return err
	}
	b.fleet.Log.Info("sandbox paused", "sandbox", b.id, "tenant", b.Tenant)
	return nil
}

// pauseUnasked goes on though a volume can't be saved, as the sandbox then has the only copy.
func (b *Box) pauseUnasked(ctx context.Context) error {
	_ = b.saveVolumes(ctx) // it logs and records a failure
	return b.pause(ctx)
}

func (b *Box) unpause(timeout time.Duration) error {
	if err := b.Resume(); err != nil {
		return err
	}
	b.mu.Lock()
	b.session, b.endSession = context.WithCancel(b.Life())
	b.paused.Store(false)
	b.mu.Unlock()
	b.SetTimeout(timeout)
	return nil
}

// moveToDisk ends a paused sandbox, and leaves its snapshot in its place.
func (b *Box) moveToDisk(ctx context.Context, memory bool, s self) error {
	s.Volumes = b.volumeStamps()
	b.mu.Lock()
	s.Key, s.Grants, s.Began, s.Ends = b.key, maps.Clone(b.grants), b.Began, b.ends
	b.mu.Unlock()
	o, err := b.saveTo(ctx, pausedDir, b.id, "", memory, &s)
	if err != nil {
		return err
	}
	b.fleet.shelve(b.Tenant, b.id, o, nil, b.turn)
	b.close("it was paused to the disk")
	return nil
}

// shelve lists a sandbox that is on the disk. One whose snapshot doesn't open is there to be asked about, and killed.
func (f *Fleet) shelve(tenant, id string, o *origin, damage error, turn *sync.Mutex) {
	b := &Box{fleet: f, id: id, turn: turn, Tenant: tenant, Policy: policy.Default(), Ports: Ports{Public: new(false)}, grants: map[string]Tokens{}, damage: damage}
	b.paused.Store(true)
	b.timer = time.AfterFunc(time.Hour, b.expire)
	if b.timer.Stop(); damage == nil {
		r, s := o.Request, o.Self
		b.from, b.request, b.Tier, b.record, b.key = o, r, o.Tier, o.Parent, s.Key
		b.Template, b.Metadata, b.Volumes, b.Lifecycle, b.narrowing = r.Template, r.Metadata, r.Volumes, r.Lifecycle, r.Network
		b.Ports, b.Began, b.ends, b.grants = f.ports(r), s.Began, s.Ends, s.Grants
		b.Image, b.Policy.Limits = o.Image, o.Limits
	}
	f.mu.Lock()
	f.boxes[id] = b
	f.mu.Unlock()
	if damage == nil && o.Self.Stopped && !b.Lifecycle.AutoPause {
		b.timer.Reset(time.Until(b.ends))
	}
}

// Recover lists the sandboxes that an earlier server left on the disk, and clears what it left unfinished.
func (f *Fleet) Recover() error {
	err := errors.Join(os.RemoveAll(filepath.Join(f.Home, forksDir)), sandbox.SweepPool(f.Home))
	for _, kind := range []string{snapshotsDir, pausedDir} {
		tenants, listErr := os.ReadDir(filepath.Join(f.Home, kind)) // a tenant's name may end as an unfinished snapshot's does
		if !errors.Is(listErr, fs.ErrNotExist) {
			err = errors.Join(err, listErr)
		}
		for _, entry := range tenants {
			name := entry.Name()
			if entry.Type().IsRegular() {
				continue
			}
			if snapshot.Sweep(f.path(kind, name)); kind != pausedDir {
				continue
			}
			ids, listErr := snapshot.List(f.path(kind, name))
			err = errors.Join(err, listErr)
			for _, id := range ids {
				o, damage := f.open(f.path(kind, name, id))
				if damage == nil && o.Self == nil {
					damage = snapshot.Refuse("it is not of a paused sandbox")
				}
				if f.shelve(name, id, o, damage, new(sync.Mutex)); damage != nil {
					f.Log.Error("a paused sandbox can't be resumed, and is kept until it is killed", "sandbox", id, "tenant", name, "error", damage)
				}
			}
		}
	}
	return err
}

// Wake resumes the sandbox if it is paused, and returns it as it then is. It ends after timeout at the soonest.
// cold starts it from its disk alone.
func (b *Box) Wake(ctx context.Context, timeout time.Duration, cold bool) (_ *Box, resumed bool, _ error) {
	b, done, err := b.takeTurn()
	defer done()
	switch {
	case err != nil:
		return nil, false, err
	case !b.Paused():
		b.Extend(timeout)
		return b, false, nil
	case !b.OnDisk() && !cold:
		return b, true, b.unpause(timeout)
	case !b.OnDisk():
		if err := b.moveToDisk(ctx, false, self{}); err != nil {
			return nil, false, err
		} else if b, err = b.fleet.Lookup(b.id); err != nil {
			return nil, false, err
		}
	case b.damage != nil:
		return nil, false, b.damage
	case b.from.Self.Forgot && !cold:
		return nil, false, snapshot.Refuse("the server stopped while it was paused, and the %s tier saves no memory. Resume it from its disk alone", b.Tier)
	}
	f := b.fleet
	o, err := f.open(b.from.Dir) // afresh, as it may have been mended
	if err != nil {
		return nil, false, err
	}
	defer o.Close()
	o.cold, o.of = cold, b
	r := o.Request.inherit(o)
	if r.Timeout = timeout; o.Self.Stopped && timeout > 0 {
		r.Timeout = max(timeout, time.Until(b.Ends()))
	}
	next, err := f.create(ctx, tenant.Key{ID: b.key, Tenant: b.Tenant}, r)
	if err != nil {
		return nil, false, err
	}
	b.timer.Stop()
	if err := snapshot.Remove(o.Dir); err != nil {
		f.Log.Error("a resumed sandbox's snapshot could not be deleted", "sandbox", b.id, "error", err)
	}
	return next, true, nil
}

// Awake returns the sandbox for a use. One that is paused is resumed, if it asked for that.
func (b *Box) Awake(ctx context.Context) (*Box, error) {
	switch {
	case !b.Paused():
		return b, nil
	case b.from != nil && b.OnDisk() && b.from.Self.Stopped && !b.Lifecycle.AutoResume && time.Now().Before(b.Ends()):
		b, _, err := b.Wake(ctx, time.Second, false)
		return b, err
	case b.Lifecycle.AutoResume && (!b.OnDisk() || b.from.Memory != nil):
		b, _, err := b.Wake(ctx, max(b.request.Timeout, resumedFor), false)
		return b, err
	}
	return nil, cmp.Or(b.Gone(), noSandbox(b.id))
}

// expire is the timer's: a running sandbox has timed out, or a paused one has been so for long.
func (b *Box) expire() {
	now, done, err := b.takeTurn()
	defer done()
	ctx := context.Background()
	switch {
	case err != nil || now != b:
		return
	case b.Paused() && !b.OnDisk():
		if b.SavesMemory() {
			err = b.moveToDisk(ctx, true, self{})
		}
	case time.Now().Before(b.Ends()): // it may just have been extended
	case b.OnDisk() || !b.Lifecycle.AutoPause:
		b.kill("it timed out")
	default:
		if err = b.pauseUnasked(ctx); err != nil {
			b.kill("it timed out, and could not be paused")
		} else if b.Lifecycle.DiskOnly {
			err = b.moveToDisk(ctx, false, self{})
		} else if b.SavesMemory() {
			b.timer.Reset(b.fleet.PauseToDisk)
		}
	}
	if err != nil {
		b.fleet.Log.Error("a sandbox could not be paused to the disk", "sandbox", b.id, "tenant", b.Tenant, "error", err)
	}
}

// outlast moves a sandbox to the disk if its tier can, or if it is paused, and else ends it.
func (b *Box) outlast() {
	b, done, err := b.takeTurn()
	defer done()
	if err != nil {
		return
	} else if b.OnDisk() {
		b.timer.Stop()
		return
	}
	ctx, memory, paused := context.Background(), b.SavesMemory(), b.Paused()
	if !b.request.Fleeting && (memory || paused) {
		if !paused {
			err = b.pauseUnasked(ctx)
		}
		if err == nil {
			err = b.moveToDisk(ctx, memory, self{Stopped: !paused, Forgot: !memory})
		}
		if err == nil {
			return
		}
		b.fleet.Log.Error("a sandbox could not be paused to the disk", "sandbox", b.id, "tenant", b.Tenant, "error", err)
	}
	b.kill("the server stopped")
}
