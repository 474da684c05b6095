package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/interpreter"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/server/volume"
)

// maxRequests bounds the requests that one sandbox has under way. The last few are
// kept from its public ports' visitors, who could otherwise lock its owner out.
const maxRequests, ownerRequests = 512, 64

// An Instance is an entry's machine, from one start or restore until that ends, with the requests, jobs and watchers
// that use it. Its exported fields never change.
type Instance struct {
	*sandbox.Sandbox
	Entry       *Entry
	Interpreter *interpreter.Interpreter
	Policy      *policy.Policy
	Env         []string // for every command
	Ports       Ports

	fleet       *Fleet
	id, tenant  string
	request     Request // as it was at the start
	reservation *reservation
	volumes     []sandbox.Volume
	leases      []*volume.Lease // one for each of volumes
	since       time.Time
	// closed is set from the start of a pause until its end, and while it is, no request is let in.
	closed atomic.Bool
	// These are its interpreter's, while it is paused.
	contexts []interpreter.Saved
	kernels  []*sandbox.Process
	// lastLoad is from before its last save. Its entry's turn guards these three.
	lastLoad sandbox.Load

	mu         sync.Mutex
	session    context.Context // ends with the sandbox, or at a pause
	endSession context.CancelFunc
	requests   int
	jobs       map[int]*Job
	unread     []*Job // have ended, and nobody has read how
	running    int
	watchers   map[string]*Watcher
	meter      meter
}

// Awake returns the sandbox's machine, for a call. One that is paused is resumed, if it asked for that.
func (e *Entry) Awake(ctx context.Context) (*Instance, error) {
	m, err := e.awake(ctx)
	b, _ := m.(*Instance)
	return b, err
}

// Instance returns the sandbox's machine, paused or not, or nil if it has none. It wakes nothing.
func (e *Entry) Instance() *Instance {
	e.mu.Lock()
	defer e.mu.Unlock()
	b, _ := e.machine.(*Instance)
	return b
}

// ID is its entry's.
func (b *Instance) ID() string { return b.id }

// Kill ends the sandbox, which must have no volume.
func (b *Instance) Kill(why string) { _ = b.Entry.Kill(why, true) }

// BeginRequest admits a request. The context ends with the sandbox too, and leave must be called.
func (b *Instance) BeginRequest(ctx context.Context, stranger bool) (_ context.Context, leave func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return nil, nil, errPaused(b.id)
	}
	if b.requests >= maxRequests || stranger && b.requests >= maxRequests-ownerRequests {
		return nil, nil, errcode.OverQuota.Errorf("the sandbox has %d requests under way", b.requests)
	}
	b.requests++
	b.wakeMeter()
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(b.session, func() { cancel(b.Gone()) })
	return ctx, func() {
		stop()
		cancel(nil)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.requests--
	}, nil
}

// Gone returns why the sandbox has ended or is paused, as an error that matches [ErrNoSandbox], or nil.
func (b *Instance) Gone() error {
	if b.closed.Load() {
		return errPaused(b.id)
	}
	if why := b.failure(); why != nil {
		return fmt.Errorf("%w: %s", noSandbox(b.id), why.Error())
	}
	return nil
}

func (b *Instance) openSession() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.session, b.endSession = context.WithCancel(b.Life())
	b.closed.Store(false)
}

func (b *Instance) closeSession() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed.Store(true)
	b.endSession()
}

// The rest implements machine.

func (b *Instance) describe(d *Description) {
	if d.Record == b.Sandbox.ID() { // it is resumed in its place, and may have been narrowed since its start
		return
	}
	p := b.Plan()
	d.ID, d.Record, d.Request, d.Ports = b.id, b.Sandbox.ID(), b.request, b.Ports
	d.Tier, d.Image, d.PolicyImage, d.Limits, d.Online = p.Tier, p.Image, b.Policy.Image, b.Policy.Limits, len(b.Policy.Network.Allow) > 0
}

func (b *Instance) serving() bool               { return !b.closed.Load() && b.failure() == nil }
func (b *Instance) failure() error              { return context.Cause(b.Life()) }
func (b *Instance) savesMemory() bool           { return b.Snapshots.SavesMemory() }
func (b *Instance) lifetimeEnds() time.Time     { return b.LifetimeEnds() }
func (b *Instance) freezeIdle(wake func()) bool { return b.Freezer.FreezeIdle(wake) }
func (b *Instance) thaw()                       { b.Freezer.Thaw() }
func (b *Instance) finish() error               { return b.Freezer.FinishCopies() }

// idle stores the volumes first, as no timed save wakes a sandbox.
func (b *Instance) idle() bool { return b.Freezer.Idle() && b.Volumes.Store() == nil }

func (b *Instance) restrict(n netrules.Narrowing) error {
	filter, err := newFilter(b.Policy, n)
	if err != nil {
		return err
	}
	return b.Network.Restrict(filter)
}

func (b *Instance) freeze() {
	b.closeSession()
	_ = b.Freezer.Freeze() // if it has ended, its entry hears of that
}

func (b *Instance) pause(ctx context.Context, name string, how pauseOptions) error {
	release, err := b.reserveRoom(ctx, pausedDir, how)
	if err != nil {
		return err
	}
	defer release()
	b.closeSession()
	// Ending a request interrupts its snippet, which then gives up its turn.
	var releaseInterpreter func()
	b.contexts, b.kernels, releaseInterpreter = b.Interpreter.Hold(ctx)
	err = b.Freezer.Pause()
	if releaseInterpreter(); err == nil {
		// Its client may give up meanwhile, but a pause that has cut the others' streams is finished.
		err = b.saveTo(context.WithoutCancel(ctx), pausedDir, name, "", how.memory)
	}
	if err != nil {
		b.cancelPause()
	}
	if errcode.Of(err) == errcode.GuestFailed { // about its files
		return errcode.Conflict.Errorf("the sandbox can't be paused: %.300s", err.Error())
	}
	return wrapDiskError(err)
}

func (b *Instance) cancelPause() {
	b.Freezer.CancelPause()
	b.openSession()
}

func (b *Instance) resume() error {
	err := b.Freezer.Resume()
	if err == nil {
		b.openSession()
	}
	return wrapDiskError(err)
}

// close leaves the sandbox's processes to be cleared in the background, unless they could still be writing to a volume.
func (b *Instance) close(why string) (err error) {
	f := b.fleet
	if time.Until(b.LifetimeEnds()) <= 0 && !b.closed.Load() {
		b.Expire()
	}
	_ = b.Seal(why) // it is logged below
	if len(b.volumes) > 0 {
		if err = b.AwaitGone(); !sandbox.DiskFailed(err) {
			err = nil
		}
		if b.Crashed() && b.Volumes.HasCopies() {
			f.Log.Error("a sandbox was lost, so its volumes are as its last command left them", "sandbox", b.id, "tenant", b.tenant)
		}
	}
	b.releaseVolumes()
	f.releaseReservation(b.reservation)
	go func() {
		defer f.alive.Done()
		if err := b.Close(); err != nil {
			f.Log.Error("a sandbox did not end cleanly", "sandbox", b.id, "error", err)
		}
	}()
	if err != nil {
		return errors.Join(errors.New("a volume's last changes may not be on the disk"), wrapDiskError(err))
	}
	return nil
}
