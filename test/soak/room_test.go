package soak

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/api/client"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// longComment makes a command too long for what is left of its record's last page.
var longComment = " #" + strings.Repeat("x", 8192)

func (r *rig) startOnTmpfs(mebibytes int) {
	r.mount("tmpfs", r.home, 0, fmt.Sprintf("size=%dm,mode=700", mebibytes))
	r.start()
}

// fill takes all the room that the state folder has left.
func (r *rig) fill() {
	f, err := os.OpenFile(r.home+"/filler", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	r.check(err)
	defer f.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		r.Fatalf("filling the disk gives %v", err)
	}
}

func (r *rig) free() { r.check(os.Remove(r.home + "/filler")) }

func (r *rig) awaitHealth(ready bool) {
	testenv.Eventually(r.T, fmt.Sprint("/health to say that ready is ", ready), func() bool {
		_, err := r.Call(r.Context(), "GET /health", "")
		return ready && err == nil || !ready && err != nil && strings.Contains(err.Error(), "503")
	})
}

func (r *rig) isPaused(id string) bool {
	s, err := r.open(r.Context(), id)
	r.check(err)
	return s.Paused
}

func (r *rig) volumeHas(id, name, want string) {
	r.Helper()
	if got, err := r.volumeFile(id, name); got != want {
		r.Errorf("the volume's %s is %.100q, %v; want %.100q", name, got, err, want)
	}
}

// startProcess leaves a process in the sandbox, and hasProcess requires that it is still there.
const (
	startProcess = "sleep 9999 >/dev/null 2>&1 & echo $! >pid"
	hasProcess   = "grep -q sleep /proc/$(cat pid)/comm && echo alive"
)

// onSmallDisks runs a test on each tier, with a state folder of 96 MiB and a sandbox that has a volume, a file and a process.
func onSmallDisks(t *testing.T, test func(r *rig, s e2bSandbox, volumeID string), flags ...string) {
	t.Parallel()
	if !testenv.Sealed(t) {
		return
	}
	for _, tier := range []string{"container", "gvisor"} {
		t.Run(tier, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, tier, 0, append([]string{"--pool", "0"}, flags...)...)
			r.startOnTmpfs(96)
			id := r.newVolume("v")
			s, err := r.createWith(t.Context(), "v", true)
			r.check(err)
			r.check(prints(t.Context(), s.Sandbox, "echo kept >f; "+startProcess, ""))
			test(r, s, id)
		})
	}
}

func TestASandboxCarriesOnAfterAFullDisk_ci(t *testing.T) {
	onSmallDisks(t, func(r *rig, s e2bSandbox, volumeID string) {
		ctx := r.Context()
		r.awaitHealth(true)
		r.fill()
		testenv.Refused(r.T, prints(ctx, s.Sandbox, "echo ran >refused"+longComment, ""), "no space left")
		testenv.Refused(r.T, s.Pause(ctx, true), "the server's disk")
		r.awaitHealth(false)
		testenv.Eventually(r.T, "the reason in the log", func() bool { return r.Logged("can start no sandbox") && r.Logged("no space left") })
		if r.isPaused(s.ID) {
			r.Error("a pause that failed left the sandbox paused")
		}

		r.free()
		r.awaitHealth(true)
		r.check(prints(ctx, s.Sandbox, "cat f refused | tee /mnt/v/f; "+hasProcess, "kept\nalive\n"))
		r.check(s.Pause(ctx, true))
		r.crash()
		r.start()
		r.volumeHas(volumeID, "f", "kept\n")
		r.resumesWith(s.ID, "cat f", "kept\n")
	})
}

func (r *rig) resumesWith(id, script, want string) {
	r.Helper()
	s, err := r.open(r.Context(), id)
	r.check(err)
	r.check(s.Resume(r.Context(), time.Hour, true))
	r.check(prints(r.Context(), s, script, want))
	r.check(s.Kill(r.Context()))
}

func TestAnAutoPauseWaitsForRoom_ci(t *testing.T) {
	onSmallDisks(t, func(r *rig, s e2bSandbox, _ string) {
		r.fill()
		_, err := r.Call(r.Context(), "POST /sandboxes/"+s.ID+"/timeout", `{"timeout": 0.01}`)
		r.check(err)
		testenv.Eventually(r.T, "the auto-pause to fail", func() bool { return r.Logged("could not be paused") })
		if r.isPaused(s.ID) {
			r.Error("it was paused on a full disk")
		}
		r.free()
		testenv.Eventually(r.T, "the auto-pause", func() bool { return r.isPaused(s.ID) })
		r.resumesWith(s.ID, "cat f; "+hasProcess, "kept\nalive\n")
	})
}

