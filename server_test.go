package berm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestTheSameCallsWorkOnAServer(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	server := testenv.Serve(t, t.TempDir(), "--memory", "256MiB")
	o := berm.Options{Server: server.URL, APIKey: server.Key, Limits: berm.Limits{Output: 1 << 20}}
	s, err := berm.Start(t.Context(), o)
	testenv.Check(t, err)
	run := func(stdin string, args ...string) *berm.Result {
		r, err := s.Run(t.Context(), berm.Command{Args: args, Stdin: strings.NewReader(stdin), Env: []string{"A=b"}})
		testenv.Check(t, err)
		return r
	}
	odd := strings.Repeat("€\xff\r\n\x00", 100_000)
	if r := run(odd, "sh", "-c", `cat; echo "$A$0" >&2; exit 3`, "\xfe"); string(r.Stdout) != odd || string(r.Stderr) != "b\xfe\n" || r.ExitCode != 3 || r.ID != s.ID() {
		t.Errorf("got %d bytes, %q and the status %d", len(r.Stdout), r.Stderr, r.ExitCode)
	}
	if r := run("", "yes"); r.Reason != berm.Output || len(r.Stdout) != 1<<20 {
		t.Errorf("a flood gives %s, and %d bytes", r.Reason, len(r.Stdout))
	}
	if r := run("", "missing"); r.ExitCode != 127 {
		t.Errorf("a missing program gives %+v", r)
	}

	dir, back := t.TempDir(), new(bytes.Buffer)
	testenv.Write(t, dir+"/in/a", "from a tree")
	_, err = s.CopyIn(t.Context(), dir+"/in", "d")
	testenv.Check(t, errors.Join(err, s.WriteFile(t.Context(), "d/b", strings.NewReader(odd), 0o600), s.ReadFile(t.Context(), "d/a", back)))
	run("", "ln", "-s", "/etc/passwd", "d/link")
	skipped, err := s.CopyOut(t.Context(), "d", dir+"/out")
	if _, linkErr := os.Lstat(dir + "/out/link"); err != nil || len(skipped) != 1 || linkErr == nil || back.String() != "from a tree" || testenv.Read(t, dir+"/out/b") != odd {
		t.Errorf("the copies gave %q, %v, %v", back, skipped, err)
	}
	testenv.Write(t, dir+"/in/a", "mine")
	run("", "sh", "-c", "echo theirs >d/a")
	_, err = s.CopyOut(t.Context(), "d", dir+"/in")
	if conflict, ok := errors.AsType[*berm.ConflictError](err); !ok || len(conflict.Conflicts) != 1 || testenv.Read(t, conflict.Kept+"/a")+testenv.Read(t, dir+"/in/a") != "theirs\nmine" {
		t.Errorf("a copy over an edit gave %v", err)
	}
	if err := s.ReadFile(t.Context(), "missing", io.Discard); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}

	sleep := berm.Command{Args: []string{"sleep", "300"}}
	ctx, cancel := context.WithCancel(t.Context())
	cancelled, err := s.Start(ctx, sleep)
	testenv.Check(t, err)
	closed, err := s.Start(t.Context(), sleep)
	testenv.Check(t, err)
	cancel()
	if r, err := cancelled.Wait(); !errors.Is(err, context.Canceled) || r.ExitCode != 137 {
		t.Errorf("a cancelled command gives %+v, %v", r, err)
	}
	testenv.Check(t, s.Close())
	if r, err := closed.Wait(); !errors.Is(err, berm.ErrClosed) || r.Reason != berm.Lost {
		t.Errorf("a command of a closed sandbox gives %+v, %v", r, err)
	}

	if plan, err := berm.Explain(t.Context(), o); err != nil || plan.Tier != "container" || !strings.Contains(plan.String(), "256 MiB") {
		t.Errorf("the plan is %v, %v", plan, err)
	}
	for want, edit := range map[string]func(*berm.Options){
		"256 MiB":            func(o *berm.Options) { o.Limits.Memory = 1 << 30 },
		"allow evil.test":    func(o *berm.Options) { o.Allow = []string{"evil.test"} },
		"operator decides":   func(o *berm.Options) { o.Mounts = []berm.Mount{{"/", "/host"}} },
		"unknown or has":     func(o *berm.Options) { o.APIKey = "wrong" },
		"APIKey, and no Ser": func(o *berm.Options) { o.Server = "" },
	} {
		asked := o
		edit(&asked)
		_, err := berm.Run(t.Context(), asked, berm.Command{Args: []string{"true"}})
		testenv.Refused(t, err, want)
	}
}
