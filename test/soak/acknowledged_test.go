package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A writer has one volume and one sandbox at a time, and remembers what the server has acknowledged.
type writer struct {
	*rig
	random         *rand.Rand
	name, volumeID string
	box            e2bSandbox
	// paused says that the sandbox must be resumed before its next use.
	paused bool
	step   int
	// interpreting says that it has run a cell since it was last resumed.
	interpreting        bool
	startingInterpreter atomic.Bool

	// files has the steps that each wrote a file of that name. Those from checked on have not been read back.
	files   []int
	checked int
	// lines has the steps that each appended a line to the file "log".
	lines []int
	// pauses has those that the sandbox may come back at: the last that was acknowledged, and one that was under way.
	// Each is a step, and whether it saved memory.
	pauses       map[int]bool
	mustComeBack bool
	counts       map[string]int
}

func content(step int) string { return strings.Repeat(fmt.Sprintln(step), 1+step%7*2000) }

// act makes one call, or a few, and names them.
func (w *writer) act(ctx context.Context) (kind string, err error) {
	w.step++
	switch n := w.random.IntN(40); {
	case w.box.Sandbox == nil:
		w.box, err = w.createWith(ctx, w.name, false)
		return "create", err
	case w.paused:
		return "resume", w.resumeAtLastPause(ctx)
	case n < 1:
		w.mustComeBack = false
		if err = w.box.Kill(ctx); err == nil {
			w.forgetSandbox()
		}
		return "kill", err
	case n < 6:
		return "pause", w.pause(ctx, true)
	case n < 10:
		return "pause without memory", w.pause(ctx, false)
	case n < 11 || n < 18 && w.interpreting:
		// An interpreter is slow to start, so a crash would cut nearly every first cell short.
		if !w.interpreting {
			w.startingInterpreter.Store(true)
			defer w.startingInterpreter.Store(false)
		}
		kind, err = "cell", w.cell(ctx, w.box, fmt.Sprintf(`with open("/mnt/v/%d", "w") as f: f.write(%q)`, w.step, content(w.step)))
		w.interpreting = true
	case n < 24:
		kind, err = "file write", w.box.WriteFile(ctx, fmt.Sprint("/mnt/v/", w.step), strings.NewReader(content(w.step)), 0o644)
	default:
		c := shell(fmt.Sprintf("cd /mnt/v && cat >new && mv new %[1]d && echo %[1]d >>log && echo done", w.step))
		c.Stdin = strings.NewReader(content(w.step))
		if kind, err = "command", expect(ctx, w.box.Sandbox, c, sandbox.Exited, "done\n"); err == nil {
			w.lines = append(w.lines, w.step)
		}
	}
	if err == nil {
		w.files = append(w.files, w.step)
	}
	return kind, err
}

func (w *writer) forgetSandbox() {
	w.interpreting = false
	w.box, w.paused, w.pauses, w.mustComeBack = e2bSandbox{}, false, map[int]bool{}, false
}

// pause first marks the sandbox's disk with the step, and its memory with a process that holds a file of the volume open.
func (w *writer) pause(ctx context.Context, memory bool) error {
	const mark = `[ ! -e mark ] || . ./mark; if grep -qs sleep /proc/$pid/comm; then kill $pid; fi; sleep 9999 >>/mnt/v/log 2>&1 & echo "step=%d pid=$!" >mark
		until grep -q sleep /proc/$!/comm; do :; done`
	if err := prints(ctx, w.box.Sandbox, fmt.Sprintf(mark, w.step), ""); err != nil {
		return err
	}
	kept := memory && w.tier != "container"
	w.pauses[w.step] = kept
	err := w.box.Pause(ctx, memory)
	if err == nil {
		w.pauses, w.mustComeBack, w.paused = map[int]bool{w.step: kept}, true, true
	}
	return err
}

func (w *writer) resumeAtLastPause(ctx context.Context) error {
	if err := w.box.Resume(ctx, time.Hour, true); err != nil {
		return err
	}
	var out strings.Builder
	c := shell(`. ./mark; echo $step; cat /proc/$pid/comm`)
	c.Stdout = &out
	p, err := w.box.Start(ctx, c)
	if err == nil {
		_, err = p.Wait()
	}
	if err != nil {
		return err
	}
	mark, process, _ := strings.Cut(out.String(), "\n")
	step, _ := strconv.Atoi(mark) // no step is 0
	if memory, ok := w.pauses[step]; !ok || memory && process != "sleep\n" {
		w.Errorf("%s came back with %q, and its last pauses are %v", w.box.ID, out.String(), w.pauses)
	}
	w.paused, w.interpreting = false, false
	return nil
}

