package egress

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"

	"github.com/berm-sandbox/berm/internal/action"
	"github.com/berm-sandbox/berm/internal/ask"
	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/rules"
	"github.com/berm-sandbox/berm/internal/secret"
)

// request returns an answer, or what works one out if that may take a while.
func (n *Network) request(q *ask.Request) (*ask.Answer, slowAnswer) {
	attempt := audit.Attempt{Kind: "request", Protocol: "http", Method: q.Method, Path: q.Path, Query: q.Query, Upgrade: q.Upgrade}
	if q.TLS {
		attempt.Protocol = "https"
	}
	route := n.routeOf(q.Flow)
	if route == nil {
		return n.journal.deny(attempt, rules.Deny("its connection has closed")), nil
	}
	attempt.Host, attempt.Port = route.Host.String(), route.Port

	asked := rules.Request{Method: q.Method, Path: q.Path, Upgrade: q.Upgrade, Override: q.Override, Foreign: clip(q.Foreign, maxPlace)}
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
		return n.journal.deny(attempt, tooFast("requests", n.requests.perMinute)), nil
	}
	if fields := action.Fields(grant.Actions); !q.Read && (fields != nil || grant.Narrow && q.Form && q.Method == "POST") {
		return &ask.Answer{Read: true, Fields: fields}, nil
	}
	charges, d := action.Price(grant.Actions, q.Amounts)
	if d != nil {
		return n.journal.deny(attempt, d), nil
	}
	if charges == nil && !use.MayRenew() {
		return n.grant(n.life, route, attempt, use, nil), nil
	}
	return nil, func(ctx context.Context) (*ask.Answer, *net.TCPConn) {
		return n.grant(ctx, route, attempt, use, charges), nil
	}
}

// grant takes each step that can fail before the one that can't be undone.
func (n *Network) grant(ctx context.Context, route *rules.Route, attempt audit.Attempt, use *secret.Use, charges []action.Charge) *ask.Answer {
	if d := n.approve(ctx, attempt, charges); d != nil {
		return n.journal.deny(attempt, d)
	}
	secrets, err := use.Values(ctx)
	if err != nil {
		return n.journal.deny(attempt, rules.Deny("%v", err))
	}
	filter := n.filter.Load() // an approval may have outlasted the last one
	if d := cmp.Or(n.shut(), filter.Connect(route)); d != nil {
		return n.journal.deny(attempt, d)
	}
	headers := filter.Headers(route.Host)
	if secrets = append(secrets, hidden(headers)...); attempt.Protocol != "https" {
		headers = nil
	}
	granted := attempt
	granted.Secrets = use.Sent
	for _, c := range charges {
		usd, _ := c.USD.MarshalJSON() // it can't fail
		granted.Charges = append(granted.Charges, audit.Charge{Action: c.Name, USD: json.Number(usd), Approved: c.NeedsApproval()})
	}
	record := func() *rules.Denial {
		granted.N = int(n.journal.requests.Add(1))
		return n.journal.allow(granted)
	}
	var d *rules.Denial
	if charges == nil {
		d = record()
	} else {
		d = n.books.Reserve(charges, record)
	}
	if d != nil {
		return n.journal.deny(attempt, d)
	}
	return &ask.Answer{N: granted.N, Paid: charges != nil, Secrets: secrets, Headers: headers}
}

func (n *Network) response(r ask.Response) {
	n.journal.note(audit.Response{N: r.N, Status: r.Status, Error: clip(r.Error, maxReason)})
	if r.Unreachable == nil {
		return
	}
	if route := n.routeOf(*r.Unreachable); route != nil {
		n.journal.fail(audit.Attempt{Kind: "connection", Protocol: "tcp", Host: route.Host.String(), Port: route.Port}, errors.New(r.Error))
	}
}
