package e2b

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// network is E2B's options for one. dnsServers is left out: no query leaves a sandbox.
type network struct {
	Internet *bool                      `json:"allow_internet_access,omitempty"`
	AllowOut []string                   `json:"allowOut,omitempty"`
	DenyOut  []string                   `json:"denyOut,omitempty"`
	Rules    map[string][]networkRule   `json:"rules,omitempty"`
	Proxy    map[string]json.RawMessage `json:"egressProxy,omitempty"`

	Public     *bool  `json:"allowPublicTraffic,omitempty"`
	Localhost  *bool  `json:"exposeLocalhostPorts,omitempty"`
	MaskHost   string `json:"maskRequestHost,omitempty"`
	HTTPSPorts []int  `json:"httpsPorts,omitempty"`
}

type networkRule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

func (n network) narrowing() (netrules.Narrowing, error) {
	asked := netrules.Narrowing{Allow: n.AllowOut, Deny: n.DenyOut, Offline: isFalse(n.Internet), Headers: map[string]map[string]string{}}
	if n.Proxy != nil {
		return asked, errcode.Forbidden.Errorf("a request can't choose a proxy: the operator sets HTTPS_PROXY for the server")
	}
	for host, list := range n.Rules {
		asked.Headers[host] = map[string]string{}
		for _, rule := range list {
			maps.Copy(asked.Headers[host], rule.Transform.Headers)
		}
		for _, value := range asked.Headers[host] {
			if strings.Contains(value, "${e2b.") {
				return asked, notImplemented(storedSecrets)
			}
		}
	}
	return asked, nil
}

func (n network) ports() fleet.Ports {
	return fleet.Ports{Public: n.Public, Outward: isFalse(n.Localhost), Host: n.MaskHost, TLS: n.HTTPSPorts}
}

func describeNetwork(n netrules.Narrowing, p fleet.Ports) network {
	d := network{AllowOut: n.Allow, DenyOut: n.Deny, Rules: map[string][]networkRule{},
		Public: p.Public, Localhost: new(!p.Outward), MaskHost: p.Host, HTTPSPorts: p.TLS}
	for host, headers := range n.Headers {
		d.Rules[host] = make([]networkRule, 1)
		d.Rules[host][0].Transform.Headers = headers
	}
	return d
}

func updateNetwork(w http.ResponseWriter, r *http.Request, _ tenant.Key, b *fleet.Instance) error {
	var n network
	if err := middleware.Read(w, r, &n, middleware.MaxBody, false); err != nil {
		return err
	}
	asked, err := n.narrowing()
	if err == nil {
		err = b.Entry.Narrow(asked)
	}
	return middleware.NoContent(w, err)
}
