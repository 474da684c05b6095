package audit

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// TestAKillAtAnyPoint replays a task's writes in their order, stopping before,
// within and after each.
func TestAKillAtAnyPoint(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	earlier := run(s, "earlier")
	before := map[string]string{s.ledgerPath(): read(s.ledgerPath()), s.headPath(): read(s.headPath())}
	l := start(s, "hello")
	ledgerAtOpen, headAtOpen := read(s.ledgerPath()), read(s.headPath())
	id := finish(l)
	before[s.logPath(id)] = ""
	steps := []struct{ path, result string }{
		{s.ledgerPath(), ledgerAtOpen},
		{s.headPath(), headAtOpen},
		{s.logPath(id), read(s.logPath(id))},
		{s.ledgerPath(), read(s.ledgerPath())},
		{s.headPath(), read(s.headPath())},
	}
	sealedLedger := steps[3].result
	for _, step := range steps {
		for n := len(before[step.path]); n <= len(step.result); n++ {
			if n%23 != 0 && !strings.Contains(step.result[max(0, n-2):min(n+1, len(step.result))], "\n") && n > 0 {
				continue
			}
			for path, text := range before {
				write(path, text)
			}
			write(step.path, step.result[:n])
			want := map[string]Status{earlier: Sealed, id: Interrupted}
			if read(s.ledgerPath()) == sealedLedger {
				want[id] = Sealed
			}
			expect(t, s, want)
			next := run(s, "next")
			want[next] = Sealed
			expect(t, s, want)
			check(os.Remove(s.logPath(next)))
		}
		before[step.path] = step.result
	}
}

// childTasks runs as many tasks as its argument says, and prints each id.
func childTasks(home string) {
	s := must(Open(home))
	for i := range must(strconv.Atoi(os.Args[2])) {
		fmt.Println(run(s, fmt.Sprint("output ", i%3)))
	}
}

func TestConcurrentFirstRunsShareOneKeyAndLedger(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	outputs := make([][]byte, 8)
	var wg sync.WaitGroup
	for i := range outputs {
		wg.Go(func() { outputs[i] = must(child("tasks", filepath.Dir(s.dir), "10").Output()) })
	}
	wg.Wait()
	want := map[string]Status{}
	for _, id := range strings.Fields(string(slices.Concat(outputs...))) {
		want[id] = Sealed
	}
	if len(want) != 80 {
		t.Errorf("%d ids", len(want))
	}
	expect(t, s, want)
}

func TestNoFalseAlarmAmidRunsKillsAndPrunings(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	var writers, readers sync.WaitGroup
	for w := range 3 {
		writers.Go(func() {
			for round := range 8 {
				killAfter(child("tasks", filepath.Dir(s.dir), "100"), 1+w+round)
			}
		})
	}
	var done atomic.Bool
	repeat := func(do func()) {
		readers.Go(func() {
			for last := false; !last; do() {
				last = done.Load()
			}
		})
	}
	repeat(func() {
		if report, err := s.Verify(VerifyOptions{}); err != nil || !report.OK() {
			t.Errorf("verify: %v, %+v", err, report)
		}
	})
	repeat(func() {
		if report, err := s.Prune(PruneOptions{Before: time.Now()}); err != nil || len(report.Refused) > 0 {
			t.Errorf("prune: %v, %+v", err, report.Refused)
		}
	})
	writers.Wait()
	done.Store(true)
	readers.Wait()
}

// killAfter kills cmd somewhere in the task that follows its first n.
func killAfter(cmd *exec.Cmd, n int) {
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	for range n {
		lines.Scan()
	}
	check(cmd.Process.Kill())
	_ = cmd.Wait() // it was killed
}

// childFullDisk runs tasks while files can't grow past a limit, which the
// kernel enforces as it does a full disk: by a short write, and then an error.
func childFullDisk(home string) {
	sealRetry = time.Hour // as if each task's process ended at once
	var unlimited syscall.Rlimit
	check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &unlimited))
	for limit := uint64(0); limit < 1800; limit += 47 {
		for _, earlier := range []int{0, 3} { // whether the log or the ledger fills first
			s := must(Open(filepath.Join(home, fmt.Sprint(limit, "-", earlier))))
			for range earlier {
				run(s, "earlier")
			}
			check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit, Max: unlimited.Max}))
			l, err := s.Begin(Task{})
			if err == nil {
				c := l.Capture()
				_, _ = c.Write(make([]byte, 500)) // every failure comes back from Seal
				content, _ := c.Close()
				_ = l.Record(Stream{Content: content})
				err = l.Seal()
			}
			check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &unlimited))
			sealed := earlier
			if err == nil {
				sealed++
			}
			fmt.Println(filepath.Base(filepath.Dir(s.dir)), sealed)
		}
	}
}

func TestAFullDiskIsARefusalAndNoAlarm(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	outcomes := map[int]bool{}
	for line := range strings.Lines(string(must(child("full-disk", home).Output()))) {
		var name string
		var sealed int
		must(fmt.Sscan(line, &name, &sealed))
		outcomes[sealed] = true
		s := must(Open(filepath.Join(home, name)))
		for _, want := range []int{sealed, sealed + 1} {
			report := must(s.Verify(VerifyOptions{}))
			if got := slices.DeleteFunc(slices.Clone(report.Tasks), func(f Finding) bool { return f.Status != Sealed }); !report.OK() || len(got) != want {
				t.Fatalf("limit %s: want %d sealed, got %+v", name, want, report)
			}
			run(s, "there is room again")
		}
	}
	if len(outcomes) != 4 {
		t.Errorf("the limits did not give both refusals and successes: %v", outcomes)
	}
}
