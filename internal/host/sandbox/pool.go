package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/host/snapshot"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

const (
	maxShelves = 32
	// A shelf that keeps running out grows to so many times the pool's size.
	maxGrowth = 16
	// Each tidying halves a shelf that hasn't run out, and drops what has died, or has waited or gone unwanted for too long.
	tidyEvery = time.Minute
	maxWait   = 15 * time.Minute
	// A task that has just taken a sandbox gets a head start before its place is filled: half of what that takes, within these.
	minHeadStart, maxHeadStart = 25 * time.Millisecond, 250 * time.Millisecond
	// Pods take no CPU from the tasks, and seconds to start, so a shelf has several made at once.
	maxFilling = 16
	// A cluster that is full is asked again after so long.
	fullWait = 30 * time.Second
)

// A Pool keeps sandboxes that have booted, frozen, for [Options.Pool]. None has run anything but berm's own
// programs, and each is given out once. It is safe for concurrent use.
type Pool struct {
	PoolOptions
	life    context.Context
	end     context.CancelFunc
	work    sync.WaitGroup
	poke    chan struct{}
	offered atomic.Pointer[offered]

	mu           sync.Mutex
	shelves      map[string]*shelf
	hits, misses int64
}

// PoolOptions are a pool's.
type PoolOptions struct {
	// Home is the state folder, in which there may be one pool.
	Home string
	// Size is how many of each kind wait, before demand calls for more.
	Size int
	// Room reports whether the host can spare the memory for one more, which may grow to a size.
	Room func(policy.Size) bool
	// Failed hears why one could not be made. Its kind is then no longer kept, unless the trouble is a cluster's.
	Failed func(error)
}

// A shelf has the sandboxes of one kind.
type shelf struct {
	*task
	plan *plan.Plan
	// edition is that of the image and the mounts. A shelf doesn't outlive it.
	edition string
	// golden is a snapshot of one of them, if that is the quicker way to get more. It is the filler's.
	golden  *snapshot.Snapshot
	carried []Carried // in it

	ready        []*machine // oldest first
	want         int
	filling      int
	kept         bool // however little it is used
	ranOut       bool
	used, missed time.Time
	fillsAfter   time.Time
	fillTook     time.Duration
	dropped      bool
}

// NewPool starts an empty one, which must be closed.
func NewPool(o PoolOptions) *Pool {
	p := &Pool{PoolOptions: o, poke: make(chan struct{}, 1), shelves: map[string]*shelf{}}
	p.life, p.end = context.WithCancel(context.Background())
	p.work.Go(p.run)
	return p
}

func poolDir(home string) string { return filepath.Join(home, "cache", "pool") }

// SweepPool deletes what a pool left in a state folder by a crash. None may be open there.
func SweepPool(home string) error { return os.RemoveAll(poolDir(home)) }

// kind returns what sandboxes must have in common to stand in for each other, or "" if this task's can't wait.
func (t *task) kind(p *plan.Plan, im *image.Image) (kind, edition string) {
	// A VM's or a pod's mounts are copies, which would go stale. A GPU is too dear to stand idle.
	if t.From != nil || t.Module != nil || t.gpu != nil || p.Traits().CopiesMounts && len(t.Mounts) > 0 {
		return "", ""
	}
	// An interpreter writes in its home as it starts, and a volume's mount is read-only until it is claimed.
	if t.Warm != nil && slices.ContainsFunc(t.live, func(at string) bool { return at == image.Home || strings.HasPrefix(at, image.Home+"/.") }) {
		return "", ""
	}
	edition = im.Edition()
	for _, m := range t.Mounts {
		var info syscall.Stat_t
		_ = syscall.Stat(m.Host, &info) // the boot says if it has gone
		edition += fmt.Sprint(" ", info.Dev, info.Ino)
	}
	l, tenant, warm := t.Policy.Limits, "", ""
	if t.Purse.Apart { // clones of one snapshot have the same addresses, which another tenant shouldn't know
		tenant = t.Purse.Tenant
	}
	if t.Warm != nil {
		warm = t.Warm.Name + " " + t.User
	}
	return fmt.Sprintf("%q %v %d %d %d %v %q %q", []string{string(p.Tier), im.Name, t.Disk, tenant, warm}, l.CPUs, l.Memory, l.Disk, l.Pids, t.online(), t.request.Mounts, t.live), edition
}

