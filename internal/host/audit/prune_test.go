package audit

import (
	"os"
	"strings"
	"testing"
	"time"
)

func TestPruneRemovesOnlyWhatIsOldAndUnused(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	running, straddling := start(s, "running"), start(s, "straddling")
	unnamed := capture(running, "closed, but in no event yet")
	old, sharing := run(s, "only old"), run(s, "shared")
	killed := start(s, "shared")
	must(killed.Capture().Write([]byte("partial")))
	kill(killed)
	young := run(s, "shared")
	finish(straddling)
	want := map[string]Status{running.ID(): Running, straddling.ID(): Sealed, old: Sealed, sharing: Sealed, killed.ID(): Interrupted, young: Sealed}

	for _, dry := range []bool{true, false} {
		expect(t, s, want)
		report := must(s.Prune(PruneOptions{Before: idTime(young), DryRun: dry}))
		if len(report.Removed) != 3 || report.Items != 2 || report.Bytes != int64(len("only old"+"partial")) {
			t.Fatalf("dry run %v: %+v", dry, report)
		}
	}
	check(running.Record(Stream{Content: unnamed}))
	want[old], want[sharing], want[killed.ID()] = Pruned, Pruned, Pruned
	expect(t, s, want)

	finish(running)
	pruneAll(s)
	if left := append(must(names(s.contentDir())), append(must(names(s.partialDir())), must(s.IDs())...)...); len(left) > 0 {
		t.Errorf("left %v", left)
	}
	if again := pruneAll(s); len(again.Removed) > 0 {
		t.Errorf("pruned twice: %+v", again)
	}
}

func TestPruneDoesNotLaunder(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	fine, edited, deleted := run(s, "a"), run(s, "b"), run(s, "c")
	editLines(s.logPath(edited), dropLast)
	check(os.Remove(s.logPath(deleted)))
	if report := pruneAll(s); len(report.Removed) != 1 || len(report.Refused) != 2 {
		t.Fatalf("%+v", report)
	}
	expectAlarm(t, s, VerifyOptions{ID: edited}, "cut short")
	expectAlarm(t, s, VerifyOptions{ID: deleted}, "deleted")

	must(s.Prune(PruneOptions{Before: time.Now().Add(time.Hour), Force: true}))
	expect(t, s, map[string]Status{fine: Pruned, edited: Pruned, deleted: Pruned})
	if f := must(s.Verify(VerifyOptions{ID: deleted})).Tasks[0]; f.Was != Tampered {
		t.Errorf("the ledger forgot: %+v", f)
	}
}

func TestPruneRefusesABrokenLedger(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	run(s, "a")
	run(s, "b")
	editLines(s.ledgerPath(), dropLast)
	_, err := s.Prune(PruneOptions{Before: time.Now().Add(time.Hour)})
	expectError(t, err, "Nothing was pruned")
	if ids := must(s.IDs()); len(ids) != 2 {
		t.Errorf("left %v", ids)
	}
}

func TestAStoppedPruneIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	id := run(s, "a")
	log := read(s.logPath(id))
	pruneAll(s)
	ledger := read(s.ledgerPath())

	write(s.logPath(id), strings.Replace(log, "echo", "true", 1))
	expectAlarm(t, s, VerifyOptions{}, "line 2 of the log")
	write(s.logPath(id), log)
	expect(t, s, map[string]Status{id: Pruned})
	pruneAll(s)
	if len(must(s.IDs())) > 0 || read(s.ledgerPath()) != ledger {
		t.Error("the log is still there, or was noted twice")
	}
}

func TestPruneLeavesTheRecordsOfSandboxesThatGoOn(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	from := func(parent string) *Log {
		l := must(s.Begin(Task{}))
		check(l.Record(Origin{Parent: parent}))
		return l
	}
	ended, first, firstOfPaused := run(s, "a"), run(s, "b"), run(s, "c")
	second, paused := finish(from(first)), finish(from(firstOfPaused))
	live := from(second)
	report := must(s.Prune(PruneOptions{Before: time.Now().Add(time.Hour), Keep: func() ([]string, error) { return []string{paused}, nil }}))
	expect(t, s, map[string]Status{ended: Pruned, first: Sealed, second: Sealed, live.ID(): Running, firstOfPaused: Sealed, paused: Sealed})
	finish(live)
	if later := pruneAll(s); len(report.Gone) != 1 || len(later.Removed) != 5 || len(later.Gone) != 6 {
		t.Errorf("the reports are %+v and %+v", report, later)
	}
}
