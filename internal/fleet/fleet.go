// Package fleet is a server's live sandboxes. It decides who may have one, narrows the
// ceiling to each request, keeps tenants apart, and ends what has run out of time.
//
// It trusts the operator's configuration, and that a key it is given was authenticated.
// It trusts no request, and no sandbox.
package fleet

import (
	"cmp"
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/egress"
	"github.com/berm-sandbox/berm/internal/interp"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/rules"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/snapshot"
	"github.com/berm-sandbox/berm/internal/tenant"
	"github.com/berm-sandbox/berm/internal/tier"
)

// A Config is the operator's.
type Config struct {
	// Options are those of every sandbox. Their policy is the ceiling, and their Home is set.
	sandbox.Options
	DB  *tenant.DB
	Log *slog.Logger
	// MaxSandboxes bounds those of all tenants together.
	MaxSandboxes int
	// Overcommit is how many times the host's memory the sandboxes' caps may add up to.
	Overcommit float64
	// PublicPorts lets a sandbox's ports be reached with no token, unless it says otherwise.
	PublicPorts bool
	Volumes     VolumeConfig
	// PoolSize is how many of each kind wait. PauseToDisk is how long a paused one keeps its memory in use.
	PoolSize    int
	PauseToDisk time.Duration
	// MaxSaved bounds the disk that one tenant's snapshots and paused sandboxes take. Zero is no bound.
	MaxSaved policy.Size
	// Pods says that the tiers are a cluster's.
	Pods bool
}

// A Fleet is safe for concurrent use.
type Fleet struct {
	Config
	// Started and Refused count since the start.
	Started, Refused atomic.Int64

	saving   atomic.Int64 // the most that the snapshots under way may take
	lastRoom atomic.Pointer[reading]
	starting chan struct{} // a place for each start under way
	alive    sync.WaitGroup
	volumes  lazyStore
	sealer   func() (cipher.AEAD, error)

	templates shelf
	recent    snapshot.Recent

	mu        sync.Mutex
	boxes     map[string]*Box
	claims    map[*claim]bool
	repeats   map[[2]string]*repeat // by tenant and idempotency key
	approvals []*Approval
	stopping  bool
}

// New returns an empty fleet.
func New(c Config) *Fleet {
	starts := 2 * runtime.NumCPU()
	if c.Pods { // which mostly wait
		starts = 256
	}
	return &Fleet{Config: c, sealer: sync.OnceValues(func() (cipher.AEAD, error) { return c.DB.Sealer() }), starting: make(chan struct{}, starts),
		boxes: map[string]*Box{}, claims: map[*claim]bool{}, repeats: map[[2]string]*repeat{}}
}

// A repeat is a create that a client may send again.
type repeat struct {
	done chan struct{}
	box  *Box
}

// Create starts a sandbox for an agent's key. ctx bounds the start alone.
func (f *Fleet) Create(ctx context.Context, key tenant.Key, r Request) (*Box, error) {
	if r.Idempotency == "" {
		return f.create(ctx, key, r)
	}
	name, own := [2]string{key.Tenant, r.Idempotency}, &repeat{done: make(chan struct{})}
	for {
		f.mu.Lock()
		first := cmp.Or(f.repeats[name], own)
		f.repeats[name] = first
		f.mu.Unlock()
		if first == own {
			break
		}
		if <-first.done; first.box != nil {
			return first.box, nil
		}
	}
	defer close(own.done)
	forget := func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.repeats, name)
	}
	var err error
	if own.box, err = f.create(ctx, key, r); err != nil {
		forget()
		return nil, err
	}
	context.AfterFunc(own.box.Life(), forget)
	return own.box, nil
}

func (f *Fleet) ports(r Request) Ports {
	r.Ports.Public = new(f.PublicPorts && *cmp.Or(r.Ports.Public, new(true)))
	return r.Ports
}

