package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/policy/netrules"
)

// A world stands in for the host: its disk, its database, its clock and its sandboxes. Each step that
// touches one of them can be the one at which a fault strikes.
type world struct {
	steps int
	fault fault
	full  bool

	rows, syncedRows map[string]Description
	pauses           map[string]pauseOnDisk // by name
	volumes          map[string]int         // what the disk has of each sandbox's

	time     time.Time
	timers   []*fakeTimer
	machines []*fakeMachine // that are open
	// planted is a fault in the parts around the state machine, for the model to catch.
	planted string
}

type faultKind int

const (
	noFault faultKind = iota
	killed
	powerCut
	diskFull
)

type fault struct {
	kind faultKind
	step int
}

// serverDied unwinds the server.
type serverDied struct{}

func (w *world) step() {
	if w.steps++; w.steps != w.fault.step {
		return
	}
	switch w.fault.kind {
	case diskFull:
		w.full = true
	case powerCut:
		w.rows = maps.Clone(w.syncedRows)
		panic(serverDied{})
	default:
		panic(serverDied{})
	}
}

// write can be struck before it has happened, and after.
func (w *world) write(needsRoom bool, effect func()) error {
	if w.step(); w.full && needsRoom {
		return syscall.ENOSPC
	}
	effect()
	w.step()
	return nil
}

func (w *world) put(d Description, durable bool) error {
	return w.write(true, func() {
		if w.rows[d.ID] = d; durable && w.planted != "the store doesn't sync" {
			w.syncedRows = maps.Clone(w.rows)
		}
	})
}

func (w *world) remove(id string) error { return w.write(true, func() { delete(w.rows, id) }) }

func (w *world) list() ([]Description, error) { return slices.Collect(maps.Values(w.rows)), nil }

type pauseOnDisk struct {
	about  Description
	work   int
	memory bool
	kind   machineKind
}

func (w *world) listPauses() (all []pauseFolder, _ error) {
	for name := range w.pauses {
		all = append(all, parsePauseFolder("tenant", name))
	}
	return all, nil
}

func (w *world) readPause(_, name string) (Description, error) {
	d := w.pauses[name].about
	d.State = Saved
	return d, nil
}

func (w *world) removePause(_, name string) error {
	return w.write(false, func() { delete(w.pauses, name) })
}

func (w *world) restore(_ context.Context, e *Entry, name string, cold bool) (machine, error) {
	saved, ok := w.pauses[name]
	if !ok {
		return nil, errors.New("the snapshot has gone")
	}
	m, err := w.boot(e, e.Describe().Request, saved.kind)
	if err != nil {
		return nil, err
	}
	m.work, m.hasProcesses = saved.work, saved.memory && !cold
	if w.planted == "a resume deletes its snapshot" {
		delete(w.pauses, name)
	}
	return m, nil
}

func (w *world) boot(e *Entry, r Request, kind machineKind) (m *fakeMachine, err error) {
	err = w.write(true, func() {
		m = &fakeMachine{w: w, entry: e, id: e.ID(), request: r, machineKind: kind, hasProcesses: true, life: lifetime, since: w.time, volume: w.volumes[e.ID()]}
		w.machines = append(w.machines, m)
	})
	return m, err
}

type fakeTimer struct {
	due time.Time
	f   func()
}

func (w *world) now() time.Time { return w.time }

func (w *world) after(d time.Duration, f func()) func() bool {
	t := &fakeTimer{w.time.Add(max(d, 0)), f}
	w.timers = append(w.timers, t)
	return func() bool {
		w.timers = slices.DeleteFunc(w.timers, func(other *fakeTimer) bool { return other == t })
		return true
	}
}

// pass runs the timers that come due, and calls each after every one.
func (w *world) pass(d time.Duration, each func()) {
	for until := w.time.Add(d); ; each() {
		slices.SortStableFunc(w.timers, func(a, b *fakeTimer) int { return a.due.Compare(b.due) })
		if len(w.timers) == 0 || w.timers[0].due.After(until) {
			w.time = until
			return
		}
		next := w.timers[0]
		w.time, w.timers = next.due, w.timers[1:]
		next.f()
	}
}

const lifetime = 100 * time.Second

type machineKind struct{ memory, copiesVolume bool }

// A fakeMachine counts its work, on its own disk and in a volume.
type fakeMachine struct {
	machineKind
	w       *world
	entry   *Entry
	id      string
	request Request

	work, volume int
	hasProcesses bool
	dead         error
	paused       bool
	// wake is set in a standby. life is what was left of its lifetime at since, which is zero while its clock is stopped.
	wake  func()
	life  time.Duration
	since time.Time
}

func (m *fakeMachine) describe(d *Description) {
	if d.State == Starting {
		d.Request = m.request
	}
}

func (m *fakeMachine) serving() bool     { return !m.since.IsZero() && m.dead == nil }
func (m *fakeMachine) failure() error    { return m.dead }
func (m *fakeMachine) savesMemory() bool { return m.memory }
func (m *fakeMachine) idle() bool        { return true }
func (m *fakeMachine) thaw()             { m.wake = nil }

func (m *fakeMachine) freezeIdle(wake func()) bool {
	m.wake = wake
	return true
}

func (m *fakeMachine) lifetimeLeft() time.Duration {
	return m.life - m.w.time.Sub(cmp.Or(m.since, m.w.time))
}

func (m *fakeMachine) lifetimeEnds() time.Time { return m.w.time.Add(m.lifetimeLeft()) }

func (m *fakeMachine) freeze()       { m.life, m.since = m.lifetimeLeft(), time.Time{} }
func (m *fakeMachine) cancelPause()  { m.life, m.since, m.paused = m.lifetimeLeft(), m.w.time, false }
func (m *fakeMachine) resume() error { return m.w.write(true, m.cancelPause) }

func (m *fakeMachine) restrict(n netrules.Narrowing) error {
	return m.w.write(true, func() { m.request.Network = n })
}

// change is a background process's. A live volume has it at once.
func (m *fakeMachine) change() {
	if m.work, m.volume = m.work+1, m.volume+1; !m.copiesVolume {
		m.w.volumes[m.id] = m.volume
	}
}

func (m *fakeMachine) storeVolume() error {
	return m.w.write(m.w.volumes[m.id] != m.volume, func() { m.w.volumes[m.id] = m.volume })
}

func (m *fakeMachine) finish() error {
	err := m.storeVolume()
	if m.w.planted == "a kill ignores a failed save" {
		return nil
	}
	return err
}

func (m *fakeMachine) pause(_ context.Context, name string, how pauseOptions) error {
	m.freeze()
	err := m.storeVolume()
	if m.paused = true; err == nil && (m.w.planted != "a pause with memory writes nothing" || !how.memory) {
		err = m.w.write(true, func() {
			m.w.pauses[name] = pauseOnDisk{m.entry.Describe(), m.work, how.memory && m.hasProcesses, m.machineKind}
		})
	}
	if err != nil {
		m.cancelPause()
	}
	return err
}

func (m *fakeMachine) close(string) error {
	return m.w.write(false, func() {
		m.w.machines = slices.DeleteFunc(m.w.machines, func(other *fakeMachine) bool { return other == m })
	})
}
