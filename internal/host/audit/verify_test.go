package audit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/base/filelock"
)

func TestEveryChangedByteAndEveryCutIsFound(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	pruned := run(s, "old")
	pruneAll(s)
	id := run(s, "hello")
	content := filepath.Join(s.contentDir(), must(names(s.contentDir()))[0])
	for _, path := range []string{s.logPath(id), s.ledgerPath(), s.headPath(), content} {
		expect(t, s, map[string]Status{pruned: Pruned, id: Sealed})
		original := read(path)
		for i := range len(original) {
			// The second bit turns a hex digit into the same digit in upper case.
			for _, edited := range []string{
				original[:i] + string(original[i]^0x01) + original[i+1:],
				original[:i] + string(original[i]^0x20) + original[i+1:],
				original[:i],
			} {
				write(path, edited)
				report, err := s.Verify(VerifyOptions{ID: id})
				if err != nil || len(report.Problems) == 0 && report.Tasks[0].Status != Tampered {
					t.Fatalf("byte %d of %s: verify gave %+v, %v for\n%s", i, filepath.Base(path), report, err, edited)
				}
			}
		}
		write(path, original)
	}
}

func TestAnySpliceIsFound(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	id := run(s, "hello")
	rapid.Check(t, func(t *rapid.T) {
		expect(t, s, map[string]Status{id: Sealed})
		path := rapid.SampledFrom([]string{s.logPath(id), s.ledgerPath()}).Draw(t, "file")
		original := read(path)
		from := rapid.IntRange(0, len(original)).Draw(t, "from")
		to := rapid.IntRange(from, len(original)).Draw(t, "to")
		insert := rapid.SampledFrom([]string{"", " ", "\n", "\r", "\x00", "{}\n", original}).Draw(t, "insert")
		if edited := original[:from] + insert + original[to:]; edited != original {
			write(path, edited)
			defer write(path, original)
			expectAlarm(t, s, VerifyOptions{}, "")
		}
	})
}

