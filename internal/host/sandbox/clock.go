package sandbox

import (
	"sync"
	"time"
)

// A stopwatch adds up the time for which a sandbox has been stopped, which counts against no limit.
type stopwatch struct {
	mu    sync.Mutex
	since time.Time // of the present stop, if there is one
	total time.Duration
}

func (w *stopwatch) read() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since.IsZero() {
		return w.total
	}
	return w.total + time.Since(w.since)
}

func (w *stopwatch) set(stopped bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.since.IsZero() {
		w.total += time.Since(w.since)
	}
	if w.since = (time.Time{}); stopped {
		w.since = time.Now()
	}
}

// now is by a clock that stands still while the sandbox is paused.
func (s *Sandbox) now() time.Time { return time.Now().Add(-s.stopped.read()) }

// LifetimeEnds returns when the sandbox's lifetime is up, if it runs from now on.
func (s *Sandbox) LifetimeEnds() time.Time { return s.expires.Add(s.stopped.read()) }

// Expire ends the sandbox as the end of its lifetime does, for [Options.CallerExpires].
func (s *Sandbox) Expire() { s.end(errLifetime) }

// at calls f at a time by that clock, unless it is stopped first.
func (s *Sandbox) at(deadline time.Time, f func()) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	stopped := false
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(deadline.Sub(s.now()), func() {
		mu.Lock()
		defer mu.Unlock()
		if left := deadline.Sub(s.now()); left > 0 && !stopped {
			timer.Reset(max(left, 100*time.Millisecond))
		} else if !stopped {
			go f()
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}
