package agent

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// A test may not set the host's clock, so the sandbox is made to have begun an hour ahead of it.
func TestAChangeIsFoundAfterTheClockStepsBack(t *testing.T) {
	ahead := time.Now().Add(time.Hour).UnixNano()
	clock.spans, clock.wall, clock.monotonic = nil, ahead, time.Since(began)
	h := changeTracker{claimed: ahead}

	var changed, given unix.Stat_t
	name := t.TempDir() + "/f"
	testenv.Write(t, name, "new")
	testenv.Check(t, unix.Stat(name, &changed))
	testenv.Check(t, unix.Stat("/usr/bin/env", &given))
	if h.changed(&changed) {
		t.Fatal("the change is found without a reading, so this shows nothing")
	}
	clock.read()
	if !h.changed(&changed) || h.changed(&given) {
		t.Errorf("the new file counts as changed: %v; the image's: %v", h.changed(&changed), h.changed(&given))
	}

	// Nor is it forgotten when the clock is put right.
	clock.note(ahead+int64(time.Minute), time.Since(began))
	if !h.changed(&changed) {
		t.Error("the change was forgotten")
	}
}
