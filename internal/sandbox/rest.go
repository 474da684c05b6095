package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/wire"
)

// The ways in which a sandbox is. In all but the first, it is frozen or being saved, and its stream is held.
const (
	awake   = iota
	standby // whatever is asked of it wakes it
	paused
	saving
)

type rest struct {
	mu    sync.Mutex // held through a change
	state atomic.Int32
	woken chan struct{}
	// working counts the operations under way that a standby would hold up, and asked all that have begun.
	working, asked atomic.Int64
	interpreters   atomic.Int64

	clock sync.Mutex
	since time.Time // of the present pause, if there is one
	total time.Duration
}

// work notes an operation, which must call done.
func (r *rest) work() (done func()) {
	r.working.Add(1)
	r.asked.Add(1)
	return func() { r.working.Add(-1) }
}

// Resting reports whether the sandbox would have to be woken, or waited for.
func (s *Sandbox) Resting() bool { return s.rest.state.Load() != awake }

// PausedFor is the time that it has spent paused, which counts against no limit.
func (s *Sandbox) PausedFor() time.Duration {
	r := &s.rest
	r.clock.Lock()
	defer r.clock.Unlock()
	if r.since.IsZero() {
		return r.total
	}
	return r.total + time.Since(r.since)
}

func (r *rest) stopClock(stop bool) {
	r.clock.Lock()
	defer r.clock.Unlock()
	if !r.since.IsZero() {
		r.total += time.Since(r.since)
	}
	if r.since = (time.Time{}); stop {
		r.since = time.Now()
	}
}

// now is by a clock that stands still while the sandbox is paused.
func (s *Sandbox) now() time.Time { return time.Now().Add(-s.PausedFor()) }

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

func (m *machine) freeze() error {
	if f, ok := m.Instance.(tier.Freezer); ok {
		return f.Freeze()
	}
	return nil
}

func (m *machine) thaw() error {
	if f, ok := m.Instance.(tier.Freezer); ok {
		return f.Thaw()
	}
	return nil
}

// rouse must be called with s.rest.mu held.
func (s *Sandbox) rouse() {
	was := s.rest.state.Swap(awake)
	if was == standby {
		select {
		case s.rest.woken <- struct{}{}:
		default:
		}
	}
	if was == standby || was == paused {
		if err := s.machine.thaw(); err != nil {
			s.end(errors.Join(wire.ErrLost, err))
		}
	}
	s.machine.conn.Release()
}

func (s *Sandbox) wake() {
	s.rest.mu.Lock()
	defer s.rest.mu.Unlock()
	if s.rest.state.Load() == standby {
		s.rouse()
	}
}

// doze puts the sandbox in standby whenever it has been idle for a period, until it ends. It is idle if nothing
// is asked of it, and it has no process but interpreters that use no CPU, and no connection.
func (s *Sandbox) doze(period time.Duration) {
	r := &s.rest
	for last, asked := int64(-1), int64(0); ; asked = r.asked.Load() {
		var after <-chan time.Time
		if r.state.Load() != standby {
			after = time.After(period)
		}
		select {
		case <-s.life.Done():
			return
		case <-r.woken:
			continue
		case <-after:
		}
		idle := func() bool {
			return r.asked.Load() == asked && r.working.Load() == 0 && !s.Resting() && (s.network == nil || !s.network.Busy())
		}
		if !idle() {
			continue
		}
		m, err := s.measure(s.life)
		still := err == nil && int64(m.Processes) <= r.interpreters.Load() && (m.Processes == 0 || m.Ticks == last)
		last = m.Ticks
		r.mu.Lock()
		if still && idle() {
			// Whatever begins from now on finds the stream held. What began before is counted.
			if s.machine.conn.Hold(s.wake); idle() && s.machine.freeze() == nil {
				r.state.Store(standby)
			} else {
				s.rouse()
			}
		}
		r.mu.Unlock()
	}
}

// still stops the workload from inside, or lets it go on. A guest that doesn't answer is ended.
func (s *Sandbox) still(on bool) error {
	ctx, cancel := context.WithTimeout(s.life, startTimeout)
	defer cancel()
	return s.converse(ctx, wire.OpStill, &wire.Still{On: on}, func(*wire.Channel) error { return nil })
}

// Pause stops the sandbox where it is, with its memory. What is asked of it then waits for [Sandbox.Resume].
func (s *Sandbox) Pause() error {
	s.rest.mu.Lock()
	defer s.rest.mu.Unlock()
	if s.rest.state.Load() == paused {
		return nil
	} else if err := s.Record(audit.Rest{Verb: "pause"}); err != nil {
		return err
	}
	s.rouse()
	if err := s.still(true); err != nil {
		return err
	}
	return s.settle()
}

// settle pauses a sandbox whose workload is still.
func (s *Sandbox) settle() error {
	s.rest.stopClock(true)
	s.rest.state.Store(paused)
	s.machine.conn.Hold(nil)
	return cmp.Or(s.machine.freeze(), context.Cause(s.life))
}

// Resume ends a pause.
func (s *Sandbox) Resume() error {
	s.rest.mu.Lock()
	defer s.rest.mu.Unlock()
	if s.rest.state.Load() != paused {
		return nil
	} else if err := s.Record(audit.Rest{Verb: "resume"}); err != nil {
		return err
	}
	s.rouse()
	s.rest.stopClock(false)
	return s.still(false)
}
