// Package fleet is a server's live sandboxes. It decides who may have one, narrows the
// ceiling to each request, keeps tenants apart, and ends what has run out of time.
//
// It trusts the operator's configuration, and that a key it is given was authenticated.
// It trusts no request, and no sandbox.
package fleet

import (
	"cmp"
	"context"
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
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/tenant"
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
}

// A Fleet is safe for concurrent use.
type Fleet struct {
	Config
	// Started and Refused count since the start.
	Started, Refused atomic.Int64

	starting chan struct{} // a place for each start under way
	alive    sync.WaitGroup

	templates shelf

	mu        sync.Mutex
	boxes     map[string]*Box
	claims    map[*claim]bool
	repeats   map[[2]string]*repeat // by tenant and idempotency key
	approvals []*Approval
	stopping  bool
}

// New returns an empty fleet.
func New(c Config) *Fleet {
	return &Fleet{Config: c, starting: make(chan struct{}, 2*runtime.NumCPU()),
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

func (f *Fleet) create(ctx context.Context, key tenant.Key, r Request) (_ *Box, err error) {
	r, release := f.withTemplate(key, r)
	defer release()
	o, t, filter, err := f.narrow(key, r)
	if err != nil {
		return nil, err
	}
	b := &Box{fleet: f, Tenant: t.Name, Template: r.Template, Metadata: r.Metadata, Ports: r.Ports, Policy: o.Policy,
		Began: time.Now(), narrowing: r.Network, grants: map[string]Tokens{}, jobs: map[int]*Job{}, watchers: map[string]*Watcher{}, gone: make(chan struct{})}
	b.recipe = r.recipe
	b.Ports.Public = new(f.PublicPorts && *cmp.Or(r.Ports.Public, new(true)))
	o.Approve = func(ctx context.Context, a egress.Approval) error { return f.ask(ctx, b, a) }
	var held *claim
	placed := false
	o.Admit = func(p *plan.Plan) (err error) {
		if held, err = f.admit(t, p); err != nil {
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
	b.Sandbox, err = sandbox.Start(ctx, o)
	if placed {
		<-f.starting
	}
	if err != nil {
		f.release(held)
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		b.Env = append(b.Env, name+"="+r.Env[name])
	}
	b.Env = append(b.Env, "E2B_SANDBOX=true", "E2B_SANDBOX_ID="+b.ID(), "E2B_TEMPLATE_ID="+b.Template)
	b.Interpreter = interp.New(b.Sandbox, b.Env)
	b.timer = time.AfterFunc(time.Hour, b.expire)
	b.SetTimeout(r.Timeout)
	if err = errors.Join(f.DB.Own(b.ID(), t.Name), b.Record(audit.Owner{Tenant: t.Name, Key: key.ID, Template: r.Template})); err == nil && filter != nil {
		err = b.Restrict(filter)
	}

	f.mu.Lock()
	if f.boxes[b.ID()] = b; f.stopping {
		err = errStopping
	}
	f.mu.Unlock()
	context.AfterFunc(b.Life(), func() { f.retire(b, held) })
	if err == nil {
		err = b.startUp(ctx)
	}
	if err != nil {
		b.Kill("it could not be set up")
		return nil, err
	}
	f.Started.Add(1)
	f.Log.Info("sandbox started", "sandbox", b.ID(), "tenant", t.Name, "key", key.ID, "tier", b.Plan().Tier, "ms", time.Since(b.Began).Milliseconds())
	if r.Template == InterpreterTemplate {
		go b.Interpreter.List()[0].Warm(b.Life()) //nolint:errcheck // the first snippet meets the same error
	}
	return b, nil
}

func (f *Fleet) retire(b *Box, held *claim) {
	b.timer.Stop()
	if err := b.Close(); err != nil {
		f.Log.Error("a sandbox did not end cleanly", "sandbox", b.ID(), "error", err)
	}
	f.mu.Lock()
	delete(f.boxes, b.ID())
	f.mu.Unlock()
	f.Log.Info("sandbox ended", "sandbox", b.ID(), "tenant", b.Tenant, "reason", context.Cause(b.Life()))
	f.release(held)
	close(b.gone)
}

// ErrNoSandbox is matched by the error for one that has ended, or isn't the caller's to know of.
var ErrNoSandbox = errors.New("was not found") // E2B's SDKs look for these words

// Lookup returns a live sandbox, whoever's it is. The caller must check who asks.
func (f *Fleet) Lookup(id string) (*Box, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if b := f.boxes[id]; b != nil && b.Life().Err() == nil {
		return b, nil
	}
	return nil, noSandbox(id)
}

func noSandbox(id string) error { return fmt.Errorf("the sandbox %.64q %w", id, ErrNoSandbox) }

// Get returns a live sandbox that a key may see.
func (f *Fleet) Get(key tenant.Key, id string) (*Box, error) {
	b, err := f.Lookup(id)
	if err == nil && !key.Sees(b.Tenant) {
		return nil, noSandbox(id)
	}
	return b, err
}

// Everyone is a key that sees all.
var Everyone = tenant.Key{Role: tenant.Operator}

// List returns the live sandboxes that a key may see, oldest first.
func (f *Fleet) List(key tenant.Key) []*Box {
	f.mu.Lock()
	all := slices.Collect(maps.Values(f.boxes))
	f.mu.Unlock()
	all = slices.DeleteFunc(all, func(b *Box) bool { return !key.Sees(b.Tenant) || b.Life().Err() != nil })
	slices.SortFunc(all, func(a, b *Box) int { return strings.Compare(a.ID(), b.ID()) })
	return all
}

// Drain makes the fleet refuse new sandboxes.
func (f *Fleet) Drain() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopping = true
}

// Stop ends every sandbox, and returns when their records are sealed.
func (f *Fleet) Stop() {
	f.Drain()
	for _, b := range f.List(Everyone) {
		go b.Kill("the server stopped")
	}
	f.alive.Wait()
}
