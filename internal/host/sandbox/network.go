package sandbox

import (
	"context"
	"errors"
	"slices"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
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

// Restrict narrows the sandbox's network within its policy, in place of any earlier filter.
func (s *Sandbox) Restrict(f *netrules.Filter) error {
	var event audit.Narrowing
	event.Allow, event.Deny, event.Headers = f.Describe()
	if err := s.Record(event); err != nil || s.network == nil {
		return err
	}
	s.network.Restrict(f)
	return nil
}

func (s *Sandbox) mark() egress.Mark {
	if s.network == nil {
		return nil
	}
	return s.network.Mark()
}

// reportNetwork adds what happened on the network since a mark.
func (s *Sandbox) reportNetwork(v *verdict, mark egress.Mark) {
	v.Denied = []egress.Denied{}
	network := s.network
	if network == nil {
		return
	}
	network.Settle()
	denied, failed := network.Since(mark)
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
