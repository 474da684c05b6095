package netrules

import (
	"reflect"
	"slices"

	"github.com/berm-sandbox/berm/internal/policy"
)

// Under returns what a sandbox gets that asks for n, and starts from the snapshot of one that had source.
// It never allows more than either. It keeps n's headers, as they give no access.
func (n Narrowing) Under(source Narrowing, ceiling *policy.Policy) (Narrowing, error) {
	source.Headers = nil
	source = source.Within(ceiling)
	had, err := NewFilter(ceiling, source)
	if err != nil {
		return n, err
	}
	asked, err := NewFilter(ceiling, n)
	switch {
	case err != nil:
		return n, err
	case had.only == nil && len(had.deny) == 0, asked.only != nil && len(n.Allow) == 0: // it had everything, or n is offline
		return n, nil
	case asked.only == nil && (len(asked.deny) == 0 || len(source.Allow) == 0):
		source.Headers = n.Headers
		if len(asked.deny) > 0 {
			source.Deny = slices.Concat(source.Deny, n.Deny)
		}
		return source, nil
	case asked.only != nil && had.only != nil && !slices.ContainsFunc(asked.only.Network.Allow, had.lacks):
		return n, nil
	}
	return n, Exceeds("the snapshot's sandbox had a narrower network, and one that starts from it can't have more: leave the network's options out, or ask for a part of what it had")
}

// lacks reports whether a rule allows anything that the filter's list doesn't.
func (f *Filter) lacks(rule policy.Rule) bool {
	return slices.ContainsFunc(rule.Ports, func(port int) bool {
		return !slices.ContainsFunc(f.only.Network.Allow, func(own policy.Rule) bool {
			return own.Host.Covers(rule.Host) && slices.Contains(own.Ports, port) && (!own.Restricted() || reflect.DeepEqual(own, rule))
		})
	})
}
