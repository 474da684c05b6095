package local

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

// An auditFixture is a state folder, and berm's audit commands pointed at it.
type auditFixture struct {
	*testing.T
	home  string
	store *audit.Store
}

func auditNewFixture(t *testing.T) *auditFixture {
	f := &auditFixture{T: t, home: filepath.Join(t.TempDir(), "state")}
	t.Setenv("BERM_HOME", f.home)
	var err error
	f.store, err = audit.Open(f.home)
	f.check(err)
	return f
}

func (f *auditFixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *auditFixture) keep(l *audit.Log, text string) audit.Content {
	c := l.Capture()
	_, err := c.Write([]byte(text))
	f.check(err)
	content, err := c.Close()
	f.check(err)
	return content
}

// task seals a task whose every free text is text, around any further events.
func (f *auditFixture) task(text string, more ...audit.Event) string {
	l, err := f.store.Begin(audit.Task{Version: "1.0", Tier: "container", AcceptedRisk: text, Policy: map[string]string{"image": text}})
	f.check(err)
	for _, e := range append([]audit.Event{
		audit.Copy{Direction: "in", From: text, To: text},
		audit.File{Direction: "in", Path: text, Kind: "file", Mode: 0o644, Content: f.keep(l, "print('"+text+"')\n")},
		audit.Command{N: 1, Argv: []string{"python3", text}, User: text},
		audit.Stream{Command: 1, Name: "stdout", Content: f.keep(l, text)},
		audit.Exit{Command: 1, ExitCode: 7, Reason: "exited", Message: text},
	}, more...) {
		f.check(l.Record(e))
	}
	f.check(l.Seal())
	return l.ID()
}

func (f *auditFixture) log(id string) string { return filepath.Join(f.home, "audit", id+".jsonl") }