// Keep has the pool hold sandboxes for such a task, before any is asked for.
func (p *Pool) Keep(ctx context.Context, o Options) error {
	t, err := prepare(o)
	if err != nil {
		return err
	}
	planned := t.provenPlan(ctx)
	if err := planned.Refusal(); err != nil {
		return err
	}
	im, err := t.openImage(ctx, planned)
	if err != nil {
		return err
	}
	defer im.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.shelf(t, planned, im); s != nil {
		s.kept, s.want = true, max(s.want, p.Size)
	}
	return nil
}

// shelf must be called with p.mu held. It returns nil for a kind that isn't kept.
func (p *Pool) shelf(t *task, planned *plan.Plan, im *image.Image) *shelf {
	kind, edition := t.kind(planned, im)
	s := p.shelves[kind]
	if kind == "" || p.life.Err() != nil || s == nil && !p.makeRoom() {
		return nil
	}
	if s == nil || s.edition != edition {
		fresh := &shelf{task: t, plan: planned, edition: edition}
		if s != nil {
			fresh.kept, fresh.want = s.kept, s.want
			p.drop(s)
		}
		s, p.shelves[kind] = fresh, fresh
	}
	s.used = time.Now()
	p.wake()
	return s
}

func (p *Pool) wake() {
	select {
	case p.poke <- struct{}{}:
	default:
	}
}

// makeRoom drops the shelf that has gone unused the longest, if there must be one fewer, and reports whether there is room.
func (p *Pool) makeRoom() bool {
	others := slices.DeleteFunc(slices.Collect(maps.Values(p.shelves)), func(s *shelf) bool { return s.kept })
	if len(p.shelves) >= maxShelves && len(others) > 0 {
		p.drop(slices.MinFunc(others, func(a, b *shelf) int { return a.used.Compare(b.used) }))
	}
	return len(p.shelves) < maxShelves
}

// take returns a machine that is awake, or nil. A nil pool is an empty one.
func (p *Pool) take(t *task, planned *plan.Plan, im *image.Image) *machine {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shelf(t, planned, im)
	for s != nil && len(s.ready) > 0 {
		m := s.ready[0]
		s.ready, s.fillsAfter = s.ready[1:], time.Now().Add(min(max(s.fillTook/2, minHeadStart), maxHeadStart))
		if m.alive() && m.thaw() == nil {
			p.hits++
			return m
		}
		p.discard(m)
	}
	if p.misses++; s != nil {
		// A kind that is asked for once isn't worth keeping.
		if s.ranOut || s.want > 0 {
			s.want = min(max(2*s.want, p.Size), maxGrowth*p.Size)
		}
		s.ranOut, s.missed = true, time.Now()
	}
	return nil
}

func (p *Pool) discard(machines ...*machine) {
	for _, m := range machines {
		p.work.Go(m.discard)
	}
}

// drop must be called with p.mu held.
func (p *Pool) drop(s *shelf) {
	p.discard(s.ready...)
	s.ready, s.dropped = nil, true
	maps.DeleteFunc(p.shelves, func(_ string, other *shelf) bool { return other == s })
}

// run fills one place at a time, so that the pool never takes more than a core from the tasks, unless it is with pods.
func (p *Pool) run() {
	tidy := time.NewTicker(tidyEvery)
	defer tidy.Stop()
	var golden []*shelf
	for {
		golden = slices.DeleteFunc(golden, p.retire)
		if p.life.Err() != nil {
			return
		}
		s, wait := p.next()
		if s != nil && wait <= 0 {
			if s.plan.Traits().Remote {
				p.work.Go(func() { p.fill(s); p.wake() })
			} else if p.fill(s); s.golden != nil && !slices.Contains(golden, s) {
				golden = append(golden, s)
			}
			wait = 0
		}
		select {
		case <-p.life.Done():
		case <-p.poke:
		case <-time.After(wait):
		case <-tidy.C:
			p.tidy()
		}
	}
}

