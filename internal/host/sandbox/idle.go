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

func (fr *Freezer) noNewRequests() bool {
	a := &fr.activity
	return a.asked.Load() == a.lastAsked.Load() && a.working.Load() == 0 && (fr.network.egress == nil || !fr.network.egress.Busy())
}

// Idle reports whether the sandbox has been so since the last call: nothing was asked of it, it has no
// connection, and it has no process but interpreters that used no CPU.
func (fr *Freezer) Idle() bool {
	a := &fr.activity
	unasked := fr.noNewRequests()
	if a.lastAsked.Store(a.asked.Load()); !unasked || fr.isFrozen() {
		return false
	}
	m, err := fr.measure(fr.life)
	still := a.lastTicks.Swap(m.Ticks) == m.Ticks
	return err == nil && int64(m.Processes) <= a.interpreters.Load() && (m.Processes == 0 || still)
}

// FreezeIdle freezes a sandbox that [Freezer.Idle] has just found so, unless something has been asked of it since.
// Whatever is asked of it then calls wake, and waits for [Freezer.Thaw]. Its clocks run on.
func (fr *Freezer) FreezeIdle(wake func()) bool {
	fr.freezing.Lock()
	defer fr.freezing.Unlock()
	if !fr.noNewRequests() || fr.isFrozen() {
		return false
	}
	// Whatever begins from now on finds the stream held. What began before is counted.
	if fr.machine.conn.Hold(wake); fr.noNewRequests() && fr.machine.freeze() == nil {
		fr.unfreeze = fr.machine.thaw
	} else {
		fr.machine.conn.Release()
	}
	return fr.unfreeze != nil
}
