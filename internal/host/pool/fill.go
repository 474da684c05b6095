package pool

import (
	"errors"
	"slices"
	"time"

	"github.com/berm-sandbox/berm/internal/host/tier"
)

// run starts one local sandbox at a time, so that the pool never takes more than a core from the tasks.
func (p *Pool[T]) run() {
	tidy := time.NewTicker(tidyEvery)
	defer tidy.Stop()
	for p.life.Err() == nil {
		q, wait := p.next()
		if q != nil && wait <= 0 {
			if q.Remote {
				p.work.Go(func() { p.fill(q); p.wake() })
			} else {
				p.fill(q)
			}
			wait = 0
		}
		select {
		case <-p.life.Done():
		case <-p.poke:
		case <-time.After(wait):
		case <-tidy.C:
			p.Tidy()
		}
	}
}

func (p *Pool[T]) wake() {
	select {
	case p.poke <- struct{}{}:
	default:
	}
}

// next returns the queue to fill, and how long to wait first. If that is no time, the caller must fill it.
func (p *Pool[T]) next() (next *queue[T], wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		lacks := len(q.ready)+q.filling < q.target && q.filling < maxFilling
		if lacks && (next == nil || len(q.ready) < len(next.ready) || len(q.ready) == len(next.ready) && !q.Slow) {
			next = q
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

func (p *Pool[T]) fill(q *queue[T]) {
	p.mu.Lock()
	began, hurried := time.Now(), time.Since(q.missed) < maxHeadStart
	p.mu.Unlock()
	var item T
	var err error
	room := q.Remote || p.Room(q.Memory)
	if room {
		item, err = q.Source.Start(p.life, hurried)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if q.filling--; q.dropped && q.filling == 0 {
		p.work.Go(q.Source.Close)
	}
	switch open := p.life.Err() == nil; {
	case errors.Is(err, tier.ErrFull):
		q.fillsAfter = time.Now().Add(clusterWait)
	case open && (errors.Is(err, tier.ErrUnavailable) || err != nil && q.Remote && q.pinned): // a cluster's faults pass
		q.fillsAfter = time.Now().Add(clusterWait)
		p.Failed(err)
	case err != nil:
		if p.drop(q); open && !errors.Is(err, ErrStale) {
			p.Failed(err)
		}
	case !room:
		q.fillsAfter = time.Now().Add(time.Second)
	case q.dropped:
		p.work.Go(item.Discard)
	default:
		q.ready, q.fillTook = append(q.ready, waiting[T]{item, time.Now()}), time.Since(began)
	}
}

// Tidy shrinks the queues that are little used, and replaces sandboxes that have died or grown old. The pool calls it each minute.
func (p *Pool[T]) Tidy() {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.wake()
	for _, q := range p.queues {
		if !q.pinned && time.Since(q.used) > maxWait {
			p.drop(q)
		} else if !q.ranEmpty {
			q.target = min(q.target, max(q.target/2, p.Size))
		}
		q.ranEmpty = false
		q.ready = slices.DeleteFunc(q.ready, func(w waiting[T]) bool {
			dead := !w.item.Alive()
			if dead {
				p.discard(w)
			}
			return dead
		})
		for len(q.ready) > q.target || len(q.ready) > 0 && time.Since(q.ready[0].since) > maxWait {
			p.discard(q.ready[0])
			q.ready = q.ready[1:]
		}
	}
}
