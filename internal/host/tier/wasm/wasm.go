// Package wasm is the tier on which only WebAssembly runs: a sealed jail, in which
// package sandbox starts every command through berm-wasm.
//
// It trusts wazero to keep a program within WASI, and behind that the jail.
package wasm

import (
	"context"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

var sealed = launcher.Profile{Sealed: true}

// Tier is the WASM tier.
type Tier struct{ home string }

// New returns the tier. home is berm's state folder.
func New(home string) *Tier { return &Tier{home} }

// Offer implements [tier.Tier].
func (t *Tier) Offer(l policy.Limits) plan.Offer {
	if _, err := binaries.WASM.Candidates(); err != nil {
		return plan.Offer{Tier: plan.WASM, Detail: err.Error(), Remedy: binaries.WASM.Remedy()}
	}
	return sealed.Offer(t.home, plan.WASM, "wazero inside a container", l)
}

// Boot implements [tier.Tier].
func (t *Tier) Boot(ctx context.Context, spec tier.Spec) (tier.Instance, error) {
	return sealed.Boot(ctx, t.home, spec)
}