func TestTampering(t *testing.T) {
	t.Parallel()
	const unknown = "10000000000000000000"
	lines := func(edit func([]string) []string) func(*Store, string, string) {
		return func(s *Store, _, b string) { editLines(s.logPath(b), edit) }
	}
	// Each case gets two sealed tasks, a and then b.
	for name, c := range map[string]struct {
		tamper func(s *Store, a, b string)
		reason string
	}{
		"reordered":        {lines(func(l []string) []string { l[1], l[2] = l[2], l[1]; return l }), "line 2 of the log"},
		"line removed":     {lines(func(l []string) []string { return slices.Delete(l, 1, 2) }), "line 2 of the log"},
		"line appended":    {lines(func(l []string) []string { return append(l, l[1]) }), "after its seal"},
		"torn line added":  {lines(func(l []string) []string { return append(l, `{"type":"`) }), "after its seal"},
		"seal cut":         {lines(dropLast), "cut short"},
		"emptied":          {lines(func([]string) []string { return nil }), "cut short"},
		"deleted":          {func(s *Store, a, _ string) { check(os.Remove(s.logPath(a))) }, "log was deleted"},
		"swapped":          {func(s *Store, a, b string) { write(s.logPath(b), read(s.logPath(a))) }, "another task"},
		"copied":           {func(s *Store, a, _ string) { write(s.logPath(unknown), read(s.logPath(a))) }, "another task"},
		"stray":            {func(s *Store, a, _ string) { write(s.logPath("copy"), read(s.logPath(a))) }, "copy.jsonl is not a log"},
		"ledger deleted":   {func(s *Store, _, _ string) { check(os.Remove(s.ledgerPath())) }, "ledger was deleted"},
		"ledger cut":       {func(s *Store, _, _ string) { editLines(s.ledgerPath(), dropLast) }, "ledger was cut short"},
		"head file absent": {func(s *Store, _, _ string) { check(os.Remove(s.headPath())) }, "head was removed"},
		"content deleted":  {func(s *Store, _, _ string) { check(os.RemoveAll(s.contentDir())) }, "is missing"},
		"ledger extended": {func(s *Store, _, _ string) {
			write(s.ledgerPath(), read(s.ledgerPath())+"junk")
		}, "past its noted head"},
		"seal cut from both": {func(s *Store, _, b string) {
			editLines(s.logPath(b), dropLast)
			editLines(s.ledgerPath(), dropLast)
		}, "ledger was cut short"},
		"seal cut, and locked to look running": {func(s *Store, _, b string) {
			editLines(s.logPath(b), dropLast)
			f := must(os.Open(s.logPath(b)))
			t.Cleanup(func() { f.Close() })
			check(filelock.LockFile(f, filelock.Exclusive))
		}, "cut short"},
		"from another folder": {func(s *Store, _, _ string) {
			other := newStore(t)
			id := run(other, "a")
			write(s.logPath(id), read(other.logPath(id)))
		}, "does not know this log"},
		"replaced by a FIFO": {func(s *Store, a, _ string) {
			check(os.Remove(s.logPath(a)))
			check(syscall.Mkfifo(s.logPath(a), 0o600))
		}, "log was deleted"},
		"edited, with every hash repaired": {func(s *Store, _, b string) {
			before := rechain(s.logPath(b))
			write(s.logPath(b), strings.Replace(read(s.logPath(b)), `"exit_code":3`, `"exit_code":0`, 1))
			write(s.ledgerPath(), strings.Replace(read(s.ledgerPath()), before.String(), rechain(s.logPath(b)).String(), 1))
			rechainLedger(s)
		}, "seal was not signed with this key"},
		"erased, with every hash repaired": {func(s *Store, a, _ string) {
			check(os.Remove(s.logPath(a)))
			editLines(s.ledgerPath(), func(l []string) []string { return l[2:] })
			rechainLedger(s)
		}, "not the one that the ledger opened"},
		"unsigned pruning": {func(s *Store, a, _ string) {
			check(s.withLedger(func(l *ledger) error { return l.note(typePrune, a, nil, "was", "sealed") }))
			check(os.Remove(s.logPath(a)))
		}, "pruning was not signed"},
		"pruning signed with another key": {func(s *Store, a, _ string) {
			key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
			check(s.withLedger(func(l *ledger) error { return l.note(typePrune, a, key, "was", "sealed") }))
			check(os.Remove(s.logPath(a)))
		}, "pruning was not signed"},
		"pruning replayed for another task": {func(s *Store, a, b string) {
			must(s.Prune(PruneOptions{Before: idTime(b)}))
			editLines(s.ledgerPath(), func(l []string) []string { return append(l, strings.Replace(l[len(l)-1], a, b, 1)) })
			rechainLedger(s)
			check(os.Remove(s.logPath(b)))
		}, "pruning was not signed"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			a, b := run(s, "a"), run(s, "b")
			expect(t, s, map[string]Status{a: Sealed, b: Sealed})
			c.tamper(s, a, b)
			expectAlarm(t, s, VerifyOptions{}, c.reason)

			// Tasks go on being recorded, and that hides nothing.
			later := run(s, "later")
			expectAlarm(t, s, VerifyOptions{}, "")
			if f := must(s.Verify(VerifyOptions{ID: later})).Tasks[0]; f.Status != Sealed {
				t.Errorf("a later task is %+v", f)
			}
		})
	}
}

func TestAnInterruptedLogIsStillChecked(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	l := start(s, "hello")
	expect(t, s, map[string]Status{l.ID(): Running})
	expect(t, s, map[string]Status{kill(l): Interrupted})
	path := s.logPath(l.ID())
	original := read(path)
	for _, edited := range []string{strings.Replace(original, "echo", "true", 1), original[:len(original)-1] + " ", original + "junk"} {
		write(path, edited)
		expectAlarm(t, s, VerifyOptions{}, "of the log was changed")
	}
}

func TestAHeadKeptElsewhereFindsARollback(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	a := run(s, "a")
	early := must(s.Head())
	b := run(s, "b")
	late := must(s.Head())
	if !must(s.Verify(VerifyOptions{Head: &early})).OK() || !must(s.Verify(VerifyOptions{Head: &late})).OK() {
		t.Fatal("a true head is refused")
	}
	check(os.Remove(s.logPath(b)))
	editLines(s.ledgerPath(), func(l []string) []string { return l[:2] })
	_, err := s.Head()
	expectError(t, err, "does not verify")
	rechainLedger(s)

	// The folder alone can't show this: the manual says so.
	expect(t, s, map[string]Status{a: Sealed, run(s, "instead"): Sealed})
	expectAlarm(t, s, VerifyOptions{Head: &late}, "does not contain the given head")
	expectAlarm(t, s, VerifyOptions{Head: &late, ID: b}, "does not contain the given head")
	expectAlarm(t, newStore(t), VerifyOptions{Head: &late}, "does not contain the given head")
}

