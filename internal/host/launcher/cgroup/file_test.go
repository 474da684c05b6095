package cgroup

import (
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// The Go runtime preempts a goroutine with SIGURG, so a busy server gets it at any time.
func TestASignalDoesNotFailALimit(t *testing.T) {
	parent, err := Find()
	if err != nil || parent.v1 == nil {
		t.Skip("this needs cgroup v1, as root")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, done := unix.Gettid(), make(chan struct{})
	var sender sync.WaitGroup
	defer sender.Wait()
	defer close(done)
	sender.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG) // the thread outlives the sender
			}
		}
	})
	for range 100 {
		group := parent.New(Limits{Memory: 64 << 20, Pids: 8})
		testenv.Check(t, group.Create())
		err := write(group.v1("memory"), "memory.limit_in_bytes", "64M")
		for _, dir := range group.Dirs() {
			testenv.Check(t, Remove(dir))
		}
		testenv.Check(t, err)
	}
}
