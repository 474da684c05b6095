package sandbox

import "sync/atomic"

// An activity counts what is asked of a sandbox, to tell when it is idle.
type activity struct {
	// working counts the operations under way that a freeze would hold up, and asked all that have begun.
	working, asked atomic.Int64
	interpreters   atomic.Int64
	// These are from the last call of Idle: asked, and the clock ticks that the workload had used.
	lastAsked, lastTicks atomic.Int64
}

// work notes an operation, which must call done.
func (a *activity) work() (done func()) {
	a.asked.Add(1)
	return a.housekeeping()
}

// housekeeping is like work, for an operation of berm's own, which shouldn't keep the sandbox awake afterwards.
func (a *activity) housekeeping() (done func()) {
	a.working.Add(1)
	return func() { a.working.Add(-1) }
}

func (s *Sandbox) unasked() bool {
	a := &s.activity
	return a.asked.Load() == a.lastAsked.Load() && a.working.Load() == 0 && (s.network == nil || !s.network.Busy())
}

// Idle reports whether the sandbox has been so since the last call: nothing was asked of it, it has no
// connection, and it has no process but interpreters that used no CPU.
func (s *Sandbox) Idle() bool {
	a := &s.activity
	unasked := s.unasked()
	if a.lastAsked.Store(a.asked.Load()); !unasked || s.Resting() {
		return false
	}
	m, err := s.measure(s.life)
	still := a.lastTicks.Swap(m.Ticks) == m.Ticks
	return err == nil && int64(m.Processes) <= a.interpreters.Load() && (m.Processes == 0 || still)
}

// FreezeIdle freezes a sandbox that [Sandbox.Idle] has just found so, unless something has been asked of it since.
// Whatever is asked of it then calls wake, and waits for [Sandbox.Thaw]. Its clocks run on.
func (s *Sandbox) FreezeIdle(wake func()) bool {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if !s.unasked() || s.Resting() {
		return false
	}
	// Whatever begins from now on finds the stream held. What began before is counted.
	if s.machine.conn.Hold(wake); s.unasked() && s.machine.freeze() == nil {
		s.unfreeze = s.machine.thaw
	} else {
		s.machine.conn.Release()
	}
	return s.unfreeze != nil
}
