package fleet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// A promise is what a client has been told of one sandbox.
type promise struct {
	id        string
	lifecycle Lifecycle
	// machine is the last that it had. work and volume are what it has been told is done.
	machine      *fakeMachine
	work, volume int
	offline      bool
	// paused is its work at the last pause that was acknowledged, or -1. stillPaused says that nothing has asked for a resume since.
	paused       int
	stillPaused  bool
	hasProcesses bool
	// wakesByCall says that a call may resume it.
	wakesByCall bool
	// ends is its timeout. mayEnd says that a kill has been asked for, or that it crashed with no pause. ended says that it has been seen to be gone.
	ends          time.Time
	mayEnd, ended bool
}

// A history is one run of a server, with its restarts, under a client that checks each promise.
type history struct {
	*world
	*registry
	random   *rand.Rand
	promises []*promise
	story    []string
}

type broken string

func (h *history) require(ok bool, p *promise, format string, args ...any) {
	if !ok {
		panic(broken(p.id + ": " + fmt.Sprintf(format, args...)))
	}
}

var ctx = context.Background()

func (h *history) timeout() time.Duration {
	return []time.Duration{0, 10 * time.Second, 40 * time.Second}[h.random.IntN(3)]
}

func (h *history) coin() bool { return h.random.IntN(2) == 0 }

func (h *history) create(r Request, kind machineKind, work int) {
	p := &promise{id: fmt.Sprint("s", len(h.promises)), lifecycle: r.Lifecycle, offline: r.Network.Offline, paused: -1, work: work, mayEnd: true}
	h.promises = append(h.promises, p)
	e := h.newEntry(Description{ID: p.id, Tenant: "tenant", State: Starting})
	m, err := h.boot(e, r, kind)
	if err != nil {
		return
	}
	if m.work = work; h.add(e, m, h.timeout()) == nil {
		p.mayEnd = false
	}
}

// actions are what a client, a workload or the clock can do to a sandbox that is listed.
var actions = []struct {
	name string
	do   func(*history, *promise, *Entry)
}{
	{"command", (*history).command},
	{"command", (*history).command},
	{"pause", (*history).pause},
	{"pause", (*history).pause},
	{"resume", (*history).resume},
	{"kill", (*history).kill},
	{"background write", func(_ *history, p *promise, e *Entry) {
		if e.State() == Running {
			p.machine.change()
		}
	}},
	{"fork", func(h *history, p *promise, e *Entry) {
		if e.withMachine(func(machine) error { return h.write(true, func() {}) }) == nil {
			h.create(e.Describe().Request, p.machine.machineKind, p.machine.work)
		}
	}},
	{"set timeout", func(h *history, _ *promise, e *Entry) { _ = e.SetTimeout(h.timeout()) }},
	{"grant", func(h *history, _ *promise, e *Entry) { e.Grant(tenant.Key{ID: fmt.Sprint(h.steps)}) }},
	{"go offline", func(_ *history, p *promise, e *Entry) {
		p.offline = e.Narrow(netrules.Narrowing{Offline: true}) == nil || p.offline
	}},
	{"the sandbox crashes", func(_ *history, p *promise, e *Entry) {
		if e.machine != nil {
			p.machine.dead, p.mayEnd = errors.New("it crashed"), p.mayEnd || p.paused < 0
			e.onMachineEnded()
		}
	}},
}

func (h *history) command(p *promise, e *Entry) {
	mustWork := !h.full && (e.State().Live() || p.stillPaused && p.lifecycle.AutoResume)
	p.stillPaused = p.stillPaused && !p.wakesByCall
	awake, err := e.awake(ctx)
	if h.require(err == nil || !mustWork || h.full, p, "it refuses a call: %v", err); err != nil {
		return
	}
	m := awake.(*fakeMachine)
	if m.wake != nil {
		m.wake()
		h.pass(0, func() {})
	}
	h.require(m.serving() && m.wake == nil && !m.paused, p, "a call got a machine that is stopped")
	h.require(m.work >= p.work, p, "a call went back from work %d to %d, unannounced", p.work, m.work)
	if m.change(); m.storeVolume() == nil {
		p.work, p.volume = m.work, m.volume
	}
}

func (h *history) pause(p *promise, e *Entry) {
	memory, before := h.coin(), e.State()
	err := e.Pause(ctx, memory)
	if err == nil {
		h.notePause(p, memory)
	} else if before.Live() {
		h.require(h.full, p, "a pause failed with room on the disk: %v", err)
		h.require(e.live() != nil, p, "a pause that failed left it %s", e.State())
	}
}

func (h *history) notePause(p *promise, memory bool) {
	m := p.machine
	p.wakesByCall = p.lifecycle.AutoResume
	p.work, p.paused, p.volume, p.stillPaused, p.hasProcesses = m.work, m.work, m.volume, true, memory && m.memory && m.hasProcesses
}

