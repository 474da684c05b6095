package local

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
)

func TestAuditTailFollowsATaskToItsEnd(t *testing.T) {
	f := auditNewFixture(t)
	l, err := f.store.Begin(audit.Task{})
	f.check(err)
	r, w := io.Pipe()
	cmd := auditCommand(nil)
	cmd.SetArgs([]string{"tail", "last", "--json"})
	cmd.SetOut(w)
	go func() { w.CloseWithError(cmd.Execute()) }()
	lines := bufio.NewScanner(r)
	next := func(kind string) {
		t.Helper()
		var got struct{ Task, Type string }
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &got) != nil || got.Task != l.ID() || got.Type != kind {
			t.Fatalf("got %q and %v, want a %s", lines.Text(), lines.Err(), kind)
		}
	}
	next("task")
	f.check(l.Record(audit.Signal{}))
	next("signal")
	f.check(l.Seal())
	next("seal")
	if lines.Scan() || lines.Err() != nil {
		t.Errorf("after the seal: %q, %v", lines.Text(), lines.Err())
	}
}

func TestAuditTail(t *testing.T) {
	const hostile = "\x1b[2J\u009b\u202e\r"
	f := auditNewFixture(t)
	first, second := f.task(hostile), f.task("b.py", netevent.Attempt{Kind: "lookup", Host: hostile})
	f.berm(0, "tail --until 0s", first+"  command", second+"  seal", `\x1b[2J`, "│ print('b.py')")
	f.berm(0, "tail --until 0s --json", `{"task":"`+first+`","type":"task"`, `\u001b[2J\u009b\u202e`)
	if out := f.berm(0, "tail --since 1h --until 0s --denied", second+"  DENIED"); strings.Count(out, "\n") != 1 {
		t.Errorf("--denied gave\n%s", out)
	}
	f.check(os.Truncate(f.log(first), 20))
	f.berm(0, "tail "+first, "was interrupted")
	f.check(os.Remove(f.log(first)))
	f.berm(1, "tail "+first, "has no log")
	f.berm(1, "tail zzz", "no task matches")
}

func TestAuditFilters(t *testing.T) {
	f := auditNewFixture(t)
	local := f.task("local.py")
	owned := f.task("owned.py", audit.Owner{Tenant: "acme"}, netevent.Attempt{Kind: "lookup", Host: "Files.xn--bcher-kva.example."},
		netevent.Attempt{Kind: "connection", Allowed: true, Host: "192.0.2.7", Port: 22})
	for _, flags := range []string{"--tenant acme,other", "--denied", "--host *.bücher.example", "--host 192.0.2.0/24 --host a.example",
		"--type owner --since 1h", "--grep OWNED --status sealed --tier container"} {
		if out := f.berm(0, "list "+flags, owned, "TENANT", "acme"); strings.Contains(out, local) {
			t.Errorf("%s listed\n%s", flags, out)
		}
	}
	for _, flags := range []string{"--host bücher.example", "--denied --host 192.0.2.7", "--until 1h", "--status running", "--tier wasm"} {
		f.berm(0, "list "+flags, "no task matches")
	}
	f.berm(0, "list --failed -n 1", owned, "stopped at the newest 1")
	if out := f.berm(0, "show last --denied", "Task "+owned, "DENIED"); strings.Contains(out, "owned.py") {
		t.Errorf("--denied showed\n%s", out)
	}
	if out := f.berm(0, "show last --json --type exit,owner", `"exit"`, `"owner"`); strings.Count(out, "\n") != 2 {
		t.Errorf("--type showed\n%s", out)
	}
	f.berm(0, "show last --grep nowhere", "no event matches")
	f.berm(0, "__complete tail --type r", "request")
	for line, reason := range map[string]string{
		"list --type requests": "Choose from", "tail --tier auto": "no tier 'auto'", "list --status done": "no status",
		"list --tenant=": "empty value", "show last --grep=": "empty value", "list --since 30": "an age or a time",
		"list --since 1h --until 2h": "earlier than", "tail --host https://pypi.org": "no scheme or port",
		"export --endpoint=": "empty value", "export --retry-for 0s": "above 0",
	} {
		f.berm(1, line, reason)
	}
}

func TestAuditTimes(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 3, 2, 10, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"1d": "03-01 09:00:00", "9:30": "03-02 08:30:00", "09:30:05": "03-02 08:30:05", "2026-03-01": "02-28 23:00:00",
		"2026-03-01 14:00": "03-01 13:00:00", "2026-03-01T14:00:07": "03-01 13:00:07", "2026-03-01T14:00:00.123456Z": "03-01 14:00:00",
	} {
		if got, err := auditParseTime("since", text, now); err != nil || got.UTC().Format("01-02 15:04:05") != want {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}
