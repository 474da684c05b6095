package pool

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berm-sandbox/berm/internal/policy"
)

// A counter is a source whose starts take a second.
type counter struct{ starting, alive, closes, closedEarly atomic.Int64 }

type item struct{ from *counter }

func (item) Alive() bool { return true }
func (item) Wake() error { return nil }
func (i item) Discard()  { i.from.alive.Add(-1) }

func (c *counter) Start(context.Context, bool) (item, error) {
	c.starting.Add(1)
	defer c.starting.Add(-1)
	time.Sleep(time.Second)
	c.alive.Add(1)
	return item{c}, nil
}

func (c *counter) Close() {
	c.closes.Add(1)
	c.closedEarly.Add(c.starting.Load())
}

func newPool(t *testing.T) *Pool[item] {
	return New[item](Options{Size: 2, Room: func(policy.Size) bool { return true }, Failed: func(err error) { t.Error(err) }})
}

func TestANewVersionReplacesTheOldAndClosesItsSourceOnce(t *testing.T) {
	t.Parallel()
	for _, remote := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			p, old, fresh := newPool(t), new(counter), new(counter)
			p.Pin(Kind[item]{Key: "a", Version: "1", Remote: remote, Source: old})
			time.Sleep(time.Second / 2) // in the middle of a start
			kind := &Kind[item]{Key: "a", Version: "2", Remote: remote, Source: fresh}
			p.Take(kind)
			time.Sleep(10 * time.Second)
			if got, ok := p.Take(kind); !ok || got.from != fresh {
				t.Error("the pool didn't give a sandbox of the new version")
			}
			if old.alive.Load() != 0 || old.closes.Load() != 1 || old.closedEarly.Load() != 0 {
				t.Errorf("the old source has %d alive, and was closed %d times, with %d starts under way", old.alive.Load(), old.closes.Load(), old.closedEarly.Load())
			}
			if p.Close(); fresh.alive.Load() != 1 || fresh.closes.Load() != 1 {
				t.Errorf("after Close %d are alive, want only the one that was taken; the source was closed %d times", fresh.alive.Load(), fresh.closes.Load())
			}
		})
	}
}

func TestAQueueGrowsWithDemandAndGoesWhenUnused(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		p, source := newPool(t), new(counter)
		defer p.Close()
		kind := &Kind[item]{Key: "a", Source: source}
		for _, want := range []int64{0, 2, 4, 8, 16, 32, 32} {
			if p.Take(kind); p.Counts().Lacking != want {
				t.Fatalf("the pool means to start %d, want %d", p.Counts().Lacking, want)
			}
		}
		time.Sleep(maxWait + 2*tidyEvery)
		if c := p.Counts(); c.Waiting+c.Lacking+source.alive.Load() != 0 {
			t.Errorf("an unused kind was kept: %+v", c)
		}
	})
}
