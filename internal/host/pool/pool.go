// Package pool keeps sandboxes that have booted and wait for a task. It decides how many of each
// kind to keep, and when to start and discard them. Package sandbox starts them.
//
// It trusts its caller to put in only sandboxes that have never run user code, and gives each out once.
package pool

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/policy"
)

const (
	maxQueues = 32
	// When a queue runs empty, its target size doubles, up to this many times the pool's size.
	maxGrowth = 16
	// Each tidying halves the target of a queue that hasn't run empty. It also discards
	// sandboxes that have died or waited for maxWait, and kinds that nobody has asked for in that time.
	tidyEvery = time.Minute
	maxWait   = 15 * time.Minute
	// A task that has just taken a sandbox gets the CPU before its replacement starts:
	// for half of the time that a start takes, within these bounds.
	minHeadStart, maxHeadStart = 25 * time.Millisecond, 250 * time.Millisecond
	// A remote sandbox takes no CPU from the tasks, and seconds to start, so a queue starts up to this many at once.
	maxFilling = 16
	// A cluster that is full or unavailable is asked again after this time.
	clusterWait = 30 * time.Second
)

// An Item is a sandbox that waits.
type Item interface {
	Alive() bool
	// Wake readies it for a task.
	Wake() error
	// Discard returns when it has gone.
	Discard()
}

// A Source starts the sandboxes of one kind.
type Source[T Item] interface {
	// Start returns a sandbox that is ready to wait. hurried says that tasks are booting their
	// own just now, so it should leave out work that only makes the first use quicker.
	Start(ctx context.Context, hurried bool) (T, error)
	// Close is called once, after the last Start has returned.
	Close()
}

// ErrStale is the error of a [Source] whose kind has a newer version. It is not reported as a failure.
var ErrStale = errors.New("the image has changed")

// A Kind describes sandboxes that can stand in for each other.
type Kind[T Item] struct {
	Key string
	// Version is that of the image and the mounts. When it changes, the waiting sandboxes are discarded.
	Version string
	// Memory is the most that one of them may use.
	Memory policy.Size
	// Remote is the tier's trait of that name.
	Remote bool
	// Slow says that they take long to start, so other kinds go first.
	Slow   bool
	Source Source[T]
}

// Options configure a pool.
type Options struct {
	// Size is how many of each kind wait, until demand calls for more.
	Size int
	// Room reports whether the host can spare the memory for one more, which may grow to the given size.
	Room func(policy.Size) bool
	// Failed is told why a sandbox could not be started. Its kind is then dropped, unless the fault is a cluster's.
	Failed func(error)
}

// A Pool is safe for concurrent use.
type Pool[T Item] struct {
	Options
	life context.Context
	end  context.CancelFunc
	work sync.WaitGroup
	poke chan struct{}

	mu           sync.Mutex
	queues       map[string]*queue[T]
	hits, misses int64
}

// A queue has the sandboxes of one kind.
type queue[T Item] struct {
	Kind[T]
	ready        []waiting[T] // oldest first
	target       int
	filling      int
	pinned       bool // it is kept however little it is used
	ranEmpty     bool
	used, missed time.Time
	fillsAfter   time.Time
	fillTook     time.Duration
	dropped      bool
}

type waiting[T Item] struct {
	item  T
	since time.Time
}

// New starts an empty pool, which must be closed.
func New[T Item](o Options) *Pool[T] {
	p := &Pool[T]{Options: o, poke: make(chan struct{}, 1), queues: map[string]*queue[T]{}}
	p.life, p.end = context.WithCancel(context.Background())
	p.work.Go(p.run)
	return p
}

