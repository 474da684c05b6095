package egress

import (
	"maps"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// Restrict replaces the filter, and cuts the connections that the new one wouldn't allow.
func (n *Network) Restrict(f *netrules.Filter) {
	n.mu.Lock()
	n.filter.Store(f)
	var cut []gatewayrpc.Flow
	for flow, route := range n.flows {
		if !f.Keeps(route) {
			cut = append(cut, flow)
		}
	}
	g := n.gateway
	n.mu.Unlock()
	if g != nil && cut != nil {
		g.drain(cut...)
	}
}

// redacted stands for a header's value in a reply.
const redacted = "berm-redacted"

// valuesToScrub returns what to take out of the replies of a host that is sent some headers.
// Any of them may be a credential, but a short or a common value turns up by chance.
func valuesToScrub(headers map[string]string) []gatewayrpc.Secret {
	const shortest = 8
	var values []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if strings.HasPrefix(name, "Accept") || strings.HasSuffix(name, "-Version") || name == "User-Agent" {
			continue
		}
		value := headers[name]
		if scheme, credential, ok := strings.Cut(value, " "); ok && len(credential) >= shortest && !strings.ContainsAny(scheme, "=;,") {
			value = strings.TrimSpace(credential) // as after Bearer
		}
		if len(value) >= shortest {
			values = append(values, value)
		}
	}
	if values == nil {
		return nil
	}
	return []gatewayrpc.Secret{{Placeholder: redacted, Values: values}}
}
