package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// smallDisk returns a store on a filesystem of its own, and what fills that until free is called.
func smallDisk(t *testing.T) (s *Store, fill, free func()) {
	dir := t.TempDir()
	check(syscall.Mount("small", dir, "tmpfs", 0, "size=2m"))
	t.Cleanup(func() { check(syscall.Unmount(dir, syscall.MNT_DETACH)) })
	filler := filepath.Join(dir, "filler")
	return must(Open(filepath.Join(dir, "berm"))), func() {
		if err := os.WriteFile(filler, make([]byte, 3<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
	}, func() { check(os.Remove(filler)) }
}

// long is more than is left in a file's last block.
var long = strings.Repeat("x", 70<<10)

func types(all []Event) (names []string) {
	for _, e := range all[:len(all)-1] { // the last is the seal
		names = append(names, e.Type())
	}
	return names
}

func TestALogGoesOnOnceThereIsRoomAgain(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	s, fill, free := smallDisk(t)
	l := start(s, "before")
	output := l.Capture()
	must(output.Write([]byte("passed on")))
	fill()
	expectError(t, l.Record(Command{N: 2, Argv: []string{long}}), "can't be written")
	if text := read(s.logPath(l.ID())); !strings.HasSuffix(text, "\n") {
		t.Errorf("the log ends in %q", text[len(text)-20:])
	}
	_, err := output.Write([]byte(long))
	expectError(t, err, "no space")
	content, err := output.Close()
	expectError(t, err, "no space")
	expectError(t, l.Record(Stream{Command: 1, Name: long, Content: content}), "no space")
	expectError(t, l.Record(Exit{Command: 1}), "no space")
	expectError(t, Ready(filepath.Dir(s.dir)), "no space")
	free()
	pruneAll(s) // as an operator would, while the stream's content is named by no line

	check(Ready(filepath.Dir(s.dir)))
	check(l.Record(Command{N: 3}))
	check(l.Record(Stream{Command: 3, Content: capture(l, "after")}))
	expect(t, s, map[string]Status{finish(l): Sealed})
	// The first failure is short enough for the log's last block.
	if got, want := types(events(s, l.ID())), strings.Fields("task command stream failure stream exit failure command stream exit"); !slices.Equal(got, want) {
		t.Errorf("the log has %v, want %v", got, want)
	}
	if got := fmt.Sprint(events(s, l.ID())[3], string(must(s.Content(content.KeptSHA256)))); !strings.HasSuffix(got, "(actions refused: 1, events lost: 0)}passed on") {
		t.Errorf("got %s", got)
	}
}

func TestASealOnAFullDiskIsFinishedLater(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	sealRetry = time.Millisecond
	s, fill, free := smallDisk(t)
	l := start(s, "output")
	fill()
	for range 2 * maxBacklog / len(long) {
		expectError(t, l.Record(Failure{long}), "no space")
	}
	expectError(t, l.Record(End{Reason: "closed"}), "no space")
	expectError(t, l.Seal(), "no space")
	expect(t, s, map[string]Status{l.ID(): Running})
	free()
	testenv.Eventually(t, "the seal", func() bool { return must(s.Verify(VerifyOptions{})).Tasks[0].Status == Sealed })
	all := events(s, l.ID())
	if got := fmt.Sprint(all[len(all)-3:]); !strings.Contains(got, "closed") || !strings.Contains(got, "events lost: 15") {
		t.Errorf("the log ends with %.300s", got)
	}
}

func TestADamagedKeyIsRefusedAndLeft(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	home := filepath.Dir(s.dir)
	check(Ready(home))
	run(s, "this makes the key")
	check(Ready(home))
	whole := read(s.keyPath)
	for _, text := range []string{"", "\n", whole[:len(whole)-9], "not a key"} {
		write(s.keyPath, text)
		_, err := s.Begin(Task{})
		expectError(t, err, s.keyPath+" is damaged")
		expectError(t, Ready(home), s.keyPath+" is damaged")
		if got := read(s.keyPath); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}
