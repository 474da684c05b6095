package sandbox

import (
	"context"
	"testing"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/testenv"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/wire"
)

// standIns is a tier that boots any number of them, and tells the test of each.
type standIns struct {
	*standIn
	booted chan *standIn
}

func (s standIns) Boot(ctx context.Context, spec tier.Spec) (tier.Instance, error) {
	g := &standIn{answer: func(_ wire.Op, ch *wire.Channel) { _ = ch.Send(wire.KindMessage, nil) }, destroyed: make(chan struct{})}
	defer func() { s.booted <- g }()
	return g.Boot(ctx, spec)
}

func TestAPoolReplacesASandboxThatDiedWaiting(t *testing.T) {
	home, guests := t.TempDir(), standIns{booted: make(chan *standIn, 2)}
	pool := NewPool(PoolOptions{Home: home, Size: 1, Room: func(policy.Size) bool { return true }, Failed: func(err error) { t.Error(err) }})
	defer pool.Close()
	testenv.Check(t, pool.Keep(t.Context(), Options{Home: home, Policy: policy.Default(), Tiers: []tier.Tier{guests}}))
	testenv.Eventually(t, "the pool", func() bool { return pool.Counts().Waiting == 1 })
	first := <-guests.booted
	if pool.tidy(); pool.Counts().Waiting != 1 || len(guests.booted) > 0 {
		t.Fatal("a living one was dropped")
	}

	first.inner.Close()
	testenv.Eventually(t, "another to be booted", func() bool {
		pool.tidy()
		pool.wake()
		return len(guests.booted) > 0
	})
	<-first.destroyed
}
