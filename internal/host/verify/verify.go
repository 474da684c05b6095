// Package verify shows what each tier contains on this host. It plants canaries in a network
// namespace with no route out, has berm-probe go after them from real sandboxes, and judges
// the attempts from outside.
//
// It trusts the probe to make its attempts, and escapes what that says. It can't remove a guard.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/base/version"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// Options say what to verify.
type Options struct {
	// Tier is the one to check, which must then be available, or empty for all that are.
	Tier plan.Tier
	// Inside returns the arguments with which this program calls [RunIsolated].
	Inside func(plan.Tier) []string
	// Starting hears of each tier whose checks begin.
	Starting func(plan.Tier)
}

// Run checks the tiers. A check that fails is not an error: see the report.
func Run(ctx context.Context, o Options) (*Report, error) {
	if _, err := binaries.Probe.Find(); err != nil {
		return nil, err
	}
	r := &Report{Version: version.String()}
	for _, name := range everywhere {
		if o.Tier != "" && o.Tier != name {
			continue
		}
		p, err := sandbox.Check(ctx, taskOn(name))
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil && o.Tier != "":
			return nil, err
		case err != nil:
			r.Tiers = append(r.Tiers, TierReport{Tier: name, Detail: whyUnavailable(name, err), Checks: []Result{}})
			continue
		}
		o.Starting(name)
		results, err := rerunIsolated(ctx, o.Inside(name))
		if err != nil {
			return nil, fmt.Errorf("can't check the %s tier: %w", name, err)
		}
		r.Tiers = append(r.Tiers, TierReport{Tier: name, Available: true, Detail: rung(p, name).Detail, Notes: notes(p), Checks: results})
	}
	if !slices.ContainsFunc(r.Tiers, func(t TierReport) bool { return t.Available }) {
		return nil, errhint.With(errors.New("no tier is available, so nothing can be checked"), "`berm doctor` says why.")
	}
	r.OK = r.Failures() == 0
	return r, nil
}

func taskOn(name plan.Tier) sandbox.Options {
	o := sandbox.Options{Tier: name, AcceptRisk: "berm verify, which has only canaries"}
	if name == plan.WASM {
		o.Module = &sandbox.Module{Name: moduleName}
	}
	return o
}

func rung(p *plan.Plan, name plan.Tier) plan.Rung {
	return p.Ladder[slices.IndexFunc(p.Ladder, func(r plan.Rung) bool { return r.Tier == name })]
}

func whyUnavailable(name plan.Tier, err error) string {
	if p, _ := sandbox.Plan(taskOn(name)); p != nil && p.Tier == "" {
		return rung(p, name).Detail
	}
	first, _, _ := strings.Cut(err.Error(), "\n")
	return termsafe.Line(first)
}

// notes say what a pass on this plan doesn't show.
func notes(p *plan.Plan) []string {
	all := slices.Clone(p.Weaker)
	if p.Emulated {
		all = append(all, "The VM is emulated, and so is no security boundary, whatever passes.")
	}
	if !idmap.Privileged() && !idmap.Subordinate().OneUser && p.Tier != plan.MicroVM {
		all = append(all, "These sandboxes had one uid, as your subordinate ids don't reach into the sealed namespace.")
	}
	return all
}
