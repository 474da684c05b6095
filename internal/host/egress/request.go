package egress

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"

	"github.com/berm-sandbox/berm/internal/host/egress/budget"
	"github.com/berm-sandbox/berm/internal/host/egress/secret"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
)

// request returns an answer, or what works one out if that may take a while.
func (n *Network) request(q *gatewayrpc.Request) (*gatewayrpc.Answer, slowAnswer) {
	attempt := netevent.Attempt{Kind: "request", Protocol: "http", Method: q.Method, Path: q.Path, Query: q.Query, Upgrade: q.Upgrade}
	if q.TLS {
		attempt.Protocol = "https"
	}
	route := n.routeOf(q.Flow)
	if route == nil {
		return n.journal.deny(attempt, netrules.Deny("its connection has closed")), nil
	}
	attempt.Host, attempt.Port = route.Host.String(), route.Port

	asked := netrules.Request{Method: q.Method, Path: q.Path, Upgrade: q.Upgrade, Override: q.Override, Foreign: clip(q.Foreign, maxPlace)}
	attempt.OtherCredential = asked.Foreign
	grant, d := route.Request(asked)
	if d == nil {
		d = n.filter.Load().Request(route, asked)
	}
	if d != nil {
		return n.journal.deny(attempt, d), nil
	}
	attempt.Rule = grant.Rule.String()
	use, d := n.vault.Use(route.Host, q.TLS, q.Placeholders)
	if d != nil {
		return n.journal.deny(attempt, d), nil
	}
	if !q.Read && !n.requests.take() { // before a body is read, which takes work too
		return n.journal.deny(attempt, rateLimitDenial("requests", n.requests.perMinute)), nil
	}
	if fields := budget.Fields(grant.Actions); !q.Read && (fields != nil || grant.Narrow && q.Form && q.Method == "POST") {
		return &gatewayrpc.Answer{Read: true, Fields: fields}, nil
	}
	charges, d := budget.Price(grant.Actions, q.Amounts)
	if d != nil {
		return n.journal.deny(attempt, d), nil
	}
	if charges == nil && !use.MayRenew() {
		return n.grant(n.life, route, attempt, use, nil), nil
	}
	return nil, func(ctx context.Context) (*gatewayrpc.Answer, *net.TCPConn) {
		return n.grant(ctx, route, attempt, use, charges), nil
	}
}

// grant takes each step that can fail before the one that can't be undone.
func (n *Network) grant(ctx context.Context, route *netrules.Route, attempt netevent.Attempt, use *secret.Use, charges []budget.Charge) *gatewayrpc.Answer {
	if d := n.approve(ctx, attempt, charges); d != nil {
		return n.journal.deny(attempt, d)
	}
	secrets, err := use.Values(ctx)
	if err != nil {
		return n.journal.deny(attempt, netrules.Deny("%v", err))
	}
	filter := n.filter.Load() // an approval may have outlasted the last one
	if d := cmp.Or(n.denyIfStopped(), filter.Connect(route)); d != nil {
		return n.journal.deny(attempt, d)
	}
	headers := filter.Headers(route.Host)
	if secrets = append(secrets, valuesToScrub(headers)...); attempt.Protocol != "https" {
		headers = nil
	}
	granted := attempt
	granted.Secrets = use.Sent
	for _, c := range charges {
		usd, _ := c.USD.MarshalJSON() // it can't fail
		granted.Charges = append(granted.Charges, netevent.Charge{Action: c.Name, USD: json.Number(usd), Approved: c.NeedsApproval()})
	}
	record := func() *netrules.Denial {
		granted.N = int(n.journal.requests.Add(1))
		return n.journal.allow(granted)
	}
	var d *netrules.Denial
	if charges == nil {
		d = record()
	} else {
		d = n.budgets.Reserve(charges, record)
	}
	if d != nil {
		return n.journal.deny(attempt, d)
	}
	return &gatewayrpc.Answer{N: granted.N, Paid: charges != nil, Secrets: secrets, Headers: headers}
}

func (n *Network) response(r gatewayrpc.Response) {
	n.journal.note(netevent.Response{N: r.N, Status: r.Status, Error: clip(r.Error, maxReason)})
	if r.Unreachable == nil {
		return
	}
	if route := n.routeOf(*r.Unreachable); route != nil {
		n.journal.fail(netevent.Attempt{Kind: "connection", Protocol: "tcp", Host: route.Host.String(), Port: route.Port}, errors.New(r.Error))
	}
}
