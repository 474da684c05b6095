// Package budget prices calls, and keeps them within their budgets.
//
// It trusts the policy and the state folder. An amount's text comes from the sandbox.
package budget

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// A Charge is one call's cost to one action.
type Charge struct {
	policy.Action
	USD policy.USD
}

// NeedsApproval reports whether a person must allow the call.
func (c Charge) NeedsApproval() bool { return c.ApproveAbove != nil && c.USD > *c.ApproveAbove }

// Fields lists those that the actions' costs are read from.
func Fields(actions []policy.Action) (fields []string) {
	for _, a := range actions {
		if a.Cost != nil && a.Cost.Field != "" {
			fields = append(fields, a.Cost.Field)
		}
	}
	return fields
}

// Price works out what a request costs to each of the actions that it matched.
func Price(actions []policy.Action, amounts map[string]gatewayrpc.Amount) (charges []Charge, _ *netrules.Denial) {
	for _, a := range actions {
		c := Charge{Action: a}
		if a.Cost != nil && a.Cost.Fixed != nil {
			c.USD = *a.Cost.Fixed
		} else if a.Cost != nil {
			var err error
			if c.USD, err = times(amounts[a.Cost.Field], a.Cost.Unit); err != nil {
				return nil, netrules.Deny("the action %s can't be priced by its field %s: %v", a.Name, a.Cost.Field, err)
			}
		}
		charges = append(charges, c)
	}
	return charges, nil
}

const maxCharge = 1e9 * policy.Dollar

// times takes only digits with an optional fraction, which every server reads alike.
// It rounds up.
func times(amount gatewayrpc.Amount, unit policy.USD) (policy.USD, error) {
	digits := func(s string) bool { return s != "" && len(s) <= 30 && strings.Trim(s, "0123456789") == "" }
	whole, fraction, pointed := strings.Cut(amount.Text, ".")
	switch {
	case amount.Problem != "":
		return 0, errors.New(amount.Problem)
	case strings.HasPrefix(whole, "-"):
		return 0, errors.New("it is negative")
	case !digits(whole) || pointed && !digits(fraction) || len(whole) > 1 && whole[0] == '0':
		return 0, errors.New("it is not a plain decimal number")
	}
	product, _ := new(big.Int).SetString(whole+fraction, 10)
	if product.Sign() == 0 {
		return 0, errors.New("it is zero, which some servers take to mean the whole")
	}
	scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(len(fraction))), nil)
	product.Mul(product, big.NewInt(int64(unit))).Add(product, scale).Sub(product, big.NewInt(1)).Quo(product, scale)
	if !product.IsInt64() || policy.USD(product.Int64()) > maxCharge {
		return 0, fmt.Errorf("it is above %s", maxCharge)
	}
	return policy.USD(product.Int64()), nil
}

// A usage is what an action has used.
type usage struct {
	Calls int   `json:"calls"`
	Nanos int64 `json:"nano_usd"`
}

func (t *usage) add(other usage) {
	t.Calls += other.Calls
	t.Nanos += min(other.Nanos, math.MaxInt64-t.Nanos)
}

func (t usage) admit(c Charge) *netrules.Denial {
	switch spent := policy.USD(t.Nanos); {
	case c.MaxCalls > 0 && t.Calls >= c.MaxCalls:
		return &netrules.Denial{Reason: fmt.Sprintf("the action %s has had its %d calls for %s", c.Name, c.MaxCalls, period(c.Per)), Remedy: "raise its max_calls", Limit: "calls"}
	case c.Budget != nil && c.USD > *c.Budget-spent:
		return &netrules.Denial{Reason: fmt.Sprintf("the action %s has %s left of its %s for %s, and the call costs %s",
			c.Name, max(*c.Budget-spent, 0), c.Budget, period(c.Per), c.USD), Remedy: "raise its budget_usd", Limit: "budget"}
	}
	return nil
}

func period(per policy.Period) string {
	if per == policy.PerTask {
		return "this task"
	}
	return "the past " + string(per)
}