func (f *auditFixture) save(text string) string {
	path := filepath.Join(f.TempDir(), "saved")
	f.check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// run requires the exit status, and that each of wants is printed. It returns stdout.
func (f *auditFixture) run(status int, args []string, wants ...string) string {
	f.Helper()
	var stdout, stderr bytes.Buffer
	cmd := auditCommand(nil)
	cmd.SetArgs(args)
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	cmd.SilenceUsage = true
	got := 0
	if err := cmd.Execute(); err != nil {
		got = 1
		if exit, ok := errors.AsType[*cli.ExitError](err); ok {
			got = exit.Code
		}
	}
	all := stdout.String() + stderr.String()
	if got != status {
		f.Fatalf("%q: status %d, want %d:\n%s", args, got, status, all)
	}
	for _, want := range wants {
		if !strings.Contains(all, want) {
			f.Errorf("%q: no %q in:\n%s", args, want, all)
		}
	}
	if args[0] != "cat" && termsafe.Text(all) != all {
		f.Errorf("%q printed unescaped text: %q", args, all)
	}
	return stdout.String()
}

func (f *auditFixture) berm(status int, line string, wants ...string) string {
	f.Helper()
	return f.run(status, strings.Fields(line), wants...)
}

func TestAuditOnAMissingFolderCreatesNothing(t *testing.T) {
	f := auditNewFixture(t)
	f.berm(0, "list", "no records")
	f.berm(0, "verify", "OK: 0 records.")
	f.berm(0, "verify --json", `{"ok":true,"counts":{},"problems":[],"tasks":[]}`)
	f.berm(0, "prune --older-than 1d", "Removed 0 records")
	f.berm(1, "verify --head berm-head-v1:5:"+strings.Repeat("0", 64), "does not contain the given head")
	f.berm(1, "show last", "no task matches")
	f.berm(1, "verify 10000000000000000000", "no task matches")
	f.berm(1, "cat abc", "not the address")
	f.berm(1, "key", "berm run")
	f.berm(1, "head", "berm run")
	f.berm(1, "verfy", "unknown command")
	if _, err := os.Stat(f.home); err == nil {
		t.Error("the state folder was made")
	}
}

func TestAuditList(t *testing.T) {
	f := auditNewFixture(t)
	first, second := f.task("first.py"), f.task("second.py", audit.Command{N: 2})
	out := f.berm(0, "list", "sealed  container  7     python3 first.py", "second.py (and 1 more)")
	if strings.Index(out, second) > strings.Index(out, first) {
		t.Errorf("not newest first:\n%s", out)
	}
	var got audit.Summary
	f.check(json.Unmarshal([]byte(f.berm(0, "list --json -n 1", "newest 1 of 2")), &got))
	if got.ID != second || *got.ExitCode != 7 {
		t.Errorf("got %+v", got)
	}
	f.berm(1, "list -n -1", "negative")
	f.berm(0, "__complete show "+first[:2], first, second)
}

type auditLaterEvent struct {
	Host string `json:"host"`
}

func (auditLaterEvent) Type() string { return "telegram" }

func TestAuditShow(t *testing.T) {
	f := auditNewFixture(t)
	id := f.task("plot.py", auditLaterEvent{"pypi.org"}, audit.Command{N: 2, Argv: []string{"sh", "-c", "one\ntwo"}})
	for _, name := range []string{id, id[:12], "last"} {
		f.berm(0, "show "+name, "Task "+id, "sealed", "accepted risk: plot.py", "│ print('plot.py')",
			"#1 python3 plot.py", "status 7", `telegram  {"host":"pypi.org"}`, "│ two")
	}
	stored, err := os.ReadFile(f.log(id))
	f.check(err)
	if got := f.berm(0, "show last --json"); got != string(stored) {
		t.Errorf("--json gave\n%s\nfor\n%s", got, stored)
	}
	f.berm(1, "show ../audit/"+id, "no task matches")
}

func TestAuditShowShortens(t *testing.T) {
	f := auditNewFixture(t)
	l, err := f.store.Begin(audit.Task{})
	f.check(err)
	var text strings.Builder
	for i := range 100 {
		fmt.Fprintf(&text, "line %d.\n", i)
		f.check(l.Record(audit.File{Direction: "in", Path: fmt.Sprint("dir", i), Kind: "dir"}))
	}
	f.check(l.Record(audit.Stream{Name: "stdout", Content: f.keep(l, text.String())}))
	f.check(l.Record(audit.Stream{Name: "stdin", Content: f.keep(l, "\x00\x01")}))
	f.keep(l, "still being read")
	out := f.berm(0, "show last", "running", "50 more files", "line 19.", "70 more lines", "line 90.", "not text", "│ still being read")
	f.check(l.Seal())
	_, command, _ := strings.Cut(out, "more lines: see berm audit ")
	command, _, _ = strings.Cut(command, "\n")
	if got := f.berm(0, command); got != text.String() || strings.Contains(out, "line 50.") {
		t.Errorf("%s gave %q after\n%s", command, got, out)
	}
	f.berm(0, "show last --full", "dir99", "line 50.")
}

func TestAuditEscapesWhatComesFromALog(t *testing.T) {
	const hostile = "\x1b[2J\u009b\u202e\U000e0041\x7f\r"
	f := auditNewFixture(t)
	id := f.task(hostile, auditLaterEvent{hostile}, audit.Failure{Message: hostile + "\n" + hostile}, audit.Stream{Name: hostile + "\xff"})
	var listed audit.Summary
	f.check(json.Unmarshal([]byte(f.berm(0, "list --json")), &listed))
	if listed.Argv[1] != hostile {
		t.Errorf("escaping changed the JSON: %q", listed.Argv)
	}
	f.berm(0, "list", `\x1b[2J`)
	f.berm(0, "show last", `\x1b[2J`)
	f.berm(0, "show last --json", `\u001b[2J\u009b\u202e`)

	f.check(os.WriteFile(f.log(id), []byte(`{"type":"`+hostile+"\"}\n"), 0o600))
	f.check(os.WriteFile(f.log(hostile), nil, 0o600))
	f.berm(0, "list", "tampered")
	f.berm(0, "show last", "this record is tampered")
	f.berm(0, "show last --json", "not JSON")
	f.berm(1, "verify", "is not a log")
}

func TestAuditCatEscapesOnlyForATerminal(t *testing.T) {
	f := auditNewFixture(t)
	f.task("\x1b[2J")
	address := fmt.Sprintf("%x", sha256.Sum256([]byte("\x1b[2J")))
	if got := f.berm(0, "cat "+address); got != "\x1b[2J" {
		t.Errorf("a pipe got %q", got)
	}
	var screen bytes.Buffer
	c := &auditCall{store: f.store, args: []string{address}, out: bufio.NewWriter(&screen), terminal: true}
	f.check(errors.Join(c.cat(), c.out.Flush()))
	if screen.String() != `\x1b[2J` {
		t.Errorf("a terminal got %q", &screen)
	}
}

func TestAuditVerify(t *testing.T) {
	f := auditNewFixture(t)
	first, second := f.task("a"), f.task("b")
	notepad := func(text string) string { return f.save("\ufeff " + strings.ReplaceAll(text, "\n", "\r\n")) }
	key, head := notepad(f.berm(0, "key", "BEGIN PUBLIC KEY")), f.berm(0, "head")
	f.berm(0, "verify", "OK: 2 records: 2 sealed.")
	f.run(0, []string{"verify", "--key", key, "--head", head}, "contains the given head")
	f.run(0, []string{"verify", "--head", notepad(head)}, "contains the given head")
	f.run(1, []string{"verify", "--head", ""}, "neither a head nor a file")
	f.run(1, []string{"verify", "--key", ""}, "no such file")
	f.run(1, []string{"verify", "--key", f.save(head)}, "not a P-256 public key")

	f.check(os.Remove(f.log(second)))
	f.berm(1, "verify", second+"  tampered: the log was deleted", "FAILED: 2 records: 1 sealed, 1 tampered.")
	f.berm(1, "verify last --json", `"ok":false`, `"status":"tampered"`)
	f.berm(0, "verify "+first, first+"  sealed")
	f.berm(1, "show last", "the log was deleted")

	other := auditNewFixture(t)
	other.task("a")
	other.berm(0, "verify")
	other.run(1, []string{"verify", "--key", key}, "not signed with this key")
}

func TestAuditPrune(t *testing.T) {
	f := auditNewFixture(t)
	fine, deleted := f.task("a"), f.task("b")
	f.berm(1, "prune", "--older-than 30d")
	f.berm(0, "prune --older-than 30d", "Removed 0 records")
	f.berm(0, "prune --older-than 0s --dry-run", fine, "Would remove 2 records and 4 kept items")
	f.check(os.Remove(f.log(deleted)))
	f.berm(1, "prune --older-than 0s", "Removed 1 record ", "kept "+deleted, "--force")
	f.berm(1, "show "+fine, "pruned")
	f.berm(1, "verify", "1 pruned, 1 tampered")
	f.berm(0, "prune --older-than 0s --force", "Removed 1 record ")
	f.berm(0, "verify", "when it was tampered", "2 pruned")
}

func TestAuditAges(t *testing.T) {
	t.Parallel()
	for text, hours := range map[string]float64{"30d": 720, "2w": 336, "1.5d": 36, "1d 12h": 36, "90m": 1.5, "0": 0} {
		if got, err := ParseAge("--older-than", text); err != nil || got != time.Duration(hours*float64(time.Hour)) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "30", "-1d", "1d-25h", "d", "nand", "infd", "999999999w", "1mo", "1M", "30days"} {
		if got, err := ParseAge("--older-than", text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}
