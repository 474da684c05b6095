package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// A machine is a sandbox that has been started or restored. But for serving and idle, its methods are called one at a time.
type machine interface {
	// describe fills in what depends on this start.
	describe(*Description)
	// serving is false from the start of a pause, and once failure is not nil.
	serving() bool
	// failure says why the machine has died, if it has.
	failure() error
	savesMemory() bool
	lifetimeEnds() time.Time
	restrict(netrules.Narrowing) error

	idle() bool
	freezeIdle(wake func()) bool
	freeze()
	thaw()

	// pause stops it, and writes a snapshot with this name. If it fails, the machine runs on, as it does after cancelPause.
	pause(ctx context.Context, name string, how pauseOptions) error
	cancelPause()
	resume() error
	// finish stores what only the machine has of its volumes, and leaves its workload stopped.
	finish() error
	// close frees its place and its volumes. An error means that a volume may lack its last changes.
	close(why string) error
}

// pauseOptions say how a pause is saved.
type pauseOptions struct {
	memory bool
	// unbounded passes the tenant's limits on snapshots, as the sandbox would otherwise be lost.
	unbounded bool
}

// A runtime restores machines, and keeps their snapshots.
type runtime interface {
	restore(ctx context.Context, e *Entry, name string, cold bool) (machine, error)
	listPauses() ([]pauseFolder, error)
	// readPause is for one that the store doesn't know.
	readPause(tenant, name string) (Description, error)
	// removePause succeeds if there is none.
	removePause(tenant, name string) error
}

// A store has the description of each sandbox. What it has been given outlasts the process, and if durable, a power cut.
type store interface {
	put(d Description, durable bool) error
	remove(id string) error
	list() ([]Description, error)
}

type clock interface {
	now() time.Time
	// after calls f later, in a goroutine of its own.
	after(d time.Duration, f func()) (stop func() bool)
}

type realClock struct{}

func (realClock) now() time.Time { return time.Now() }

func (realClock) after(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

// An environment is all that an entry acts on. It does no I/O but through these.
type environment struct {
	runtime runtime
	store   store
	clock   clock
	log     *slog.Logger
	// standby is how long a sandbox is idle before it is frozen, or zero. pauseToDisk is how long a paused one keeps its machine.
	standby, pauseToDisk time.Duration
}

// A registry has one entry for each sandbox.
type registry struct {
	environment

	mu       sync.Mutex
	entries  map[string]*Entry
	stopping bool
}

// ErrNoSandbox is matched by the error for one that has ended, or isn't the caller's to know of.
var ErrNoSandbox = errcode.Ended.Errorf("was not found") // E2B's SDKs look for these words

func noSandbox(id string) error { return fmt.Errorf("the sandbox %.64q %w", id, ErrNoSandbox) }

func newRegistry(env environment) *registry {
	return &registry{environment: env, entries: map[string]*Entry{}}
}

func (r *registry) newEntry(d Description) *Entry {
	return &Entry{environment: &r.environment, forget: r.forget, about: d}
}

// add stores and lists a new entry, whose machine has started. If that fails, it closes the machine.
func (r *registry) add(e *Entry, m machine, timeout time.Duration) error {
	e.turn.Lock()
	defer e.turn.Unlock()
	e.update(m.describe)
	r.mu.Lock()
	stopping := r.stopping
	if !stopping {
		r.entries[e.ID()] = e
	}
	r.mu.Unlock()
	err := errStopping
	if !stopping {
		err = e.run(m, started, timeout)
	}
	if err != nil {
		_ = m.close("it could not be set up") // it has changed no volume
		r.forget(e)
	}
	return err
}

func (r *registry) forget(e *Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.entries, e.ID())
}

// Lookup returns a sandbox, which may be paused, whoever's it is. The caller must check who asks.
func (r *registry) Lookup(id string) (*Entry, error) {
	r.mu.Lock()
	e := r.entries[id]
	r.mu.Unlock()
	if e == nil || !e.listed() {
		return nil, noSandbox(id)
	}
	return e, nil
}

// Get returns a sandbox that a key may see. It may be paused.
func (r *registry) Get(key tenant.Key, id string) (*Entry, error) {
	e, err := r.Lookup(id)
	if err == nil && !key.Sees(e.Tenant()) {
		return nil, noSandbox(id)
	}
	return e, err
}

// Everyone is a key that sees all.
var Everyone = tenant.Key{Role: tenant.Operator}

// List returns the sandboxes, paused or not, that a key may see, oldest first.
func (r *registry) List(key tenant.Key) []*Entry {
	return slices.DeleteFunc(r.all(), func(e *Entry) bool { return !key.Sees(e.Tenant()) || !e.listed() })
}

func (r *registry) all() []*Entry {
	r.mu.Lock()
	all := slices.Collect(maps.Values(r.entries))
	r.mu.Unlock()
	slices.SortFunc(all, func(a, b *Entry) int { return strings.Compare(a.ID(), b.ID()) })
	return all
}

// Drain makes the fleet refuse new sandboxes.
func (r *registry) Drain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopping = true
}

func (r *registry) draining() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopping
}
