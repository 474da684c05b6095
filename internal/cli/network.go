package cli

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/egress"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
)

// maxDenialsShown bounds the list at the end of a run. The record has them all.
const maxDenialsShown = 10

func endpoint(host string, port int) string {
	if port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(port))
}

// warnOfLoopback is for flags that can't do what their user hopes.
func warnOfLoopback(o policy.Overrides) {
	for _, arg := range slices.Concat(o.Allow, o.Secrets) {
		host := strings.ToLower(arg[strings.LastIndexByte(arg, '@')+1:])
		if name, _, err := net.SplitHostPort(host); err == nil {
			host = name
		}
		if host == "localhost" || net.ParseIP(host).IsLoopback() {
			Say("in the sandbox, %s is the sandbox itself.\n  To reach this host's, give it a name in a policy: {host: app.test, ports: [8000], address: 127.0.0.1}", host)
		}
	}
}

// describeNetwork says what was denied, and what would allow it.
func describeNetwork(r sandbox.Result) (notes []string) {
	line := func(verb string, d egress.Denied) string {
		what := strings.TrimSpace(d.Method + " " + endpoint(d.Host, d.Port) + auditShorten(d.Path, 80))
		if d.Count > 1 && (d.Port != 0 || d.Host == "") { // one lookup is several questions
			what += fmt.Sprintf(" (%d times)", d.Count)
		}
		return verb + " " + strings.TrimSpace(what) + ": " + auditJoin("; ", d.Reason, d.Remedy)
	}
	for _, d := range r.Unreachable[:min(len(r.Unreachable), maxDenialsShown)] {
		notes = append(notes, line("could not reach", d))
	}
	var flags []string
	lacksRule := false
	for _, d := range r.Denied[:min(len(r.Denied), maxDenialsShown)] {
		notes, lacksRule = append(notes, line("denied", d)), lacksRule || d.NoRule
		if d.Allow != "" && !slices.Contains(flags, d.Allow) {
			flags = append(flags, "--allow", d.Allow)
		}
	}
	if more := len(r.Denied) - maxDenialsShown; more > 0 {
		notes = append(notes, fmt.Sprintf("denied %d more; `berm audit show %s` lists them", more, r.ID))
	}
	if flags != nil {
		notes = append(notes, fmt.Sprintf("if that should be allowed, add: %s\n  Or review the narrowest rules for it: berm policy learn %s", plain.Command(flags), r.ID))
	} else if lacksRule {
		notes = append(notes, "to review the narrowest rules for that: berm policy learn "+r.ID)
	}
	return notes
}

func (t *auditTimeline) attempt(when time.Time, kind string, a audit.Attempt, prefix string) {
	label, what := kind, auditJoin(" ", endpoint(a.Host, a.Port), a.Protocol)
	switch kind {
	case "connection":
		label, what = "connect", auditJoin(" through ", auditJoin(" at ", what, a.Address), a.Proxy)
	case "request":
		what = auditJoin("?", fmt.Sprintf("%s %s://%s%s", a.Method, a.Protocol, endpoint(a.Host, a.Port), a.Path), a.Query)
	}
	switch {
	case !a.Allowed:
		t.row(when, "DENIED", prefix+auditJoin(" ", label, what))
	case a.N > 0:
		t.row(when, label, fmt.Sprintf("r%d %s", a.N, what))
	default:
		t.row(when, label, prefix+what)
	}
	if kind != "lookup" || t.full {
		t.labelled("rule", a.Rule)
	}
	t.labelled("reason", a.Reason)
	t.labelled("secrets", strings.Join(a.Secrets, ", "))
	for _, c := range a.Charges {
		text := fmt.Sprintf("$%s to %s", c.USD, c.Action)
		if c.Approved {
			text += ", with approval"
		}
		t.labelled("charged", text)
	}
}
