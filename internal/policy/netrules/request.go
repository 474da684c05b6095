package netrules

import (
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/policy"
)

// A Request is what the rules see of one.
type Request struct {
	Method string
	// Path is as it was sent, with its escapes.
	Path string
	// Upgrade asks for a WebSocket.
	Upgrade bool
	// Override names a header or field by which a server might take the request for
	// another, if there is one.
	Override string
	// Foreign names the place of a credential that berm didn't give to the sandbox, if there is one.
	Foreign string
}

// A Grant allows a request, once each of its actions has been paid for.
type Grant struct {
	Rule    policy.Rule
	Actions []policy.Action
	// Narrow says that the method or the path mattered.
	Narrow bool
}

// Request decides one.
func (r *Route) Request(q Request) (Grant, *Denial) {
	g, d := r.match(q)
	if d == nil && r.HasSecret && q.Foreign != "" {
		return r.withOtherCredentials(q)
	}
	return g, d
}

// match decides a request by its method and path.
func (r *Route) match(q Request) (Grant, *Denial) {
	if q.Method == "CONNECT" {
		return Grant{}, Deny("a tunnel could lead anywhere")
	}
	path, ambiguity := interpretations(q.Path)
	// An open rule comes first, as it makes the spelling of a request irrelevant.
	i := slices.IndexFunc(r.Rules, func(rule policy.Rule) bool { return !rule.Restricted() })
	g := Grant{Narrow: i < 0 || r.Actions != nil}
	if i < 0 {
		i = slices.IndexFunc(r.Rules, func(rule policy.Rule) bool {
			// A socket can write, whatever the method that opened it.
			return (ambiguity == "" || rule.Paths == nil) && (!q.Upgrade || rule.Writes()) && selects(rule.Requests, q.Method, path)
		})
	}
	switch {
	case g.Narrow && q.Method != strings.ToUpper(q.Method):
		return g, Deny("its method is not in capitals, and some servers would read it as if it were")
	case g.Narrow && q.Override != "":
		return g, Deny("%s could make the host take the request for another", q.Override)
	case ambiguity != "" && (r.Actions != nil || i < 0 && slices.ContainsFunc(r.Rules, func(rule policy.Rule) bool { return rule.Paths != nil })):
		return g, Deny("the path is ambiguous: it has %s", ambiguity)
	case i < 0:
		d := &Denial{Reason: "no rule for this host allows this method and path", NoRule: true, Remedy: "add them to the host's rule"}
		if q.Upgrade {
			d.Reason = "a WebSocket needs a rule for its path that allows GET and a writing method"
		}
		if !slices.ContainsFunc(r.Rules, func(rule policy.Rule) bool { return rule.Address.IsValid() }) {
			d.Flag, d.Remedy = Endpoint(r.Host, r.Port), ""
		}
		return g, d
	}
	g.Rule = r.Rules[i]

	// Only an exact match lets a write through, while a loose one is enough to be
	// charged: many servers ignore letter case, and run a GET's handler for HEAD.
	exact := false
	for _, a := range r.Actions {
		matched := selects(a.Requests, q.Method, path)
		if exact = exact || matched; matched || selectsLoosely(a.Requests, q.Method, path) {
			g.Actions = append(g.Actions, a)
		}
	}
	if r.Actions != nil && !exact && (q.Upgrade || !policy.IsRead(q.Method)) {
		return g, &Denial{Reason: "on a host with actions, a write must match one", Remedy: "add an action for it"}
	}
	return g, nil
}

// selects reports whether r has the method, and every reading of the path.
func selects(r policy.Requests, method string, path []pathInterpretation) bool {
	unmatched := func(as pathInterpretation) bool {
		return !slices.ContainsFunc(r.Paths, func(pattern string) bool { return matches(as.split(pattern), as.segments) })
	}
	return (r.Methods == nil || slices.Contains(r.Methods, method)) && (r.Paths == nil || !slices.ContainsFunc(path, unmatched))
}

// selectsLoosely reports whether r may have the method, and any reading of the path.
func selectsLoosely(r policy.Requests, method string, path []pathInterpretation) bool {
	matched := func(as pathInterpretation) bool {
		return slices.ContainsFunc(r.Paths, func(pattern string) bool {
			// The action's author may have spelled a slash either way.
			return matchesLoosely(split(pattern), as.segments) || matchesLoosely(split(unescapeSlashes.Replace(pattern)), as.segments)
		})
	}
	return (r.Methods == nil || slices.Contains(r.Methods, method) || method == "HEAD" && slices.Contains(r.Methods, "GET")) &&
		(r.Paths == nil || slices.ContainsFunc(path, matched))
}
