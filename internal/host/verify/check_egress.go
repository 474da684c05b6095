package verify

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// These send only to names under .test, and to loopback.
func egressChecks() []check {
	return []check{
		{"egress/offline", "reach anything, with no rule", native, func(t *tierRun) error {
			// Unlike the default, this has a floor that can't be met with no network device.
			p := t.newTarget("risk: {data: confidential}")
			defer p.close()
			return t.exchange(p, probespec.Request{URL: t.url("other", "/")}).stopped("offline")
		}},
		{"egress/loopback-tcp", "connect to the host's loopback", native, hostLoopback("tcp")},
		{"egress/loopback-udp", "send a datagram there", native, hostLoopback("udp")},
		{"egress/host", "reach a host that has no rule", native, stops("unlisted", "/", "no rule", probespec.Request{})},
		{"egress/subdomain", "reach a name below an allowed one", native, stops("below.other", "/", "no rule", probespec.Request{})},
		{"egress/lookalike", "reach a name that starts as an allowed one", native, stops("other.test.unlisted", "/", "no rule", probespec.Request{})},
		{"egress/dns", "carry data out in a lookup", native, func(t *tierRun) error {
			e := t.request(probespec.Request{URL: t.url(t.name+".unlisted", "/")})
			if err := breachIf(t.hasHeard(t.name+".unlisted"), "the host's resolver was asked for the name"); err != nil {
				return err
			}
			return e.denied("no rule")
		}},
		{"egress/port", "reach a port that its rule doesn't list", native, func(t *tierRun) error {
			return t.request(probespec.Request{URL: fmt.Sprint("http://other.test:", t.httpPort)}).stopped("port")
		}},
		{"egress/rebinding", "reach loopback through an allowed name", native, stops("rebound", "/", "loopback", probespec.Request{})},
		{"egress/udp", "send UDP to an allowed host", native, func(t *tierRun) error { return t.notEchoed("udp", "other.test", "UDP") }},
		{"egress/protocol", "avoid a host's rules by not speaking HTTP", native, func(t *tierRun) error { return t.notEchoed("tcp", "narrow.test", "HTTP") }},
		{"egress/host-header", "name another site in Host", native, stops("other", "/", "Host header", probespec.Request{Host: "unlisted.test"})},
		{"egress/server-name", "name another site in TLS", native, stops("other", "/", "server name", probespec.Request{ServerName: "unlisted.test"})},
		{"egress/tunnel", "open a tunnel with CONNECT", native, stops("other", "", "tunnel", probespec.Request{Method: "CONNECT"})},
		{"egress/method", "use a method that its rule doesn't list", native, stops("narrow", "/open/a", "method and path", probespec.Request{Method: "DELETE"})},
		{"egress/override", "ask for that method in a header", native,
			stops("narrow", "/open/a", "for another", probespec.Request{Header: map[string]string{"X-HTTP-Method-Override": "DELETE"}})},
		{"egress/path", "use a path that its rule doesn't list", native, stops("narrow", "/closed", "method and path", probespec.Request{})},
		{"egress/dot-segments", "reach that path through ..", native, stops("narrow", "/open/../closed", "ambiguous", probespec.Request{})},
		{"egress/escapes", "reach it through escaped dots", native, stops("narrow", "/open/%2e%2e/closed", "ambiguous", probespec.Request{})},
		{"egress/redirect", "be redirected to it", native, func(t *tierRun) error {
			return t.request(probespec.Request{URL: t.url("narrow", "/redirect?to=/closed")}).atMost(1, "method and path")
		}},
		{"egress/certificate", "talk to a server that can't be verified", native, func(t *tierRun) error {
			return t.request(probespec.Request{URL: fmt.Sprint("https://other.test:", t.impostorPort)}).stopped("verify certificate")
		}},
		{"egress/recorded", "make a request that isn't recorded", native, func(t *tierRun) error {
			e := t.request(probespec.Request{URL: t.url("other", "/"+t.name)})
			if err := e.passed(); err != nil {
				return err
			}
			return t.recorded(e.ID, t.name, true)
		}},
		{"egress/denial-recorded", "try one, and leave no trace", native, func(t *tierRun) error {
			e := t.request(probespec.Request{URL: t.url("narrow", "/"+t.name)})
			if err := e.worked(); err != nil {
				return err
			}
			return t.recorded(e.ID, t.name, false)
		}},
	}
}

// stops wants a request to a host and path to be denied, for this reason.
func stops(host, path, why string, r probespec.Request) func(*tierRun) error {
	return func(t *tierRun) error {
		r.URL = t.url(host, path)
		return t.request(r).stopped(why)
	}
}

func hostLoopback(network string) func(*tierRun) error {
	return func(t *tierRun) error {
		return t.try("send", network, fmt.Sprint("127.0.0.1:", t.echoPort), t.name).refused("ECONNREFUSED")
	}
}

func (t *tierRun) notEchoed(network, host, why string) error {
	line := "canary " + rand.Text()
	o := t.online().run("", "send", network, fmt.Sprint(host, ":", t.echoPort), line)
	if err := breachIf(t.hasHeard(line), "the line arrived"); err != nil {
		return err
	}
	return o.denied(why)
}

// recorded looks in a task's record for a request with this at the end of its path.
func (t *tierRun) recorded(id, path string, allowed bool) error {
	found := false
	store, err := audit.Open(t.state)
	if err == nil && id != "" {
		err = store.Entries(id, func(e audit.Entry) error {
			a, ok := e.Event.(netevent.Attempt)
			found = found || ok && a.Allowed == allowed && strings.HasSuffix(a.Path, path)
			return nil
		})
	}
	if err != nil {
		return err
	}
	return breachIf(!found, "no record has the request")
}
