package fleet

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// An Approval is a call that waits for an operator.
type Approval struct {
	egress.Approval
	ID    string
	Box   *Instance
	Asked time.Time

	answer chan error
}

func (f *Fleet) ask(ctx context.Context, b *Instance, call egress.Approval) error {
	a := &Approval{call, strings.ToLower(rand.Text()[:10]), b, time.Now(), make(chan error, 1)}
	f.mu.Lock()
	f.approvals = append(f.approvals, a)
	f.mu.Unlock()
	defer f.withdraw(func(other *Approval) bool { return other == a })
	f.Log.Warn("a call waits for approval", "approval", a.ID, "sandbox", b.ID(), "tenant", b.tenant, "action", a.Action, "cost", a.Cost.String())
	select {
	case err := <-a.answer:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (f *Fleet) withdraw(match func(*Approval) bool) *Approval {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.approvals, match)
	if i < 0 {
		return nil
	}
	a := f.approvals[i]
	f.approvals = slices.Delete(f.approvals, i, i+1)
	return a
}

// Approvals lists those that wait and that a key may see, oldest first.
func (f *Fleet) Approvals(key tenant.Key) []*Approval {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.approvals), func(a *Approval) bool { return !key.Sees(a.Box.tenant) })
}

// Answer allows or denies a call.
func (f *Fleet) Answer(key tenant.Key, id string, allow bool) error {
	if key.Role != tenant.Operator {
		return errcode.Forbidden.Errorf("only an operator's key can answer an approval")
	}
	a := f.withdraw(func(a *Approval) bool { return a.ID == id && key.Sees(a.Box.tenant) })
	if a == nil {
		return errcode.NotFound.Errorf("no approval %.64q is waiting: it may have been answered, or its caller may have given up", id)
	}
	err := a.Box.Record(audit.Approval{Action: a.Action, Allowed: allow, Key: key.ID})
	if err != nil || !allow {
		a.answer <- egress.ErrDeclined
	} else {
		a.answer <- nil
	}
	f.Log.Info("approval answered", "approval", a.ID, "allowed", allow && err == nil, "key", key.ID)
	return err
}