// Pin has the pool keep sandboxes of a kind, before any is asked for.
func (p *Pool[T]) Pin(kind Kind[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q := p.queue(kind); q != nil {
		q.pinned, q.target = true, max(q.target, p.Size)
	}
}

// Take returns a sandbox that is awake, if one is waiting. kind is nil for a task that can't use the pool, which counts as a miss.
func (p *Pool[T]) Take(kind *Kind[T]) (none T, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var q *queue[T]
	if kind != nil {
		q = p.queue(*kind)
	}
	for q != nil && len(q.ready) > 0 {
		w := q.ready[0]
		q.ready, q.fillsAfter = q.ready[1:], time.Now().Add(min(max(q.fillTook/2, minHeadStart), maxHeadStart))
		if w.item.Alive() && w.item.Wake() == nil {
			p.hits++
			return w.item, true
		}
		p.discard(w)
	}
	if p.misses++; q != nil {
		// A kind that is asked for once isn't worth keeping.
		if q.ranEmpty || q.target > 0 {
			q.target = min(max(2*q.target, p.Size), maxGrowth*p.Size)
		}
		q.ranEmpty, q.missed = true, time.Now()
	}
	return none, false
}

// queue returns the kind's queue, or nil if the pool has no place for it. It must be called with p.mu held.
func (p *Pool[T]) queue(kind Kind[T]) *queue[T] {
	q := p.queues[kind.Key]
	if p.life.Err() != nil || q == nil && !p.makeRoom() {
		return nil
	}
	if q == nil || q.Version != kind.Version {
		fresh := &queue[T]{Kind: kind}
		if q != nil {
			fresh.pinned, fresh.target = q.pinned, q.target
			p.drop(q)
		}
		q, p.queues[kind.Key] = fresh, fresh
	}
	q.used = time.Now()
	p.wake()
	return q
}

// makeRoom drops the least recently used queue if there are too many, and reports whether there is room for another.
func (p *Pool[T]) makeRoom() bool {
	others := slices.DeleteFunc(slices.Collect(maps.Values(p.queues)), func(q *queue[T]) bool { return q.pinned })
	if len(p.queues) >= maxQueues && len(others) > 0 {
		p.drop(slices.MinFunc(others, func(a, b *queue[T]) int { return a.used.Compare(b.used) }))
	}
	return len(p.queues) < maxQueues
}

func (p *Pool[T]) discard(all ...waiting[T]) {
	for _, w := range all {
		p.work.Go(w.item.Discard)
	}
}

// drop must be called with p.mu held. If a fill is under way, the last one closes the source.
func (p *Pool[T]) drop(q *queue[T]) {
	if q.dropped {
		return
	}
	p.discard(q.ready...)
	q.ready, q.dropped = nil, true
	delete(p.queues, q.Key)
	if q.filling == 0 {
		p.work.Go(q.Source.Close)
	}
}

// Shed discards the waiting sandboxes, because tasks need their memory, and reports whether there were any.
func (p *Pool[T]) Shed() bool {
	p.mu.Lock()
	var all []waiting[T]
	for _, q := range p.queues {
		all, q.ready, q.fillsAfter = append(all, q.ready...), nil, time.Now().Add(time.Second)
	}
	p.mu.Unlock()
	var gone sync.WaitGroup
	for _, w := range all {
		gone.Go(w.item.Discard)
	}
	gone.Wait()
	return all != nil
}

// Counts are the sandboxes that wait and those still to be started, and the tasks that found one and those that didn't.
type Counts struct{ Waiting, Lacking, Hits, Misses int64 }

// Counts returns the present ones.
func (p *Pool[T]) Counts() (c Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		c.Waiting, c.Lacking = c.Waiting+int64(len(q.ready)), c.Lacking+int64(max(0, q.target-len(q.ready)))
	}
	c.Hits, c.Misses = p.hits, p.misses
	return c
}

// Close returns when all the waiting sandboxes have gone.
func (p *Pool[T]) Close() {
	p.mu.Lock()
	for _, q := range p.queues {
		p.drop(q)
	}
	p.end()
	p.mu.Unlock()
	p.work.Wait()
}
