package berm_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berm-sandbox/berm"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestOptionsReachTheSandbox(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.Write(t, dir+"/policy.yaml", "limits: {output: 1MiB, timeout: 1h}\nrisk: {data: regulated}")
	testenv.Write(t, dir+"/data/a", "0123456789")
	policy, err := berm.LoadPolicy(dir + "/policy.yaml")
	testenv.Check(t, err)
	o := berm.Options{Policy: policy, Limits: berm.Limits{Output: 4}, Home: t.TempDir(), Mounts: []berm.Mount{{dir + "/data", "/data"}}}
	cat := berm.Command{Args: []string{"cat", "/data/a"}}

	_, err = berm.Run(t.Context(), o, cat)
	testenv.Refused(t, err, "microvm")
	plan, err := berm.Explain(t.Context(), o)
	if err != nil || plan.Refusal == nil || plan.Tier != "" || !strings.Contains(plan.String(), "regulated") {
		t.Errorf("the plan is %v, %v", plan, err)
	}

	o.Policy = nil
	r, err := berm.Run(t.Context(), o, cat)
	if err != nil || string(r.Stdout) != "0123" || r.Reason != berm.Output || !r.Truncated {
		t.Errorf("got %+v, %v", r, err)
	}
	_, err = os.Stat(filepath.Join(o.Home, "audit", r.ID+".jsonl"))
	testenv.Check(t, err)

	o.Limits.Memory = -1
	_, err = berm.Run(t.Context(), o, cat)
	testenv.Refused(t, err, "memory")
}

func TestErrorsCanBeMatched(t *testing.T) {
	t.Parallel()
	s, err := berm.Start(t.Context(), berm.Options{})
	testenv.Check(t, err)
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
	if _, err := s.Run(t.Context(), sleep); !errors.Is(err, berm.ErrClosed) {
		t.Errorf("a closed sandbox gives %v", err)
	}
}

func TestSandboxesLeaveNothingInTheProcess(t *testing.T) {
	round := func() (descriptors, goroutines int) {
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				r, err := berm.Run(t.Context(), berm.Options{}, berm.Command{Args: []string{"cat"}, Stdin: strings.NewReader("x")})
				if err != nil || string(r.Stdout) != "x" {
					t.Errorf("got %+v, %v", r, err)
				}
			})
		}
		all.Wait()
		time.Sleep(300 * time.Millisecond) // for goroutines that are on their way out
		open, err := os.ReadDir("/proc/self/fd")
		testenv.Check(t, err)
		return len(open), runtime.NumGoroutine()
	}
	descriptors, goroutines := round()
	if d, g := round(); d > descriptors || g > goroutines {
		t.Errorf("descriptors went from %d to %d, and goroutines from %d to %d", descriptors, d, goroutines, g)
	}
}
