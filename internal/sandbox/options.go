// Package sandbox is one sandbox's life. It plans, boots a tier, claims the
// guest, and records each step before it is taken.
//
// It trusts its caller and the tier. It doesn't trust the guest: it keeps its own
// clocks and counts, bounds what it reads, and ends a sandbox that won't obey.
package sandbox

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/tier/container"
	"github.com/berm-sandbox/berm/internal/tier/gvisor"
)

// Options describe a task. The zero value is an offline one with the defaults.
type Options struct {
	Home       string // berm's state folder
	Policy     *policy.Policy
	Tier       plan.Tier
	AcceptRisk string
	// Mounts may be relative: to the working directory, and to the sandbox's home.
	Mounts      []tier.Mount
	WASMProgram bool
	// User is the account that copies files and, by default, runs commands.
	User string
	// Tiers are those to choose from, if not all that this build has.
	Tiers []tier.Tier
}

// A task is its options, checked and completed.
type task struct {
	Options
	request plan.Request
	tiers   map[plan.Tier]tier.Tier
	private private
}

func prepare(o Options) (t *task, err error) {
	if o.Home == "" {
		o.Home, err = audit.DefaultHome()
	} else {
		o.Home, err = filepath.Abs(o.Home)
	}
	if err != nil {
		return nil, err
	}
	if o.Policy == nil {
		o.Policy = policy.Default()
	}
	if o.Tiers == nil {
		o.Tiers = []tier.Tier{container.New(o.Home), gvisor.New(o.Home)}
	}
	t = &task{Options: o, tiers: map[plan.Tier]tier.Tier{}, private: findPrivate(o.Home, o.Policy)}
	if t.Mounts, err = t.private.checkMounts(o.Mounts); err != nil {
		return nil, err
	}
	t.request = plan.Request{Policy: o.Policy, Tier: o.Tier, AcceptRisk: o.AcceptRisk, WASMProgram: o.WASMProgram, Unenforceable: unenforceable(o)}
	for _, m := range t.Mounts {
		t.request.Mounts = append(t.request.Mounts, m.Host+":"+m.Guest)
	}
	for _, built := range o.Tiers {
		offer := built.Offer(o.Policy.Limits)
		t.tiers[offer.Tier], t.request.Offers = built, append(t.request.Offers, offer)
	}
	for _, name := range []plan.Tier{plan.WASM, plan.Container, plan.GVisor, plan.MicroVM} {
		if t.tiers[name] == nil {
			t.request.Offers = append(t.request.Offers, plan.Offer{Tier: name, Detail: "this build of berm doesn't have it"})
		}
	}
	return t, nil
}

// unenforceable lists what a task asks that this build can't do.
func unenforceable(o Options) (list []string) {
	p := o.Policy
	const noGateway = "this build of berm has no network gateway to enforce them"
	for _, part := range []struct {
		asked bool
		what  string
	}{
		{len(p.Network.Allow) > 0, "the policy has network rules, and " + noGateway},
		{len(p.Secrets) > 0, "the policy has secrets, and " + noGateway},
		{len(p.Actions) > 0, "the policy has actions, and " + noGateway},
		{p.Network.CAFile != "" && len(p.Network.Allow) == 0, "the policy has a ca_file, and this build of berm has no network gateway to use it"},
		{p.Image != image.HostName, fmt.Sprintf("the image is %s, and this build of berm has only the image %s", plain.Line(p.Image), image.HostName)},
		{o.WASMProgram, "the program is WebAssembly, and this build of berm can't run that"},
	} {
		if part.asked {
			list = append(list, part.what)
		}
	}
	return list
}

// Request returns what the task's plan depends on. Each tier that claims to be
// available is tried, by running a command in it, so this is slower than [Start].
func Request(ctx context.Context, o Options) (plan.Request, error) {
	t, err := prepare(o)
	if err != nil {
		return plan.Request{}, err
	}
	for i := range t.request.Offers {
		if offer := &t.request.Offers[i]; offer.Available {
			t.probe(ctx, offer)
		}
	}
	return t.request, context.Cause(ctx)
}
