package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/egress/budget"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
)

const (
	approvalTimeout = 5 * time.Minute
	// maxRefusals keeps a task from wearing its approver down.
	maxRefusals = 3
)

// ErrDeclined is for an approver to return when the answer is no.
var ErrDeclined = errors.New("it was declined")

var errWithdrawn = errors.New("the task stopped waiting for it")

// An Approval is a call that waits for a person. Its text is safe to print.
type Approval struct {
	Action       string
	Cost         policy.USD
	Method, Host string
	Path         string
}

// approvals are asked for one at a time.
type approvals struct {
	mu       sync.Mutex
	refusals int
}

func (n *Network) approve(ctx context.Context, attempt netevent.Attempt, charges []budget.Charge) *netrules.Denial {
	for _, c := range charges {
		if !c.NeedsApproval() {
			continue
		}
		d, err := n.askPerson(ctx, charges, Approval{c.Name, c.USD, termsafe.Line(attempt.Method), attempt.Host, termsafe.Line(clip(attempt.Path, 200))})
		if err != nil {
			return &netrules.Denial{Reason: fmt.Sprintf("the action %s needs approval above %s, the call costs %s, and %v", c.Name, c.ApproveAbove, c.USD, err)}
		} else if d != nil {
			return d
		}
	}
	return nil
}

func (n *Network) askPerson(wanted context.Context, charges []budget.Charge, a Approval) (*netrules.Denial, error) {
	n.approvals.mu.Lock()
	defer n.approvals.mu.Unlock()
	// Nobody is asked about what the budget would refuse.
	if d := n.budgets.Check(charges); d != nil {
		return d, nil
	}
	switch {
	case wanted.Err() != nil:
		return nil, errWithdrawn
	case n.Approve == nil:
		return nil, errors.New("there is nobody to ask")
	case n.approvals.refusals == maxRefusals:
		return nil, fmt.Errorf("%d calls have been turned down already", maxRefusals)
	}
	ctx, cancel := context.WithTimeoutCause(wanted, approvalTimeout, fmt.Errorf("nobody answered in %s", policy.Duration(approvalTimeout)))
	defer cancel()
	err := n.Approve(ctx, a)
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		n.approvals.refusals++ // a withdrawal too, or a task could ask without end
	}
	if wanted.Err() != nil {
		err = errWithdrawn
	}
	return nil, err
}