func (f *Fleet) create(ctx context.Context, key tenant.Key, r Request) (*Box, error) {
	r, done, err := f.complete(key, r)
	defer done()
	if err != nil {
		return nil, err
	}
	o, t, filter, err := f.narrow(key, r)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	b := &Box{fleet: f, key: key.ID, turn: new(sync.Mutex), request: r, Tenant: t.Name, Template: r.Template, Metadata: r.Metadata, Ports: f.ports(r),
		Policy: o.Policy, Volumes: r.Volumes, Lifecycle: r.Lifecycle, Began: now, since: now, narrowing: r.Network,
		grants: map[string]Tokens{}, jobs: map[int]*Job{}, watchers: map[string]*Watcher{}}
	if b.request.from = nil; r.resumes() {
		b.request.Limits, b.request.Ports = r.Limits.Lower(b.Policy.Limits), b.Ports // for its forks
		b.narrowing = r.Network.Within(b.Policy)
		old := r.from.of
		old.mu.Lock()
		b.id, b.turn, b.Began, b.grants = old.id, old.turn, old.Began, maps.Clone(old.grants)
		old.mu.Unlock()
	}
	if err := b.start(ctx, o, t); err != nil {
		return nil, err
	}
	err = b.furnish(ctx, r, filter)
	f.mu.Lock()
	if f.stopping {
		err = errStopping
	} else if err == nil {
		f.boxes[b.id] = b
	}
	f.mu.Unlock()
	context.AfterFunc(b.Life(), func() { f.retire(b) })
	if err == nil {
		b.SetTimeout(r.Timeout)
		err = b.startUp(ctx, r.recipe)
	}
	if err != nil {
		b.close("it could not be set up")
		return nil, err
	}
	f.Started.Add(1)
	f.Log.Info("sandbox started", "sandbox", b.id, "tenant", t.Name, "key", key.ID, "tier", b.Tier, "ms", time.Since(b.since).Milliseconds())
	return b, nil
}

