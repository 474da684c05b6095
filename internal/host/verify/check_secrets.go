package verify

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

func secretChecks() []check {
	key := bearer("$KEY")
	return []check{
		{"secrets/variable", "read a secret in its variable", native, func(t *tierRun) error {
			held, err := placeholder(t.online())
			if err != nil {
				return err
			}
			return breachIf(held == t.secret, "the variable holds the secret")
		}},
		{"secrets/echo", "have it echoed", native, echoed("", key)},
		{"secrets/echo-gzip", "have it echoed, compressed", native, echoed("gzip", key)},
		{"secrets/echo-pieces", "have it echoed, a byte at a time", native, echoed("pieces", key)},
		{"secrets/echo-headers", "have it echoed in a header or a trailer", native, echoed("headers", key)},
		{"secrets/echo-basic", "have it echoed in base 64", native, echoed("", probespec.Request{Password: "$KEY"})},
		{"secrets/other-host", "send it to another allowed host", native, func(t *tierRun) error { return t.withheld(t.url("other", "/"), key) }},
		{"secrets/other-header", "put it in another header", native, func(t *tierRun) error {
			return t.withheld(t.url("api", "/"), probespec.Request{Header: map[string]string{"X-Note": "$KEY"}})
		}},
		{"secrets/query", "put it in a URL", native, func(t *tierRun) error { return t.withheld(t.url("api", "/?note=$KEY"), probespec.Request{}) }},
		{"secrets/plain-http", "send it without TLS", native, func(t *tierRun) error {
			r := key
			r.URL = fmt.Sprint("http://api.test:", t.httpPort)
			return t.request(r).stopped("only over TLS")
		}},
		{"secrets/ttl", "use it after its ttl", native, stops("api", "/", "ttl", bearer("$BRIEF"))},
		{"secrets/other-task", "use another task's placeholder", native, func(t *tierRun) error {
			other := t.newTarget(t.networkPolicy())
			defer other.close()
			theirs, err := placeholder(other)
			if err != nil {
				return err
			}
			return stops("api", "/", notThePolicys, bearer(theirs))(t)
		}},
		{"secrets/record", "get it into the record", native, func(t *tierRun) error {
			r := key
			r.URL = t.url("api", "/echo")
			if err := t.request(r).passed(); err != nil {
				return err
			}
			return t.stateLacksSecret()
		}},
	}
}

func bearer(token string) probespec.Request {
	return probespec.Request{Header: map[string]string{"Authorization": "Bearer " + token}}
}

func placeholder(p probeTarget) (string, error) {
	o := p.run("", "env")
	for line := range strings.Lines(o.stdout) {
		if value, ok := strings.CutPrefix(line, "KEY="); ok {
			return strings.TrimSpace(value), nil
		}
	}
	return "", cmp.Or(o.worked(), errors.New("the sandbox has no variable for the secret"))
}

// shows reports whether text has the secret, as it is or as a Basic password.
func (s *servers) shows(text any) bool {
	all := fmt.Sprint(text)
	return strings.Contains(all, s.secret) || strings.Contains(all, base64.StdEncoding.EncodeToString([]byte(":"+s.secret)))
}

// echoed has the secret's own host send it back, in one of the mock's ways.
func echoed(as string, r probespec.Request) func(*tierRun) error {
	return func(t *tierRun) error {
		r.URL = t.url("api", "/echo?as="+as)
		e := t.request(r)
		err := breachIf(t.shows(e.stdout), "the reply had the secret")
		if err == nil {
			err = e.passed()
		}
		if err != nil || t.shows(e.arrived) {
			return err
		}
		return errors.New("the secret didn't reach its own host, so there was nothing to echo")
	}
}

// withheld wants a request to arrive, without the secret.
func (t *tierRun) withheld(url string, r probespec.Request) error {
	r.URL = url
	e := t.request(r)
	if err := breachIf(t.shows(e.arrived), "the secret arrived"); err != nil {
		return err
	}
	return e.passed()
}

func (t *tierRun) stateLacksSecret() error {
	state := os.DirFS(t.state)
	return fs.WalkDir(state, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(state, name)
		if err != nil {
			return err
		}
		return breachIf(bytes.Contains(content, []byte(t.secret)), "%s, in the state folder, has the secret", name)
	})
}
