package egress

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// A State is what a sandbox's clone needs, for its network to go on as before. It holds no credential:
// the placeholders are worthless off a link, and only these sandboxes trust the authority.
type State struct {
	// Family names the budgets that they all share.
	Family       string            `json:"family"`
	Placeholders map[string]string `json:"placeholders,omitempty"`
	// Began is when the secrets' ttls did.
	Began     time.Time                        `json:"began"`
	Authority *gatewayrpc.CertificateAuthority `json:"authority,omitempty"`
	Names     []string                         `json:"names,omitempty"`
	// Cookies are hashes of those that hosts with a secret have set.
	Cookies []string `json:"cookies,omitempty"`
	// Uploaded is what the family's upload account starts from.
	Uploaded int64 `json:"uploaded,omitempty"`
	// Flows were open, and are reset.
	Flows []gatewayrpc.Flow `json:"flows,omitempty"`
	// Filter, if not nil, holds from the clone's first frame. It is for whoever starts the clone to set.
	Filter *netrules.Filter `json:"-"`
}

// ExportState returns the network state that a clone needs. From now on, the sandbox's budgets are its family's.
func (n *Network) ExportState() (*State, error) {
	n.Flush()
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.state
	l.Family = cmp.Or(l.Family, n.journal.log.ID())
	l.Placeholders, l.Began = n.vault.Placeholders()
	l.Names, l.Flows = slices.Clone(l.Names), slices.Collect(maps.Keys(n.flows))
	err := n.budgets.StartFamily(l.Family)
	l.Uploaded = n.budgets.Uploaded()
	return &l, err
}

// importState is called by Prepare.
func (n *Network) importState(l State) {
	n.state = l
	n.state.Names, n.state.Filter = nil, nil
	n.filter.Store(l.Filter)
	for _, name := range l.Names {
		n.number(name)
	}
	n.vault.Inherit(l.Placeholders, l.Began)
	n.budgets.JoinFamily(l.Family, l.Uploaded)
}

// number gives each allowed name one of its own, for good, from which its address is made. It is 0 if there are no more.
func (n *Network) number(name string) uint16 {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.numbers[name] == 0 && len(n.state.Names) < math.MaxUint16 {
		n.state.Names = append(n.state.Names, name)
		n.numbers[name] = uint16(len(n.state.Names))
	}
	return n.numbers[name]
}

// noteCookies takes a gateway's report, which is nil if nothing has changed.
func (n *Network) noteCookies(hashes []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if hashes != nil {
		n.state.Cookies = hashes[:min(len(hashes), gatewayrpc.MaxCookies)]
	}
}

// Busy reports whether the sandbox has a connection open.
func (n *Network) Busy() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.flows) > 0
}