func TestAKillWaitsForRoomForACopiedVolume_ci(t *testing.T) {
	onSmallDisks(t, func(r *rig, s e2bSandbox, volumeID string) {
		ctx := r.Context()
		// The command that writes the file is still running at the kill, so nothing has saved it.
		c, written := shell("seq 100000 >/mnt/v/late; echo written; sleep 9999"), make(signalWriter, 1)
		c.Stdout = written
		_, err := s.Start(ctx, c)
		r.check(err)
		<-written
		r.fill()
		_, err = r.Call(ctx, "DELETE /sandboxes/"+s.ID, "")
		testenv.Refused(r.T, err, "will end once the server's disk allows")
		r.free()
		testenv.Eventually(r.T, "its end", func() bool {
			list, err := r.client.List(ctx)
			return err == nil && len(list) == 0
		})
		var want strings.Builder
		for i := range 100000 {
			fmt.Fprintln(&want, i+1)
		}
		r.volumeHas(volumeID, "late", want.String())
	}, "--volume-copies", "--standby", "0")
}

// A signalWriter says that something was written.
type signalWriter chan struct{}

func (s signalWriter) Write(p []byte) (int, error) {
	select {
	case s <- struct{}{}:
	default:
	}
	return len(p), nil
}

func TestTheDiskFillsDuringACheckpoint_slow(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "python3")
	if !testenv.Sealed(t) {
		return
	}
	r, ctx := newRig(t, "gvisor", 0, "--pool", "0", "--memory", "256MiB"), t.Context()
	r.startOnTmpfs(320)
	volumeID := r.newVolume("v")
	s, err := r.createWith(ctx, "v", false)
	r.check(err)
	r.check(r.cell(ctx, s, `held = b"x" * 120_000_000; log = open("/mnt/v/log", "w")`))
	// The checkpoint can finish before the disk is full. It is then tried again.
	testenv.Eventually(t, "a checkpoint to fail", func() bool {
		if err = r.pauseAsTheDiskShrinks(s.Sandbox); err == nil {
			r.check(s.Resume(ctx, time.Hour, true))
		}
		return err != nil
	})
	testenv.Refused(t, err, "disk is full")
	r.check(r.cell(ctx, s, `assert held.count(b"x") == 120_000_000; print("after", file=log, flush=True)`))
	r.volumeHas(volumeID, "log", "after\n")
	r.check(errors.Join(s.Pause(ctx, true), r.stop()))
	r.start()
	s.Sandbox, err = r.open(ctx, s.ID)
	r.check(err)
	r.check(s.Resume(ctx, time.Hour, true))
	r.check(errors.Join(r.cell(ctx, s, `assert held.count(b"x") == 120_000_000`), s.Kill(ctx)))
}

// pauseAsTheDiskShrinks takes away all free room once gVisor has begun to write its pages, and gives it back after the pause.
func (r *rig) pauseAsTheDiskShrinks(s *client.Sandbox) error {
	resize := func(size string) error { return syscall.Mount("", r.home, "", syscall.MS_REMOUNT, "size="+size) }
	defer func() { r.check(resize("320m")) }()
	paused := make(chan error, 1)
	go func() { paused <- s.Pause(r.Context(), true) }()
	for len(paused) == 0 {
		time.Sleep(200 * time.Microsecond)
		var disk syscall.Statfs_t
		pages, _ := filepath.Glob(r.home + "/paused/*/*.partial/memory/pages.img") // the pattern is good
		// tmpfs refuses a size below what it holds, which is growing.
		if len(pages) > 0 && syscall.Statfs(r.home, &disk) == nil && resize(fmt.Sprint(int64(disk.Blocks-disk.Bfree)*disk.Bsize+16<<20)) == nil {
			break
		}
	}
	return <-paused
}

func TestAStopKeepsSixPausedSandboxesOnASmallDisk_slow(t *testing.T) {
	t.Parallel()
	if !testenv.Sealed(t) {
		return
	}
	for _, tier := range []string{"container", "gvisor"} {
		t.Run(tier, func(t *testing.T) {
			t.Parallel()
			// The limits of any one of them are more than the disk.
			r, ctx := newRig(t, tier, 0, "--pool", "0", "--memory", "1GiB", "--disk", "512MiB"), t.Context()
			r.startOnTmpfs(192)
			var ids []string
			for range 6 {
				s, err := r.create(ctx)
				r.check(err)
				r.check(prints(ctx, s, "echo $E2B_SANDBOX_ID >f; head -c 2M /dev/urandom >data; sha256sum data >sum; "+startProcess, ""))
				r.check(s.Pause(ctx, true))
				ids = append(ids, s.ID)
			}
			r.check(r.stop())
			r.start()
			for _, id := range ids {
				r.resumesWith(id, "cat f; sha256sum -c sum; "+hasProcess, id+"\ndata: OK\n"+map[string]string{"gvisor": "alive\n"}[tier])
			}
		})
	}
}
