package fleet

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/interp"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/rules"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/tenant"
)

// maxVisits bounds the requests that one sandbox has under way. The last few are
// kept from its public ports' visitors, who could otherwise lock its owner out.
const maxVisits, ownersVisits = 512, 64

// A Box is a sandbox on a server. Its exported fields never change.
type Box struct {
	*sandbox.Sandbox
	Interpreter      *interp.Interpreter
	Tenant, Template string
	Policy           *policy.Policy
	Metadata         map[string]string
	Env              []string // for every command
	Ports            Ports
	Began            time.Time

	recipe *Recipe // of its template, or nil

	fleet *Fleet
	timer *time.Timer
	gone  chan struct{}

	narrowMu  sync.Mutex // held through an update
	narrowing rules.Narrowing

	mu       sync.Mutex
	ends     time.Time
	grants   map[string]Tokens // by key
	visits   int
	jobs     map[int]*Job
	unheard  []*Job // have ended, and nobody has read how
	running  int
	watchers map[string]*Watcher
	meter    meter
}

// Kill ends the sandbox, and returns when its record is sealed and its place is free.
func (b *Box) Kill(why string) {
	_ = b.CloseBecause(why) // the fleet logs it
	<-b.gone
}

// SetTimeout makes the sandbox end after a time from now, within its lifetime. Zero is the whole of that.
func (b *Box) SetTimeout(d time.Duration) { b.reschedule(d, false) }

// Extend is like SetTimeout, but never brings the end nearer.
func (b *Box) Extend(d time.Duration) { b.reschedule(d, true) }

func (b *Box) reschedule(d time.Duration, onlyLater bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ends := b.Began.Add(time.Duration(b.Policy.Limits.Lifetime))
	if d > 0 && d < time.Until(ends) {
		ends = time.Now().Add(d)
	}
	if !onlyLater || ends.After(b.ends) {
		b.ends = ends
		b.timer.Reset(time.Until(ends))
	}
}

func (b *Box) expire() {
	if !time.Now().Before(b.Ends()) { // it may just have been extended
		b.Kill("it timed out")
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
	Key string
	// Access is for commands, files and the interpreter, and Traffic for ports and the interpreter.
	Access, Traffic string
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
	if b.visits >= maxVisits || stranger && b.visits >= maxVisits-ownersVisits {
		return nil, nil, Busy{fmt.Sprintf("the sandbox has %d requests under way", b.visits), true}
	}
	b.visits++
	b.wakeMeter()
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(b.Life(), func() { cancel(b.Gone()) })
	return ctx, func() {
		stop()
		cancel(nil)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.visits--
	}, nil
}

// Gone returns why the sandbox has ended, as an error that matches [ErrNoSandbox], or nil.
func (b *Box) Gone() error {
	if why := context.Cause(b.Life()); why != nil {
		return fmt.Errorf("%w: %s", noSandbox(b.ID()), why.Error())
	}
	return nil
}
