package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/api/client"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// Each sandbox does one of these, and all of them check the result.
var kinds = []func(context.Context, *rig, *client.Sandbox) error{
	func(ctx context.Context, _ *rig, s *client.Sandbox) error {
		return prints(ctx, s, `ls /tmp; echo $E2B_SANDBOX_ID | tee /tmp/left`, s.ID+"\n")
	},
	func(ctx context.Context, _ *rig, s *client.Sandbox) error {
		sent, _ := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 200_000))
		var back bytes.Buffer
		err := errors.Join(s.WriteFile(ctx, "f", bytes.NewReader(sent), 0o644), s.ReadFile(ctx, "f", &back), prints(ctx, s, "cat f", string(sent)))
		if err == nil && !bytes.Equal(sent, back.Bytes()) {
			err = errors.New("a file came back changed")
		}
		return err
	},
	func(ctx context.Context, _ *rig, s *client.Sandbox) error {
		c := shell("setsid sleep 300 & wait")
		c.Timeout = 50 * time.Millisecond
		return errors.Join(expect(ctx, s, c, sandbox.Timeout, ""), prints(ctx, s, "echo ok", "ok\n"))
	},
	func(ctx context.Context, _ *rig, s *client.Sandbox) error {
		return expect(ctx, s, sandbox.Command{Args: []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=100M"}}, sandbox.Memory, "")
	},
	func(ctx context.Context, _ *rig, s *client.Sandbox) error {
		return prints(ctx, s, `curl -s "http://api.test/a?$E2B_SANDBOX_ID" http://evil.test/; echo $?`, "GET /a?"+s.ID+" 0\n6\n")
	},
	func(ctx context.Context, _ *rig, s *client.Sandbox) error { // and it is killed with a command running
		_, err := s.Start(ctx, shell("sleep 300"))
		return errors.Join(err, s.Pause(ctx, true), s.Resume(ctx, time.Hour, true), prints(ctx, s, "echo ok", "ok\n"))
	},
	func(ctx context.Context, _ *rig, s *client.Sandbox) error {
		return errors.Join(prints(ctx, s, "echo $E2B_SANDBOX_ID >f", ""), s.Pause(ctx, false), s.Resume(ctx, time.Hour, true), prints(ctx, s, "cat f", s.ID+"\n"))
	},
	func(ctx context.Context, r *rig, s *client.Sandbox) error {
		written := prints(ctx, s, "echo $E2B_SANDBOX_ID >f", "")
		ids, err := s.Fork(ctx, 1, time.Hour, s.Tier != "container")
		if err != nil {
			return err
		}
		clone, err := r.open(ctx, ids[0])
		if err != nil {
			return err
		}
		return errors.Join(written, prints(ctx, clone, "cat f", s.ID+"\n"), clone.Close())
	},
}

// work makes n sandboxes, so many at a time.
func (r *rig) work(n, atOnce int) {
	var all sync.WaitGroup
	var next, wrong atomic.Int64
	for range atOnce {
		all.Go(func() {
			for i := next.Add(1); i <= int64(n) && wrong.Load() < 10; i = next.Add(1) {
				ctx, cancel := context.WithTimeout(r.Context(), 5*time.Minute)
				s, err := r.create(ctx)
				if err == nil {
					err = errors.Join(kinds[int(i)%len(kinds)](ctx, r, s), s.Close())
				}
				if cancel(); err != nil {
					wrong.Add(1)
					r.Errorf("sandbox %d, of the kind %d: %v", i, int(i)%len(kinds), err)
				}
			}
		})
	}
	all.Wait()
}

// A holding is what the server has.
type holding struct{ Processes, Descriptors, Goroutines, Mounts, Cgroups, Files, PoolSnapshots, HeapKiB, ResidentKiB int }

func (r *rig) holding(cgroups map[string]bool) holding {
	proc := fmt.Sprint("/proc/", r.Process.Pid)
	h := holding{Processes: len(r.cgroups(cgroups)), Cgroups: remaining(cgroups), Mounts: strings.Count(testenv.Read(r.T, proc+"/mountinfo"), "\n"),
		Goroutines: r.Metric(r.T, "go_goroutines"), HeapKiB: r.Metric(r.T, "go_memstats_heap_alloc_bytes") >> 10, ResidentKiB: r.Metric(r.T, "process_resident_memory_bytes") >> 10}
	// The database's connections, of which there are at most four, are left out. So are the clients' idle ones, each with its goroutine.
	open, _ := filepath.Glob(proc + "/fd/*")
	open = slices.DeleteFunc(open, func(fd string) bool { name, _ := os.Readlink(fd); return strings.Contains(name, "/server.db") })
	connections := strings.Count(testenv.Read(r.T, proc+"/net/tcp"), " 01 0000")
	h.Descriptors, h.Goroutines = len(open)-connections/2, h.Goroutines-connections/2
	// When starts have been slow, the pool keeps a snapshot of each of its two kinds.
	saved, _ := filepath.Glob(r.home + "/cache/pool/*")
	h.PoolSnapshots = len(saved)
	r.check(filepath.WalkDir(r.home, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && slices.Contains([]string{"audit", "budgets", "pool"}, d.Name()) {
			return fs.SkipDir
		} else if err == nil && !d.IsDir() {
			h.Files++
		}
		return nil // it may have gone meanwhile
	}))
	return h
}