func (h *history) resume(p *promise, e *Entry) {
	cold, before, wasPaused := h.random.IntN(4) == 0, e.State(), p.stillPaused
	if p.stillPaused = false; before == Crashed { // the client has been told that this goes back
		p.work = 0
	}
	resumed, err := e.Resume(ctx, h.timeout(), cold)
	if h.require(err == nil || h.full || before == Ending, p, "it can't be resumed: %v", err); err != nil || !resumed {
		return
	}
	m := e.live().(*fakeMachine)
	h.require(m.work >= max(p.paused, p.work), p, "it came back with work %d, and not %d", m.work, max(p.paused, p.work))
	h.require(m.hasProcesses || cold || !wasPaused || !p.hasProcesses, p, "it came back without its memory")
	h.require(m.lifetimeLeft() > 0, p, "it came back with no lifetime left")
	p.work = m.work
}

func (h *history) kill(p *promise, e *Entry) {
	p.mayEnd = true
	err := e.Kill("a test killed it", false)
	h.require(err == nil || h.full, p, "it can't be killed: %v", err)
	h.require(err != nil || !e.listed(), p, "it outlived its kill")
}

// stop is graceful.
func (h *history) stop() {
	h.Drain()
	for _, p := range h.promises {
		e, err := h.Lookup(p.id)
		if err != nil {
			continue
		}
		state := e.State()
		kept := state.Live() && (p.lifecycle.AutoPause || p.machine.memory || p.paused >= 0)
		p.mayEnd = p.mayEnd || state.Live() && !kept
		if e.shutDown(false) != nil {
			h.require(h.full && e.machine != nil, p, "a stop that couldn't store it gave it up at once")
			h.full = false // the operator makes room
			h.require(e.shutDown(true) == nil, p, "a stop couldn't store it")
		}
		if kept {
			h.notePause(p, true)
			p.wakesByCall = true
		}
		h.check()
	}
	h.require(len(h.machines) == 0, &promise{}, "a stop left a machine")
	h.start()
}

// start is after a stop or a crash.
func (h *history) start() {
	for _, m := range h.machines {
		m.dead = errors.New("its server died")
	}
	for _, p := range h.promises {
		p.mayEnd = p.mayEnd || p.paused < 0
	}
	h.machines, h.timers = nil, nil
	h.registry = newRegistry(environment{runtime: h.world, store: h.world, clock: h.world, log: slog.New(slog.DiscardHandler), standby: 20 * time.Second, pauseToDisk: 15 * time.Second})
	h.require(h.recoverEntries() == nil, &promise{}, "the server doesn't start")
}

// check holds between any two steps.
func (h *history) check() {
	machines := 0
	for _, p := range h.promises {
		h.require(h.volumes[p.id] >= p.volume, p, "its volume has %d, and %d was acknowledged", h.volumes[p.id], p.volume)
		e, err := h.Lookup(p.id)
		if err != nil {
			h.checkGone(p)
			continue
		}
		h.require(!p.ended, p, "it has come back from its end")
		d := e.Describe()
		if m, ok := e.machine.(*fakeMachine); ok {
			machines++
			p.machine = m
			h.require(m.request.Network.Offline || !p.offline, p, "it is online again")
			h.require(m.lifetimeLeft() >= 0, p, "it has run past its lifetime")
		}
		if d.State.IsPaused() && d.State != Crashed && p.paused < 0 && p.machine != nil { // a client that lists it is told that it is paused
			h.notePause(p, false)
			p.wakesByCall = p.wakesByCall || d.State == Stopped
		}
		if p.ends = never; d.State.Live() || d.State == Stopped || d.State == Ending {
			p.ends = d.Ends
		}
		h.require(!p.stillPaused || p.mayEnd || d.State.IsPaused() && d.State != Crashed, p, "it was paused, and is %s", d.State)
		h.require(d.State.OnDisk() == (e.machine == nil), p, "it is %s, with the machine %v", d.State, e.machine)
		if p.paused >= 0 && !p.mayEnd {
			saved, ok := h.pauses[e.snapshot]
			h.require(ok && saved.work >= p.paused, p, "no snapshot has its last pause")
		}
	}
	h.require(machines == len(h.machines), &promise{}, "%d machines are open, and %d are in use", len(h.machines), machines)
	h.require(len(h.pauses) <= len(h.List(Everyone)), &promise{}, "snapshots are left over: %v", slices.Collect(maps.Keys(h.pauses)))
}

func (h *history) checkGone(p *promise) {
	if p.ended {
		return
	}
	timedOut := !p.lifecycle.AutoPause && !p.ends.IsZero() && !p.ends.After(h.time)
	h.require(p.mayEnd || timedOut, p, "it has been lost")
	if m := p.machine; m != nil && m.dead == nil {
		h.require(h.volumes[p.id] >= m.volume, p, "it ended with its volume unsaved")
	}
	for name := range h.pauses {
		h.require(parsePauseFolder("", name).id != p.id, p, "its snapshot is left over")
	}
	p.ended = true
}

