//go:build kube

package kube

import (
	"log/slog"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/kube"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/testutil/imagetest"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
	"github.com/berm-sandbox/berm/internal/testutil/tiertest"
)

// A podTier has what tiertest needs beside the tier.
type podTier struct {
	tier.Tier
	*images
	emulated bool
}

func (p podTier) Offer(l policy.Limits) plan.Offer {
	o := p.Tier.Offer(l)
	o.Emulated = p.emulated
	return o
}

func withBase(t *testing.T) string {
	program(t, "etcd")
	testenv.Built(t, "fetch", "internal/testutil/tiertest/fetch", "CGO_ENABLED=0")
	return imagetest.BaseVariable + "=" + imagetest.Base(t)
}

// runSuite runs tiertest with each class.
func (c *cluster) runSuite(t *testing.T, named map[plan.Tier]string, emulated bool) {
	connected, err := kube.Connect(t.Context(), kube.Config{Home: t.TempDir(), Namespace: namespace, Classes: named, Image: c.images.own, Overcommit: 16,
		Pending: testenv.Patience, Lease: testenv.Patience, AcceptRisk: emulated, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	testenv.Check(t, err)
	for _, on := range connected.Tiers()[:2] {
		t.Run(string(on.Offer(policy.Default().Limits).Tier), func(t *testing.T) {
			newTier := func(string) tier.Tier { return podTier{on, c.images, emulated} }
			tiertest.Run(t, newTier)
			tiertest.RunNetwork(t, newTier)
		})
	}
	connected.Close()
	awaitNoPod(t)
}

func TestSuiteOnAStandIn(t *testing.T) {
	if sealed(t, withBase(t)) {
		c, _ := onStandIn(t)
		c.runSuite(t, map[plan.Tier]string{plan.Container: "", plan.GVisor: "gvisor"}, false)
	}
}
