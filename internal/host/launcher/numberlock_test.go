package launcher

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestRemainsAreSweptOnceTheirHolderHasGone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	take := func(want int) *numberLock {
		t.Helper()
		s, err := lockFreeNumber(dir)
		if testenv.Check(t, err); s.number != want {
			t.Fatalf("took slot %d, want %d", s.number, want)
		}
		return s
	}
	sweep := func(result error, want ...string) {
		t.Helper()
		var got []string
		sweepLeftovers(dir, func(remain string) error { got = append(got, remain); return result })
		if !slices.Equal(got, want) {
			t.Errorf("swept %q, want %q", got, want)
		}
	}
	s := take(0)
	testenv.Check(t, s.recordLeftovers("a", "b\nc"))
	sweep(nil)
	s.release(false)
	take(1).release(true)
	sweep(errors.New("busy"), "a", "b\nc")
	sweep(nil, "a", "b\nc")
	sweep(nil)
	take(0)
}

func TestNoNumberIsHeldTwice(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var held [maxSandboxes]atomic.Bool
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 300 {
				s, err := lockFreeNumber(dir)
				if err != nil || held[s.number].Swap(true) {
					t.Errorf("took %+v, %v", s, err)
					return
				}
				sweepLeftovers(dir, nil)
				held[s.number].Store(false)
				s.release(true)
			}
		})
	}
	all.Wait()
}
