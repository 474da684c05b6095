package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berm-sandbox/berm/internal/interp"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/rules"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/snapshot"
	"github.com/berm-sandbox/berm/internal/tenant"
)

// maxVisits bounds the requests that one sandbox has under way. The last few are
// kept from its public ports' visitors, who could otherwise lock its owner out.
const maxVisits, ownersVisits = 512, 64

// A Box is a sandbox on a server. Its exported fields never change. One that is paused to the
// disk is replaced by a Box with no Sandbox, and that by another when it is resumed.
type Box struct {
	*sandbox.Sandbox
	Interpreter      *interp.Interpreter
	Tenant, Template string
	Policy           *policy.Policy
	Metadata         map[string]string
	Env              []string // for every command
	Ports            Ports
	Began            time.Time
	Volumes          []VolumeMount

	Tier      plan.Tier
	Image     string
	Lifecycle Lifecycle

	fleet           *Fleet
	id, record, key string // the last is the id of the one that made it
	request         Request
	claim           *claim
	since           time.Time // when this Box began
	timer           *time.Timer
	// turn is held through a pause, a resume, a snapshot or a kill. All the Boxes of one id share it.
	turn   *sync.Mutex
	paused atomic.Bool
	// These are its interpreter's, while it is paused in its place.
	contexts []interp.Saved
	kernels  []*sandbox.Process
	// On the disk it has its snapshot, or why that doesn't open.
	from   *origin
	damage error

	attached attachments

	narrowMu  sync.Mutex // held through an update
	narrowing rules.Narrowing

	mu         sync.Mutex
	ends       time.Time
	session    context.Context // ends with the sandbox, or at a pause
	endSession context.CancelFunc
	grants     map[string]Tokens // by key
	visits     int
	jobs       map[int]*Job
	unheard    []*Job // have ended, and nobody has read how
	running    int
	watchers   map[string]*Watcher
	meter      meter
}

// ID stays the same through a pause. It is that of the sandbox's first record.
func (b *Box) ID() string { return b.id }

// LastRecord is the id of its newest. Each resume from the disk begins one.
func (b *Box) LastRecord() string { return cmp.Or(b.record, b.id) }

// Kill ends the sandbox, and returns when its record is sealed and its place is free.
func (b *Box) Kill(why string) {
	b, done, err := b.takeTurn()
	defer done()
	if err == nil {
		b.kill(why)
	}
}

func (b *Box) kill(why string) {
	f := b.fleet
	if !b.OnDisk() {
		_ = b.saveVolumes(context.Background()) // it logs and records a failure
		b.close(why)
	} else if err := snapshot.Remove(f.path(pausedDir, b.Tenant, b.id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.Log.Error("a paused sandbox could not be deleted", "sandbox", b.id, "error", err)
	} else {
		f.forget(b)
		f.Log.Info("sandbox ended", "sandbox", b.id, "tenant", b.Tenant, "reason", why)
	}
}

// close leaves the sandbox's processes, which have been killed, to be cleared in the background.
func (b *Box) close(why string) {
	_ = b.Seal(why) // the fleet logs it
	b.fleet.forget(b)
}

// SetTimeout makes the sandbox end after a time from now, within its lifetime. Zero is the whole of that.
func (b *Box) SetTimeout(d time.Duration) { b.reschedule(d, false) }

// Extend is like SetTimeout, but never brings the end nearer.
func (b *Box) Extend(d time.Duration) { b.reschedule(d, true) }

func (b *Box) reschedule(d time.Duration, onlyLater bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Paused() {
		return
	}
	lifetime := time.Duration(b.Policy.Limits.Lifetime)
	if b.Lifecycle.AutoPause { // the end of the lifetime waits for nothing
		lifetime -= min(lastSave, lifetime/4)
	}
	ends := b.since.Add(lifetime + b.PausedFor())
	if d > 0 && d < time.Until(ends) {
		ends = time.Now().Add(d)
	}
	if !onlyLater || ends.After(b.ends) {
		b.ends = ends
		b.timer.Reset(time.Until(ends))
	}
}

// Ends returns when the sandbox will time out.
func (b *Box) Ends() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ends
}

// Narrow replaces what was asked of the network.
func (b *Box) Narrow(n rules.Narrowing) error {
	filter, err := newFilter(b.Policy, n)
	if err != nil {
		return err
	}
	b.narrowMu.Lock()
	defer b.narrowMu.Unlock()
	if b.Paused() { // its snapshot may have the last narrowing already, and it would come back with that
		return b.Gone()
	}
	if err = b.Restrict(filter); err == nil {
		b.narrowing = n
	}
	return err
}

// Narrowing returns what was last asked of the network, with no header's value.
func (b *Box) Narrowing() rules.Narrowing {
	b.narrowMu.Lock()
	defer b.narrowMu.Unlock()
	n := b.narrowing
	n.Headers = map[string]map[string]string{}
	for host, headers := range b.narrowing.Headers {
		n.Headers[host] = map[string]string{}
		for name := range headers {
			n.Headers[host][name] = "(hidden)"
		}
	}
	return n
}

// Tokens let their holder use one sandbox, for as long as the key that got them is good.
type Tokens struct {
	Key string `json:"key"`
	// Access is for commands, files and the interpreter, and Traffic for ports and the interpreter.
	Access  string `json:"access"`
	Traffic string `json:"traffic"`
}

// Grant returns a key's tokens.
func (b *Box) Grant(key tenant.Key) Tokens {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.grants[key.ID]; !ok {
		b.grants[key.ID] = Tokens{key.ID, strings.ToLower(rand.Text()), strings.ToLower(rand.Text())}
	}
	return b.grants[key.ID]
}

// Granted returns the id of the key for whose tokens proof gives what was presented, or "".
func (b *Box) Granted(presented string, proof func(Tokens) string) string {
	b.mu.Lock()
	grants := slices.Collect(maps.Values(b.grants))
	b.mu.Unlock()
	for _, t := range grants {
		if subtle.ConstantTimeCompare([]byte(proof(t)), []byte(presented)) == 1 {
			return t.Key
		}
	}
	return ""
}

// Visit admits a request. The context ends with the sandbox too, and leave must be called.
func (b *Box) Visit(ctx context.Context, stranger bool) (_ context.Context, leave func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Paused() {
		return nil, nil, b.Gone()
	}
	if b.visits >= maxVisits || stranger && b.visits >= maxVisits-ownersVisits {
		return nil, nil, Busy{fmt.Sprintf("the sandbox has %d requests under way", b.visits), true}
	}
	b.visits++
	b.wakeMeter()
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(b.session, func() { cancel(b.Gone()) })
	return ctx, func() {
		stop()
		cancel(nil)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.visits--
	}, nil
}

// Gone returns why the sandbox has ended or is paused, as an error that matches [ErrNoSandbox], or nil.
func (b *Box) Gone() error {
	if b.Paused() {
		return fmt.Errorf("%w: it is paused, and must be resumed first", noSandbox(b.id))
	}
	if why := context.Cause(b.Life()); why != nil {
		return fmt.Errorf("%w: %s", noSandbox(b.ID()), why.Error())
	}
	return nil
}