func TestSoak_slow(t *testing.T) {
	if !testenv.Sealed(t) {
		return
	}
	for tier, n := range map[string]int{"container": size(48, 10_000), "gvisor": size(8, 400)} {
		t.Run(tier, func(t *testing.T) {
			// A pool that has grown takes minutes to shrink.
			r := newRig(t, tier, 1, "--pool", fmt.Sprint(size(0, 2)), "--standby", "50ms")
			r.start()
			r.work(len(kinds), 1) // what is made once, at its first use
			cgroups := map[string]bool{}
			var start holding
			testenv.Eventually(t, "the server to settle", func() bool {
				last := start
				time.Sleep(time.Duration(size(200, 2000)) * time.Millisecond)
				start = r.holding(cgroups)
				// The goroutines and the connections are counted at different moments, so one sample can be off.
				return start.Processes == last.Processes && start.Descriptors == last.Descriptors && start.Goroutines == last.Goroutines &&
					r.Metric(r.T, "berm_pool_lacking") == 0
			})

			began, done := time.Now(), make(chan struct{})
			go func() {
				defer close(done)
				r.work(n, size(8, 50))
			}()
			for working := true; working; r.cgroups(cgroups) {
				select {
				case <-done:
					working = false
				case <-time.After(time.Duration(size(20, 500)) * time.Millisecond):
				}
			}
			took := time.Since(began)

			var end holding
			back := func() bool {
				end = r.holding(cgroups)
				// The heap is collected only every two minutes, when there is no work.
				memory := !whole || end.HeapKiB <= start.HeapKiB+4<<10
				return memory && end.Processes <= start.Processes && end.Descriptors <= start.Descriptors && end.Goroutines <= start.Goroutines &&
					end.Mounts == start.Mounts && end.Cgroups <= start.Cgroups && end.Files <= start.Files && end.PoolSnapshots <= 2
			}
			for deadline := time.Now().Add(time.Duration(size(1, 8)) * time.Minute); !back(); time.Sleep(200 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Error("the server did not come back to where it started")
					break
				}
			}
			r.check(r.stop())
			records := r.audited()
			t.Logf("%d sandboxes in %s, with the records %v; %d cgroups were watched\nbefore %+v\nafter  %+v", n, took.Round(time.Second), records, len(cgroups), start, end)
			if records[audit.Interrupted] > 0 || records[audit.Sealed] < n || len(cgroups) == 0 || remaining(cgroups) > 0 {
				t.Errorf("%d cgroups remain, or none was seen, or a record is missing", remaining(cgroups))
			}
		})
	}
}