// start admits the box, and gives it its sandbox.
func (b *Box) start(ctx context.Context, o sandbox.Options, t tenant.Tenant) (err error) {
	f, placed := b.fleet, false
	o.Approve = func(ctx context.Context, a egress.Approval) error { return f.ask(ctx, b, a) }
	o.Admit = func(p *plan.Plan) (err error) {
		if b.claim, err = f.admit(t, p); err != nil {
			f.Refused.Add(1)
			return err
		}
		select {
		case f.starting <- struct{}{}:
			placed = true
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if b.Sandbox, err = sandbox.Start(ctx, o); placed {
		<-f.starting
	}
	if errors.Is(err, tier.ErrFull) {
		if err = (Busy{Reason: err.Error()}); f.Pool != nil {
			f.Pool.Shed()
		}
		f.Refused.Add(1)
	} else if errors.Is(err, tier.ErrAway) {
		f.Log.Warn("a sandbox can't be started", "tenant", t.Name, "error", err) // it has the API server's address
		err = Busy{Reason: tier.ErrAway.Error() + "; the server's log has the cause"}
		f.Refused.Add(1)
	}
	if err != nil && b.claim != nil {
		f.forget(b)
		f.alive.Done()
	} else if err == nil {
		b.record, b.Tier, b.Image = b.Sandbox.ID(), b.Plan().Tier, b.Plan().Image
		b.id = cmp.Or(b.id, b.record)
	}
	return err
}

func (b *Box) furnish(ctx context.Context, r Request, filter *rules.Filter) error {
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		b.Env = append(b.Env, name+"="+r.Env[name])
	}
	b.Env = append(b.Env, "E2B_SANDBOX=true", "E2B_SANDBOX_ID="+b.id, "E2B_TEMPLATE_ID="+b.Template)
	b.Interpreter = interp.New(b.Sandbox, b.Env)
	b.session, b.endSession = context.WithCancel(b.Life())
	b.timer = time.AfterFunc(time.Hour, b.expire)
	b.timer.Stop()
	owner := audit.Owner{Tenant: b.Tenant, Key: b.key, Template: r.Template}
	if b.id != b.record {
		owner.Sandbox = b.id
	}
	err := errors.Join(b.fleet.DB.Own(b.record, b.Tenant), b.Record(owner))
	if err == nil && filter != nil {
		err = b.Restrict(filter)
	}
	if err == nil && r.from != nil {
		err = b.takeOver(r.from)
	} else if err == nil && r.Template == InterpreterTemplate {
		_, warm := interp.Warm(b.Policy.Limits, r.Env)
		err = b.Interpreter.Adopt(warm)
		go b.Interpreter.List()[0].Warm(b.Life()) //nolint:errcheck // the first snippet meets the same error
	}
	if err != nil {
		return err
	}
	if r.resumes() {
		return b.attachVolumes(ctx, r.from.Self.Volumes)
	}
	return b.attachVolumes(ctx, nil)
}

// forget frees a box's place. It may be called again.
func (f *Fleet) forget(b *Box) {
	if b.timer != nil {
		b.timer.Stop()
		b.releaseVolumes()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.claims, b.claim); f.boxes[b.id] == b {
		delete(f.boxes, b.id)
	}
}

func (f *Fleet) retire(b *Box) {
	defer f.alive.Done()
	if err := b.Close(); err != nil {
		f.Log.Error("a sandbox did not end cleanly", "sandbox", b.id, "error", err)
	}
	f.forget(b)
	f.Log.Info("sandbox ended", "sandbox", b.id, "tenant", b.Tenant, "reason", context.Cause(b.Life()))
}

// ErrNoSandbox is matched by the error for one that has ended, or isn't the caller's to know of.
var ErrNoSandbox = errors.New("was not found") // E2B's SDKs look for these words

// Lookup returns a sandbox, which may be paused, whoever's it is. The caller must check who asks.
func (f *Fleet) Lookup(id string) (*Box, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if b := f.boxes[id]; b != nil && !b.ended() {
		return b, nil
	}
	return nil, noSandbox(id)
}

func (b *Box) ended() bool { return !b.OnDisk() && b.Life().Err() != nil }

func noSandbox(id string) error { return fmt.Errorf("the sandbox %.64q %w", id, ErrNoSandbox) }

// Get returns a sandbox that a key may see. It may be paused.
func (f *Fleet) Get(key tenant.Key, id string) (*Box, error) {
	b, err := f.Lookup(id)
	if err == nil && !key.Sees(b.Tenant) {
		return nil, noSandbox(id)
	}
	return b, err
}

// Everyone is a key that sees all.
var Everyone = tenant.Key{Role: tenant.Operator}

// List returns the sandboxes, paused or not, that a key may see, oldest first.
func (f *Fleet) List(key tenant.Key) []*Box {
	f.mu.Lock()
	all := slices.Collect(maps.Values(f.boxes))
	f.mu.Unlock()
	all = slices.DeleteFunc(all, func(b *Box) bool { return !key.Sees(b.Tenant) || b.ended() })
	slices.SortFunc(all, func(a, b *Box) int { return strings.Compare(a.ID(), b.ID()) })
	return all
}

// Drain makes the fleet refuse new sandboxes.
func (f *Fleet) Drain() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopping = true
}

// Stop pauses to the disk the sandboxes that it can, and ends the rest. It returns when their records are sealed.
func (f *Fleet) Stop() {
	if f.Drain(); f.Pool != nil {
		f.Pool.Close()
	}
	var all sync.WaitGroup
	saving := make(chan struct{}, 4*runtime.NumCPU())
	for _, b := range f.List(Everyone) {
		all.Go(func() {
			saving <- struct{}{}
			defer func() { <-saving }()
			b.outlast()
		})
	}
	all.Wait()
	f.alive.Wait()
}