// retire deletes a shelf's snapshot, if the shelf has been dropped.
func (p *Pool) retire(s *shelf) bool {
	p.mu.Lock()
	dropped := s.dropped
	p.mu.Unlock()
	if dropped {
		s.golden.Close()
		_ = snapshot.Remove(s.golden.Dir) // or else the next pool does
	}
	return dropped
}

// next returns the shelf to fill, and how long to wait first. If that is no time, the caller must fill it.
func (p *Pool) next() (next *shelf, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		if len(s.ready)+s.filling < s.want && s.filling < maxFilling && (next == nil || len(s.ready) < len(next.ready) || len(s.ready) == len(next.ready) && s.Warm == nil) {
			next = s
		}
	}
	if next == nil {
		return nil, tidyEvery
	}
	if wait = time.Until(next.fillsAfter); wait <= 0 {
		next.filling++
	}
	return next, wait
}

func (p *Pool) fill(s *shelf) {
	var m *machine
	var err error
	p.mu.Lock()
	c, began, hurried := s.plan.Ceilings, time.Now(), time.Since(s.missed) < maxHeadStart
	p.mu.Unlock()
	if s.plan.Traits().Remote || p.Room(max(c.MemoryCap, c.Memory)) {
		m, err = s.make(p.life, poolDir(p.Home), hurried)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch s.filling--; {
	case errors.Is(err, tier.ErrFull):
		s.fillsAfter = time.Now().Add(fullWait)
	case (errors.Is(err, tier.ErrAway) || err != nil && s.plan.Traits().Remote && s.kept) && p.life.Err() == nil: // a cluster's troubles pass
		s.fillsAfter = time.Now().Add(fullWait)
		p.Failed(err)
	case err != nil:
		if p.drop(s); p.life.Err() == nil && err != errStale { //nolint:errorlint // make returns it as it is
			p.Failed(err)
		}
	case m == nil:
		s.fillsAfter = time.Now().Add(time.Second)
	case s.dropped:
		p.discard(m)
	default:
		s.ready, s.fillTook = append(s.ready, m), time.Since(began)
	}
}

func (p *Pool) tidy() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		if !s.kept && time.Since(s.used) > maxWait {
			p.drop(s)
		} else if !s.ranOut {
			s.want = min(s.want, max(s.want/2, p.Size))
		}
		s.ranOut = false
		s.ready = slices.DeleteFunc(s.ready, func(m *machine) bool {
			dead := !m.alive()
			if dead {
				p.discard(m)
			}
			return dead
		})
		for len(s.ready) > s.want || len(s.ready) > 0 && time.Since(s.ready[0].booted) > maxWait {
			p.discard(s.ready[0])
			s.ready = s.ready[1:]
		}
	}
}

// Shed gives up the waiting sandboxes, for when tasks need their memory, and reports whether there were any.
func (p *Pool) Shed() bool {
	p.mu.Lock()
	var all []*machine
	for _, s := range p.shelves {
		all, s.ready, s.fillsAfter = append(all, s.ready...), nil, time.Now().Add(time.Second)
	}
	p.mu.Unlock()
	var gone sync.WaitGroup
	for _, m := range all {
		gone.Go(m.discard)
	}
	gone.Wait()
	return all != nil
}

// PoolCounts are the sandboxes that wait and that are still to be made, and the tasks that have found one and have not.
type PoolCounts struct{ Waiting, Lacking, Hits, Misses int64 }

// Counts returns zeros for a nil pool.
func (p *Pool) Counts() (c PoolCounts) {
	if p == nil {
		return c
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		c.Waiting, c.Lacking = c.Waiting+int64(len(s.ready)), c.Lacking+int64(max(0, s.want-len(s.ready)))
	}
	c.Hits, c.Misses = p.hits, p.misses
	return c
}

// Close returns when all that waited have gone.
func (p *Pool) Close() {
	p.mu.Lock()
	for _, s := range p.shelves {
		p.drop(s)
	}
	p.end()
	p.mu.Unlock()
	p.work.Wait()
}