// A Tracker is one task's view of the budgets. It is safe for concurrent use, and any
// number of processes may share the state folder.
type Tracker struct {
	home         string
	tenantBudget TenantBudget
	now          func() time.Time

	mu     sync.Mutex
	task   map[string]usage
	family string
	// uploaded counts bytes until there is a family, whose account then starts from it.
	uploaded int64
}

// A TenantBudget is what a tenant's sandboxes share. The zero value is nobody's.
type TenantBudget struct {
	Tenant string
	// Isolated gives the tenant accounts of its own for the actions that count across runs.
	Isolated bool
	// Budget, if not nil, bounds all of its actions together, for each hour or day.
	Budget *policy.USD
	Per    policy.Period
}

// NewTracker takes berm's state folder.
func NewTracker(home string, tenantBudget TenantBudget) *Tracker {
	return &Tracker{home: home, tenantBudget: tenantBudget, now: time.Now, task: map[string]usage{}}
}

// Check says whether the charges could be met now, and reserves nothing.
func (b *Tracker) Check(charges []Charge) *netrules.Denial { return b.settle(charges, nil) }

// Reserve takes all of the charges or none, and then calls record, which may yet deny the call. What holds
// across runs is on the disk by then. Once it has returned nil, nothing is given back: a call that failed
// may yet have been made.
func (b *Tracker) Reserve(charges []Charge, record func() *netrules.Denial) *netrules.Denial {
	return b.settle(charges, record)
}

func storageDenial(err error) *netrules.Denial {
	return netrules.Deny("the budget can't be kept: %v", err)
}

// settle only checks if record is nil.
func (b *Tracker) settle(charges []Charge, record func() *netrules.Denial) *netrules.Denial {
	b.mu.Lock()
	defer b.mu.Unlock()
	shared := accountStore{home: b.home, minute: b.now().Unix() / 60}
	defer shared.close()
	accounts := map[string]*account{}
	for _, c := range charges {
		used := b.task[c.Name]
		if c.Per != policy.PerTask {
			name := c.Name
			if b.tenantBudget.Isolated {
				name = b.tenantBudget.Tenant + "\n" + name // which no action's name has
			}
			a, err := shared.read(name)
			if err != nil {
				return storageDenial(err)
			}
			accounts[c.Name], used = a, a.since(shared.minute-window(c.Per))
		} else if b.family != "" {
			a, err := shared.readFamily(b.family, c.Name)
			if err != nil {
				return storageDenial(err)
			}
			accounts[c.Name], used = a, a.since(0)
		}
		if d := used.admit(c); d != nil {
			return d
		}
	}
	var whole *account
	var sum usage
	for _, c := range charges {
		sum.add(usage{Nanos: int64(c.USD)})
	}
	if p := b.tenantBudget; p.Budget != nil {
		var err error
		if whole, err = shared.read(p.Tenant + "\n"); err != nil {
			return storageDenial(err)
		}
		if left := max(*p.Budget-policy.USD(whole.since(shared.minute-window(p.Per)).Nanos), 0); policy.USD(sum.Nanos) > left {
			return &netrules.Denial{Reason: fmt.Sprintf("the tenant %s has %s left of its %s for %s, and the call costs %s",
				p.Tenant, left, p.Budget, period(p.Per), policy.USD(sum.Nanos)), Remedy: "the operator can raise the tenant's budget", Limit: "budget"}
		}
	}
	if record == nil {
		return nil
	}
	calls := map[*account]usage{}
	if sum.Calls = 1; whole != nil {
		calls[whole] = sum
	}
	for _, c := range charges {
		if a := accounts[c.Name]; a != nil {
			calls[a] = usage{1, int64(c.USD)}
		}
	}
	if d := shared.charge(calls, record); d != nil {
		return d
	}
	for _, c := range charges {
		used := b.task[c.Name]
		used.add(usage{1, int64(c.USD)})
		b.task[c.Name] = used
	}
	return nil
}