func TestAKeyKeptElsewhereFindsARebuiltFolder(t *testing.T) {
	t.Parallel()
	s, rebuilt := newStore(t), newStore(t)
	run(s, "a")
	key := must(s.PublicKey())
	check(os.Remove(s.keyPath))
	expectAlarm(t, s, VerifyOptions{}, "give --key")
	if report := must(s.Verify(VerifyOptions{Key: key})); !report.OK() {
		t.Errorf("a copy without the private key: %+v", report)
	}
	expect(t, rebuilt, map[string]Status{run(rebuilt, "a"): Sealed})
	expectAlarm(t, rebuilt, VerifyOptions{Key: key}, "not signed with this key")
}

func TestRemovingTheWholeFolderIsNoticed(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	expect(t, s, nil)
	run(s, "a")
	check(os.RemoveAll(s.dir))
	expectAlarm(t, s, VerifyOptions{}, "ledger was deleted")
}

func TestALaterTaskDoesNotHideTheRemovalOfTheFolder(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	run(s, "first")
	key := must(s.PublicKey())
	check(os.RemoveAll(s.dir))
	run(s, "second")
	expectAlarm(t, s, VerifyOptions{}, "ledger")
	expectAlarm(t, newStore(t), VerifyOptions{Key: key}, "no ledger")
}

func TestAForgedLogCannotReturnAfterAForcedPrune(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	id := run(s, "first")
	forged := read(s.logPath(id)) + "{}\n"
	write(s.logPath(id), forged)
	must(s.Prune(PruneOptions{Before: time.Now().Add(time.Hour), Force: true}))
	expect(t, s, map[string]Status{id: Pruned})
	write(s.logPath(id), forged)
	expectAlarm(t, s, VerifyOptions{}, "after its seal")
}

func TestKeysAndHeadsAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	run(s, "a")
	key, head := must(s.PublicKey()), must(s.Head())
	block, _ := pem.Decode(must(key.PEM()))
	if !key.key.Equal(must(x509.ParsePKIXPublicKey(block.Bytes))) {
		t.Error("crypto/x509 reads another key")
	}
	for name, save := range map[string]func(string) string{
		"as printed": func(s string) string { return s },
		"Notepad":    func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"indented":   func(s string) string { return "\n  " + strings.ReplaceAll(s, "\n", " \n\t") },
		"one line":   func(s string) string { return strings.ReplaceAll(s, "\n", " ") },
		"UTF-16":     func(s string) string { return "\xff\xfe" + strings.Join(strings.Split(s, ""), "\x00") + "\x00" },
	} {
		if got, err := ParsePublicKey([]byte(save(string(must(key.PEM()))))); err != nil || !got.key.Equal(key.key) {
			t.Errorf("%s key: %v", name, err)
		}
		if got, err := ParseHead([]byte(save(head.String() + "\n"))); err != nil || got != head {
			t.Errorf("%s head: %v", name, err)
		}
	}
	for _, text := range []string{"", head.String()[:40], head.String() + head.String(), read(s.keyPath)} {
		_, err := ParseHead([]byte(text))
		expectError(t, err, "not a ledger head")
		_, err = ParsePublicKey([]byte(text))
		expectError(t, err, "not a P-256 public key")
	}
}

func TestNewerFormatsAreReportedAsSuch(t *testing.T) {
	t.Parallel()
	upgrade := func(path, from, to string) { write(path, strings.Replace(read(path), from, to, 1)) }
	begin := func(s *Store) error { _, err := s.Begin(Task{}); return err }
	verify := func(s *Store) error { _, err := s.Verify(VerifyOptions{}); return err }
	for name, try := range map[string]func(s *Store, id string) error{
		"key":  func(s *Store, _ string) error { upgrade(s.keyPath, "-v1:", "-v2:"); return begin(s) },
		"head": func(s *Store, _ string) error { upgrade(s.headPath(), "-v1:", "-v2:"); return begin(s) },
		"ledger": func(s *Store, _ string) error {
			upgrade(s.ledgerPath(), `"format":1`, `"format":2`)
			rechainLedger(s)
			return verify(s)
		},
		"log": func(s *Store, id string) error {
			upgrade(s.logPath(id), `"format":1`, `"format":2`)
			expectAlarm(t, s, VerifyOptions{}, "tampered [line 1 of the log was changed")
			rechain(s.logPath(id))
			expectAlarm(t, s, VerifyOptions{}, "unverifiable [the log has format 2")
			return s.Entries(id, nil)
		},
	} {
		s := newStore(t)
		if err := try(s, run(s, "a")); !errors.Is(err, ErrNewer) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestADamagedKeyIsNotReplaced(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	run(s, "a")
	write(s.keyPath, "")
	_, err := s.Begin(Task{})
	expectError(t, err, "is damaged")
}
