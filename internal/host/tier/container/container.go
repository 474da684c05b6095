// Package container is the tier made of Linux namespaces, cgroups and seccomp:
// a plain jail. It trusts the host's kernel, which the workload shares.
package container

import (
	"context"

	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// Tier is the container tier.
type Tier struct{ home string }

// New returns the tier. home is berm's state folder.
func New(home string) *Tier { return &Tier{home} }

// Offer implements [tier.Tier].
func (t *Tier) Offer(l policy.Limits) plan.Offer {
	o := launcher.Profile{}.Offer(t.home, plan.Container, "namespaces and seccomp", l)
	o.HostGPU = true
	return o
}

// Boot implements [tier.Tier].
func (t *Tier) Boot(ctx context.Context, spec tier.Spec) (tier.Instance, error) {
	return launcher.Profile{}.Boot(ctx, t.home, spec)
}

// MountsVolumes implements [tier.VolumeMounter].
func (t *Tier) MountsVolumes() bool { return launcher.MountsVolumes() }
