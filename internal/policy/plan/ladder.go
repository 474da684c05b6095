package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/policy"
)

// A Rung is how one tier stands towards the task on this host.
type Rung struct {
	Tier   Tier   `json:"tier"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
}

// Status is the verdict on a rung.
type Status string

// The verdicts. Accepting the risk gets past BelowFloor, and past no other.
const (
	Chosen      Status = "chosen"
	Fits        Status = "fits"
	BelowFloor  Status = "below_floor"
	Unavailable Status = "unavailable"
	RuledOut    Status = "ruled_out"
)

type step struct {
	Rung
	offer Offer
	lacks []string // the policy's needs that the offer doesn't support
	// candidate: by its kind, the tier could run this program at this floor.
	candidate bool
}

// A ladder has a step for each tier, cheapest first.
type ladder []*step

func buildLadder(r Request, floor Tier) ladder {
	var l ladder
	for _, tier := range tiers() {
		o := Offer{Tier: tier, Detail: "this build doesn't have it"}
		if i := slices.IndexFunc(r.Offers, func(o Offer) bool { return o.Tier == tier }); i >= 0 {
			o = r.Offers[i]
		}
		l = append(l, judge(r, floor, o))
	}
	return l
}

func judge(r Request, floor Tier, o Offer) *step {
	s := &step{offer: o}
	for _, need := range r.Policy.Needs {
		if !slices.Contains(o.Supports, need) && (need != policy.GPU || !o.HostGPU || r.NoGPU != "") {
			s.lacks = append(s.lacks, string(need))
		}
	}
	verdict := func(status Status, detail string) *step {
		s.Rung = Rung{o.Tier, status, detail}
		return s
	}
	meets := o.Tier
	if o.Tier == WASM {
		if !r.WASMProgram {
			return verdict(RuledOut, "the program is not a .wasm module")
		}
		if len(r.Policy.Network.Allow) > 0 {
			return verdict(RuledOut, "a .wasm module gets no network there")
		}
		meets = GVisor
	}
	s.candidate = !meets.below(floor)
	switch {
	case o.Traits.NeverGPU && slices.Contains(r.Policy.Needs, policy.GPU):
		return verdict(RuledOut, "it doesn't offer gpu")
	case !o.Available:
		return verdict(Unavailable, cmp.Or(o.Detail, "this host doesn't have it"))
	case s.lacks != nil:
		return verdict(RuledOut, "it doesn't offer "+series(s.lacks))
	case len(o.Weaker) > 0 && floor != Container:
		return verdict(RuledOut, "its enforcement is weaker on this host, which only a container floor tolerates ("+
			strings.TrimSuffix(strings.Join(o.Weaker, " "), ".")+")")
	case o.NoNetwork != "" && floor != Container: // which any network rule raises
		return verdict(RuledOut, "it can't have a network device, which only a container floor tolerates ("+o.NoNetwork+")")
	case o.Emulated && floor != Container:
		return verdict(BelowFloor, "the VM here is emulated, which meets only a container floor")
	case !s.candidate:
		return verdict(BelowFloor, "it meets only a "+string(meets)+" floor")
	}
	return verdict(Fits, o.Detail)
}

func (l ladder) step(tier Tier) *step {
	if i := slices.IndexFunc(l, func(s *step) bool { return s.Tier == tier }); i >= 0 {
		return l[i]
	}
	return &step{Rung: Rung{tier, Unavailable, "there is no such tier"}}
}

// choose returns the step to run on, or nil, and what decided it besides the
// floor. It goes below the floor only to a tier that was asked for by name.
func (l ladder) choose(r Request) (*step, []string) {
	if r.Tier != "" {
		if s := l.step(r.Tier); s.Status == Fits || s.Status == BelowFloor && r.AcceptRisk != "" {
			return s, []string{"The " + string(s.Tier) + " tier was asked for."}
		}
		return nil, nil
	}
	var why []string
	for _, s := range l {
		if s.candidate && s.offer.Available && s.lacks != nil {
			why = append(why, "The task needs "+series(s.lacks)+", which rules out "+string(s.Tier)+".")
		}
		if s.Status != Fits {
			continue
		}
		if vm := l.step(MicroVM); s.Tier == GVisor && r.Policy.Workload == policy.IOHeavy && vm.Status == Fits && !vm.offer.Emulated {
			return vm, append(why, "The workload is io-heavy, so microvm is preferred to gvisor.")
		}
		if s.Tier == WASM {
			why = append(why, "The program is a .wasm module with no network, and wasm meets a gvisor floor.")
		}
		return s, append(why, "The "+string(s.Tier)+" tier is the cheapest on this host that fits.")
	}
	return nil, why
}