// reconcile requires a new server to have all that the last one acknowledged, and returns the sandboxes that aren't this writer's.
func (w *writer) reconcile(listed []api.Sandbox) []api.Sandbox {
	for _, step := range w.files[w.checked:] {
		if got, err := w.volumeFile(w.volumeID, strconv.Itoa(step)); got != content(step) {
			w.Errorf("%s lost the file %d: it has %d bytes of %d, %v", w.name, step, len(got), len(content(step)), err)
		}
	}
	w.checked = len(w.files)
	log, err := w.volumeFile(w.volumeID, "log")
	for _, step := range w.lines {
		if !strings.Contains("\n"+log, fmt.Sprintf("\n%d\n", step)) {
			w.Fatalf("%s lost the line %d of its log, which ends %q, %v", w.name, step, log[max(0, len(log)-100):], err)
		}
	}
	i := slices.IndexFunc(listed, func(s api.Sandbox) bool { return w.box.Sandbox != nil && s.ID == w.box.ID })
	if i < 0 {
		if w.mustComeBack {
			w.Errorf("the paused sandbox %s was lost", w.box.ID)
		}
		w.forgetSandbox()
		return listed
	}
	w.box.Sandbox, err = w.open(w.Context(), w.box.ID)
	if w.check(err); !listed[i].Paused {
		w.Errorf("%s is listed as running", w.box.ID)
	}
	w.paused, w.mustComeBack = true, true
	w.counts["recovery"]++
	return slices.Delete(listed, i, i+1)
}

func (r *rig) restartFor(writers []*writer) {
	r.start()
	listed, err := r.client.List(r.Context())
	r.check(err)
	r.nothingIsLeft(listed)
	for _, w := range writers {
		listed = w.reconcile(listed)
	}
	if len(listed) > 0 {
		r.Errorf("these were killed, and have come back: %+v", listed)
	}
}

// crashAfter lets the writers work until so many calls have succeeded, and for a delay after that.
func (r *rig) crashAfter(writers []*writer, calls int64, delay time.Duration) {
	var all sync.WaitGroup
	var crashing atomic.Bool
	var done atomic.Int64
	for _, w := range writers {
		all.Go(func() {
			for ; ; done.Add(1) {
				kind, err := w.act(r.Context())
				if err != nil {
					if !crashing.Load() {
						r.Errorf("a %s failed with the server up: %v", kind, err)
					}
					return
				}
				w.counts[kind]++
			}
		})
	}
	testenv.Eventually(r.T, "the calls", func() bool { return done.Load() >= calls || r.Failed() })
	testenv.Eventually(r.T, "the interpreters", func() bool {
		return !slices.ContainsFunc(writers, func(w *writer) bool { return w.startingInterpreter.Load() })
	})
	time.Sleep(delay)
	crashing.Store(true)
	r.crash()
	all.Wait()
}

func TestACrashLosesNothingAcknowledged_ci(t *testing.T) {
	testenv.Parallel(t)
	testenv.Need(t, "python3")
	if !testenv.Sealed(t) {
		return
	}
	for name, kills := range map[string]int{"container": size(6, 200), "gvisor": size(2, 200), "container-copies": size(3, 50), "gvisor-copies": size(0, 20)} {
		if kills == 0 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			tier, copies := strings.CutSuffix(name, "-copies")
			r := newRig(t, tier, 0, "--pool", "0", "--memory", "256MiB", "--pause-to-disk", "5ms")
			if copies {
				r.flags = append(r.flags, "--volume-copies")
			} else {
				needFUSE(t)
			}
			r.start()
			var writers []*writer
			for i := range uint64(3) {
				name := fmt.Sprint("v", i)
				writers = append(writers, &writer{rig: r, random: rand.New(rand.NewPCG(i, 2)), name: name, volumeID: r.newVolume(name), pauses: map[int]bool{}, counts: map[string]int{}})
			}
			random, calls := rand.New(rand.NewPCG(3, 3)), int64(30) // enough for a pause, in the first round
			for round := 0; round < kills && !t.Failed(); round++ {
				r.crashAfter(writers, calls, time.Duration(random.Int64N(int64(100*time.Millisecond))))
				r.restartFor(writers)
				calls = random.Int64N(25)
			}

			counts := map[string]int{}
			for _, w := range writers {
				if w.box.Sandbox != nil {
					r.check(errors.Join(w.resumeAtLastPause(t.Context()), w.box.Kill(t.Context())))
				}
				w.forgetSandbox()
				w.checked = 0
				for kind, n := range w.counts {
					counts[kind] += n
				}
			}
			r.check(r.stop())
			r.restartFor(writers)
			t.Logf("%d kills ended %d FUSE connections. These were acknowledged: %v", kills, r.watched, counts)
			if counts["command"] == 0 || counts["recovery"] == 0 || (r.watched == 0) != copies {
				t.Error("nothing was put to the test")
			}
		})
	}
}

func needFUSE(t *testing.T) {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("volumes can't be live mounts here: %v", err)
	}
	device.Close()
}