func (h *history) act() {
	say := func(what ...any) { h.story = append(h.story, strings.TrimSpace(fmt.Sprintln(what...))) }
	listed := h.List(Everyone)
	switch n := h.random.IntN(20); {
	case n < 2 || len(listed) == 0:
		r, kind := Request{Lifecycle: Lifecycle{AutoPause: h.coin(), AutoResume: h.coin(), DiskOnly: h.random.IntN(4) == 0}}, machineKind{h.coin(), h.coin()}
		say("create", fmt.Sprintf("%+v %+v", r.Lifecycle, kind))
		h.create(r, kind, 0)
	case n < 6:
		d := []time.Duration{6 * time.Second, 25 * time.Second, 110 * time.Second}[h.random.IntN(3)]
		say("wait", d)
		h.pass(d, h.check)
	case n < 7:
		say("restart")
		h.stop()
	default:
		e, action := listed[h.random.IntN(len(listed))], actions[h.random.IntN(len(actions))]
		say(action.name, e.ID(), "while", e.State())
		action.do(h, h.promises[slices.IndexFunc(h.promises, func(p *promise) bool { return p.id == e.ID() })], e)
	}
}

// survive runs a part of the history, and starts another server if this one dies in it.
func (h *history) survive(part func()) {
	defer func() {
		if why := recover(); why == (serverDied{}) {
			h.story = append(h.story, "the server dies")
			h.start()
			h.check()
		} else if why != nil {
			panic(why)
		}
	}()
	part()
	h.check()
}

// run returns how many steps the history had, and the promise that it broke, if any.
func run(seed uint64, f fault, planted string) (steps int, err error) {
	h := &history{random: rand.New(rand.NewPCG(seed, 0)), world: &world{fault: f, planted: planted, time: time.Unix(1e9, 0),
		rows: map[string]Description{}, syncedRows: map[string]Description{}, pauses: map[string]pauseOnDisk{}, volumes: map[string]int{}}}
	defer func() {
		if why := recover(); why != nil {
			err = fmt.Errorf("seed %d, fault %+v: %v, after:\n\t%s", seed, f, why, strings.Join(h.story, "\n\t"))
		}
	}()
	h.start()
	for range 25 {
		h.survive(h.act)
		h.full = h.full && h.random.IntN(4) > 0
	}
	steps, h.full, h.fault = h.steps, false, fault{}
	// All that is listed can still be resumed and killed, and then nothing is left.
	for _, p := range h.promises {
		if e, err := h.Lookup(p.id); err == nil {
			h.survive(func() { h.resume(p, e) })
			h.survive(func() { h.kill(p, e) })
		}
	}
	h.require(len(h.entries)+len(h.machines)+len(h.pauses)+len(h.timers) == 0, &promise{}, "an entry, a machine, a snapshot or a timer is left over")
	h.start()
	h.require(len(h.rows) == 0, &promise{}, "rows are left over: %v", h.rows)
	return steps, nil
}

// explore runs each history with no fault, and then with each kind at each of its steps. It stops at the first broken promise.
func explore(planted string) (histories int, _ error) {
	for seed := range *seeds {
		steps, err := run(seed, fault{}, planted)
		for step := 1; step <= steps && err == nil; step++ {
			for kind := killed; kind <= diskFull && err == nil; kind++ {
				_, err = run(seed, fault{kind, step}, planted)
				histories++
			}
		}
		if err != nil {
			return histories, err
		}
	}
	return histories, nil
}

var seeds = flag.Uint64("seeds", 50, "how many histories the model of the fleet tries, each with every fault at every step")

func TestNoHistoryLosesWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	histories, err := explore("")
	if t.Logf("%d histories", histories); err != nil {
		t.Fatal(err)
	}
}

// This changes the table of transitions, so it is not parallel.
func TestTheModelCatchesPlantedFaults(t *testing.T) {
	catches := func(what, planted string) {
		if _, err := explore(planted); err == nil {
			t.Errorf("it passes though %s", what)
		} else {
			t.Logf("%s: %s", what, strings.SplitN(err.Error(), ", after", 2)[0])
		}
	}
	for _, planted := range []string{"a resume deletes its snapshot", "a pause with memory writes nothing", "a kill ignores a failed save", "the store doesn't sync"} {
		catches(planted, planted)
	}
	for from, to := range map[State]State{Running: Saved, Paused: Crashed, Saved: Stopped, Stopped: Crashed} {
		right := transitions[from][machineGone]
		transitions[from][machineGone] = to
		catches(fmt.Sprintf("%s becomes %s with no machine", from, to), "")
		transitions[from][machineGone] = right
	}
}
