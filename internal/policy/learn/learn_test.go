package learn

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/netrules"
	"github.com/berm-sandbox/berm/internal/proto/netevent"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func learner(t interface{ Fatal(...any) }, text string) *Learner {
	old, err := policy.Parse("old", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return New(old)
}

func TestWhatIsLearntAllowsWhatWasDoneAndNoOtherHostOrMethod(t *testing.T) {
	t.Parallel()
	attempt := rapid.Custom(func(t *rapid.T) netevent.Attempt {
		return netevent.Attempt{Kind: "request", Allowed: true,
			Host:   rapid.SampledFrom([]string{"a.test", "null", "192.0.2.7", "2001:db8::7"}).Draw(t, "host"),
			Port:   rapid.SampledFrom([]int{443, 8443}).Draw(t, "port"),
			Method: rapid.SampledFrom([]string{"GET", "GET", "POST"}).Draw(t, "method"),
			Path:   rapid.StringMatching(`(/([abc]{1,3}|\*\*|a\*|%2A|@a%2fb|\{x\}|%20a|a:b|'|"|,|%E2%82%AC)){1,4}/?`).Draw(t, "path")}
	})
	rapid.Check(t, func(t *rapid.T) {
		done := rapid.SliceOfN(attempt, 1, 300).Draw(t, "attempts")
		l := learner(t, `{"limits": {"memory": "2 GiB"}}`)
		l.Add(netevent.Attempt{Kind: "lookup", Host: "x\nnetwork: {allow: [evil.test]}", NoRule: true})
		for _, a := range done {
			l.Add(a)
		}
		text, err := l.Policy("task")
		if err != nil {
			t.Fatal(text, err)
		}
		p, _ := policy.Parse("learnt", []byte(text))
		evil, _ := policy.ParseHost("evil.test")
		if p.Reaches(evil) || p.Limits.Memory != 2*policy.GiB {
			t.Fatal(text)
		}
		for _, a := range done {
			host, _ := policy.ParseHost(a.Host)
			route, d := netrules.Connect(p, host, a.Port)
			if d != nil {
				t.Fatal(text, d)
			}
			_, same := route.Request(netrules.Request{Method: a.Method, Path: a.Path})
			if _, other := route.Request(netrules.Request{Method: "DELETE", Path: a.Path}); same != nil || other == nil {
				t.Fatal(text, a, same, other)
			}
		}
	})
}

func TestAConnectionWithNoRequestWidensNothing(t *testing.T) {
	t.Parallel()
	l := learner(t, `{"network": {"allow": ["@pypi", "db.test:5432"]}}`)
	for host, port := range map[string]int{"pypi.org": 443, "db.test": 5432} {
		l.Add(netevent.Attempt{Kind: "connection", Allowed: true, Host: host, Port: port})
		l.Add(netevent.Disconnect{Host: host, Port: port, Protocol: "tls"})
	}
	if text, err := l.Policy("task"); err != nil || strings.Contains(text, `host: "pypi.org"`) || !strings.Contains(text, `host: "db.test"`) {
		t.Error(text, err)
	}
}

func TestPathsAreCutOnlyAsFarAsTheyMustBe(t *testing.T) {
	t.Parallel()
	var s pathSet
	for i := range 500 {
		s.add(fmt.Sprintf("/repos/acme/%d/files/%d", i%2, i))
		s.add("/user")
	}
	if got := fmt.Sprint(s.patterns()); got != "[/repos/acme/0/files/** /repos/acme/1/files/** /user]" {
		t.Error(got)
	}
}

func TestOtherCredentialsAreKeptOnlyWhereTheyPassed(t *testing.T) {
	t.Parallel()
	l := learner(t, `{"network": {"allow": [{"host": "a.test", "other_credentials": true}]}}`)
	for _, a := range []netevent.Attempt{
		{Method: "GET", Allowed: true}, {Method: "POST", Allowed: true, OtherCredential: "the header X-Api-Key"}, {Method: "GET", OtherCredential: "the cookie a"},
	} {
		a.Kind, a.Host, a.Port, a.Path = "request", "a.test", 443, "/"
		l.Add(a)
	}
	text, _ := l.Policy("task")
	p, err := policy.Parse("learnt", []byte(text))
	if err != nil || len(p.Network.Allow) != 2 || p.Network.Allow[0].OtherCredentials || !p.Network.Allow[1].OtherCredentials {
		t.Fatal(text, err)
	}
}
