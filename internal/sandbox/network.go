package sandbox

import (
	"context"
	"errors"
	"slices"

	"github.com/berm-sandbox/berm/internal/egress"
)

// connect gives the sandbox's link to its network. A sandbox with no link has none.
func (s *Sandbox) connect(ctx context.Context, network *egress.Network, online bool) (*egress.Furnishing, error) {
	tap, err := s.machine.Link()
	if err == nil && tap == nil && online {
		err = errors.New("it has no network device")
	}
	if err != nil || tap == nil {
		return &egress.Furnishing{}, err
	}
	s.network = network
	return network.Attach(ctx, tap, s.log)
}

// reportNetwork adds what happened on the network while the command ran.
func (p *Process) reportNetwork(v *verdict) {
	v.Denied = []egress.Denied{}
	network := p.s.network
	if network == nil {
		return
	}
	network.Settle()
	denied, failed := network.Since(p.mark)
	v.Denied, v.Unreachable = append(v.Denied, denied...), failed
	for _, d := range denied {
		if d.Limit != "" && !slices.Contains(v.LimitsHit, d.Limit) {
			v.note(d.Limit, d.Reason) // the denial is its message
		}
	}
	if cut := network.Cut(); cut != nil && v.Message != "" {
		v.Message += "; " + cut.Error()
	} else if cut != nil {
		v.Message = cut.Error()
	}
}
