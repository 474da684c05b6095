package slot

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
	take := func(want int) *Slot {
		t.Helper()
		s, err := Take(dir)
		if testenv.Check(t, err); s.Number != want {
			t.Fatalf("took slot %d, want %d", s.Number, want)
		}
		return s
	}
	sweep := func(result error, want ...string) {
		t.Helper()
		var got []string
		Sweep(dir, func(remain string) error { got = append(got, remain); return result })
		if !slices.Equal(got, want) {
			t.Errorf("swept %q, want %q", got, want)
		}
	}
	s := take(0)
	testenv.Check(t, s.Note("a", "b\nc"))
	sweep(nil)
	s.Release(false)
	take(1).Release(true)
	sweep(errors.New("busy"), "a", "b\nc")
	sweep(nil, "a", "b\nc")
	sweep(nil)
	take(0)
}

func TestNoNumberIsHeldTwice(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var held [Max]atomic.Bool
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 300 {
				s, err := Take(dir)
				if err != nil || held[s.Number].Swap(true) {
					t.Errorf("took %+v, %v", s, err)
					return
				}
				Sweep(dir, nil)
				held[s.Number].Store(false)
				s.Release(true)
			}
		})
	}
	all.Wait()
}
