package audit

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// children are what the test binary can do as a process of its own.
var children = map[string]func(home string){
	"tasks":     childTasks,
	"full-disk": childFullDisk,
	"cold":      childCold,
}

func TestMain(m *testing.M) {
	if name := os.Getenv("AUDIT_TEST_CHILD"); name != "" {
		children[name](os.Args[1])
		return
	}
	check(flag.Set("rapid.seed", "1"))
	check(flag.Set("rapid.nofailfile", "true"))
	os.Exit(m.Run())
}

func child(name, home string, args ...string) *exec.Cmd {
	cmd := exec.Command(must(os.Executable()), append([]string{home}, args...)...)
	cmd.Env = append(os.Environ(), "AUDIT_TEST_CHILD="+name, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return cmd
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// fataler is what testing.T and rapid.T share.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func newStore(t *testing.T) *Store { return must(Open(filepath.Join(t.TempDir(), "berm"))) }

func capture(l *Log, text string) Content {
	c := l.Capture()
	must(c.Write([]byte(text)))
	return must(c.Close())
}

// start leaves a task running that has printed output.
func start(s *Store, output string) *Log {
	l := must(s.Begin(Task{Version: "test", Tier: "container"}))
	check(l.Record(Command{N: 1, Argv: []string{"echo", output}}))
	check(l.Record(Stream{Command: 1, Name: "stdout", Content: capture(l, output)}))
	return l
}

func finish(l *Log) string {
	check(l.Record(Exit{Command: 1, ExitCode: 3, Reason: "exited"}))
	check(l.Seal())
	return l.ID()
}

func run(s *Store, output string) string { return finish(start(s, output)) }

// kill does to a log what the death of its process would.
func kill(l *Log) string {
	check(release(l.file))
	return l.ID()
}

func pruneAll(s *Store) *PruneReport {
	return must(s.Prune(PruneOptions{Before: time.Now().Add(time.Hour)}))
}

func read(path string) string { return string(must(os.ReadFile(path))) }

// write avoids O_TRUNC, after which ext4 would flush the file on close.
func write(path, text string) {
	f := must(create(path, os.O_WRONLY))
	must(f.WriteString(text))
	check(f.Truncate(int64(len(text))))
	check(f.Close())
}

func editLines(path string, edit func([]string) []string) {
	lines := strings.SplitAfter(read(path), "\n")
	write(path, strings.Join(edit(lines[:len(lines)-1]), ""))
}

func dropLast(lines []string) []string { return lines[:len(lines)-1] }

// rechain repairs the hashes after an edit, as anyone can without the key.
func rechain(path string) (last digest) {
	editLines(path, func(lines []string) []string {
		for i, line := range lines {
			body, _, _ := splitLine([]byte(line))
			body, last = finishLine(last, body)
			lines[i] = string(body)
		}
		return lines
	})
	return last
}

func rechainLedger(s *Store) {
	hash := rechain(s.ledgerPath())
	write(s.headPath(), Head{int64(len(read(s.ledgerPath()))), hash}.String()+"\n")
}

// expect requires a clean report with exactly these statuses.
func expect(t fataler, s *Store, want map[string]Status) {
	t.Helper()
	report := must(s.Verify(VerifyOptions{}))
	got := map[string]Status{}
	for _, f := range report.Tasks {
		got[f.ID] = f.Status
	}
	if !report.OK() || fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("verify gave %+v, want %v", report, want)
	}
}

func expectAlarm(t fataler, s *Store, opts VerifyOptions, reason string) {
	t.Helper()
	report := must(s.Verify(opts))
	if report.OK() || !strings.Contains(fmt.Sprint(report), reason) {
		t.Fatalf("verify gave %+v, want an alarm with %q", report, reason)
	}
}

func expectError(t fataler, err error, reason string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Fatalf("got error %v, want one with %q", err, reason)
	}
}
