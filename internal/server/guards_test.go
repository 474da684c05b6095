package server_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/server"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func everyRouteIsGuarded(t *testing.T) {
	r := start(t, multi)
	own, other, otherOperator, revoked := r.key("a", tenant.Agent), r.key("b", tenant.Agent), r.key("b", tenant.Operator), r.key("a", tenant.Agent)
	r.call(revoked, "GET /sandboxes", "").is(http.StatusOK)
	r.revoke(revoked)
	b := r.create(own, `{"metadata": {"name": "a's"}}`)
	b.prints("echo kept", "kept")
	fill := strings.NewReplacer("approvals/{id}", "approvals/none", "{id}", b.ID, "{address}", fmt.Sprintf("%x", sha256.Sum256([]byte("kept\n"))))

	// Backwards, so that DELETE comes last.
	patterns := slices.Sorted(maps.Keys(r.Routes()))
	slices.Reverse(patterns)
	for _, pattern := range patterns {
		route := fill.Replace(pattern)
		if pattern == "GET /health" || strings.Contains(pattern, "{volume}") { // see volumesAreGuarded
			continue
		} else if route[0] == '/' {
			route = "POST " + route
		}
		named := strings.Contains(route, b.ID)
		route += "?path=.bashrc&sandbox_ids=" + b.ID
		const body = `{"timeout": 600}`
		for _, key := range []string{"", revoked, "e2b_" + strings.Repeat("0", 40), b.Access} {
			r.call(key, route, body).is(http.StatusUnauthorized)
		}
		for _, key := range []string{other, otherOperator} {
			got := r.call(key, route, body)
			if !named {
				if strings.Contains(got.text, b.ID) {
					t.Errorf("%s shows another tenant's sandbox: %s", route, got.text)
				}
			} else if key == other || got.StatusCode != http.StatusForbidden {
				got.is(http.StatusNotFound)
			}
		}
		got := r.call(own, route, body)
		switch operators := strings.Contains(pattern, "approvals/") || strings.Contains(pattern, "console/") || pattern == "GET /metrics"; {
		case operators:
			got.is(http.StatusForbidden, "operator")
		case strings.HasPrefix(route, "GET") && strings.Contains(route, "/tree"):
			got.is(http.StatusNotFound, ".bashrc")
		case strings.Contains(pattern, "{template}"): // templatesAreGuarded has one to name
		case slices.Contains([]int{401, 403, 404, 500}, got.StatusCode):
			t.Errorf("%s refuses its owner: %d %s", route, got.StatusCode, got.text)
		}
		if strings.HasPrefix(route, "DELETE") && named { // there are two
			b = r.create(own, "")
			fill = strings.NewReplacer("{id}", b.ID)
		}
	}

	// Another tenant's record can't be used to name this one's content.
	mine := r.create(other, "")
	r.call(other, fmt.Sprintf("GET /berm/v1/audit/%s/content/%x", mine.ID, sha256.Sum256([]byte("kept\n"))), "").is(http.StatusNotFound, "kept_sha256")
	r.call(r.key("", tenant.Operator), "GET /metrics", "").is(http.StatusOK, `berm_sandboxes{tenant="a",tier="container"}`, "berm_http_requests_total")
}

func insideIsGuarded(t *testing.T) {
	r := start(t, multi)
	own, other, second := r.key("a", tenant.Agent), r.key("b", tenant.Agent), r.key("a", tenant.Agent)
	b, sibling, theirs := r.create(own, ""), r.create(own, ""), r.create(other, "")
	b.serveHeaders()
	b.prints("echo private >file; cat file", "private")
	var lapsed box
	r.call(second, "POST /sandboxes/"+b.ID+"/connect", "").into(&lapsed)
	b.at("49983", "GET /files?path=file", "", api.AccessHeader, lapsed.Access).is(http.StatusOK, "private")
	r.call("", "GET "+signed("file", lapsed.Access, ""), "").is(http.StatusOK, "private")
	r.revoke(second)

	routes := map[string][]string{
		"49983": {"GET /files?path=file", "POST /files?path=new", "GET /health"},
		"49999": {"POST /execute", "GET /contexts", "POST /contexts", "POST /contexts/bash/restart", "DELETE /contexts/bash"},
		"8000":  {"GET /"},
	}
	for _, rpc := range strings.Fields("Start Connect List Update SendInput StreamInput SendSignal CloseStdin") {
		routes["49983"] = append(routes["49983"], "POST "+api.ProcessService+rpc)
	}
	for _, rpc := range strings.Fields("Stat MakeDir Move ListDir Remove WatchDir CreateWatcher GetWatcherEvents RemoveWatcher") {
		routes["49983"] = append(routes["49983"], "POST /filesystem.Filesystem/"+rpc)
	}
	for port, list := range routes {
		for _, route := range list {
			const body = `{"language": "bash"}`
			b.at(port, route, body).is(http.StatusUnauthorized)
			for _, bad := range []*box{sibling, theirs, &lapsed} {
				b.at(port, route, body, api.AccessHeader, bad.Access, api.TrafficHeader, bad.Traffic).is(http.StatusUnauthorized)
			}
			b.at(port, route, body, api.KeyHeader, second).is(http.StatusUnauthorized)
			b.at(port, route, body, api.KeyHeader, other).is(http.StatusBadGateway, "was not found")
			b.at(port, route, body, api.KeyHeader, r.key("", tenant.Operator)).is(http.StatusForbidden)
			if port == "49983" { // a port's visitor doesn't get the files
				b.at(port, route, body, api.AccessHeader, b.Traffic, api.TrafficHeader, b.Traffic).is(http.StatusUnauthorized)
			}
			got := b.at(port, route, body, api.AccessHeader, b.Access)
			if got.StatusCode == http.StatusUnauthorized || got.StatusCode >= 500 || strings.Contains(got.text, "no route") {
				t.Errorf("%s refuses its owner: %d %s", route, got.StatusCode, got.text)
			}
		}
	}

	good := signed("file", b.Access, "")
	r.call("", "GET "+good, "").is(http.StatusOK, "private")
	r.call("", "POST "+good, "overwritten").is(http.StatusUnauthorized)
	r.call("", "GET "+strings.Replace(good, "path=file", "path=new", 1), "").is(http.StatusUnauthorized)
	r.call("", "GET "+signed("file", lapsed.Access, ""), "").is(http.StatusUnauthorized)
	r.call("", "GET "+signed("file", theirs.Access, ""), "", api.SandboxHeader, b.ID).is(http.StatusUnauthorized)
	r.call("", "GET "+signed("file", b.Access, "9999999999"), "").is(http.StatusOK)
	r.call("", "GET "+signed("file", b.Access, "1"), "").is(http.StatusUnauthorized, "expired")
}

func signed(path, token, expiry string) string {
	sum := sha256.Sum256([]byte(strings.TrimSuffix(path+":read::"+token+":"+expiry, ":")))
	return "/files?" + url.Values{"path": {path}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}, "signature_expiration": {expiry}}.Encode()
}

func revocationCuts(t *testing.T) {
	r := start(t, "")
	key := r.key("", tenant.Agent)
	b := r.create(key, "")
	p, err := b.own.Start(t.Context(), sandbox.Command{Args: []string{"sleep", "300"}})
	r.check(err)
	r.revoke(key)
	if result, err := p.Wait(); err == nil || result.Reason != sandbox.Lost {
		t.Errorf("the stream ended with %+v, %v", result, err)
	}
	r.call(r.key("", tenant.Agent), "GET /sandboxes/"+b.ID, "").is(http.StatusOK)
}

func pagesAreRefused(t *testing.T) {
	r := start(t, "", func(c *server.Config) { c.PublicPorts = true })
	key := r.key("", tenant.Agent)
	b := r.create(key, "")
	b.serveHeaders()
	for _, route := range []string{"GET /sandboxes", "POST /sandboxes", "GET /health", "POST /mcp", "GET /berm/v1/audit", "OPTIONS /sandboxes"} {
		if got := r.call(key, route, "", "Host", "localhost", "Sec-Fetch-Site", "none"); got.StatusCode == http.StatusForbidden {
			t.Errorf("%s is refused with no page: %s", route, got.text)
		}
		for _, header := range [][]string{{"Origin", "https://page.test"}, {"Origin", "null"}, {"Origin", r.url}, {"Sec-Fetch-Site", "cross-site"},
			{"Sec-Fetch-Site", "same-site"}, {"Host", "rebound.test"}, {"Host", "localhost.rebound.test"}, {"Host", "notlocalhost"}} {
			if got := r.call(key, route, "", header...).is(http.StatusForbidden); got.Header.Get("Access-Control-Allow-Origin") != "" {
				t.Errorf("%s lets a page read it", route)
			}
		}
	}
	// A page that a sandbox serves may use its own port, and not that sandbox's commands.
	page := "http://8000-" + b.ID + ".localhost"
	r.call("", "GET /", "", "Host", page[len("http://"):], "Origin", page).is(http.StatusOK, "Origin")
	b.at("49983", "POST "+api.ProcessService+"List", "{}", api.AccessHeader, b.Access).is(http.StatusOK)
	b.at("49983", "POST "+api.ProcessService+"List", "{}", api.AccessHeader, b.Access, "Origin", page).is(http.StatusForbidden)

	b.prints("echo '<script>' >page.html; echo made", "made")
	if got := r.call("", "GET "+signed("page.html", b.Access, ""), "").is(http.StatusOK); got.Header.Get("Content-Security-Policy") != "sandbox" {
		t.Errorf("a sandbox's page would run with the server's origin: %v", got.Header)
	}
}

func portsSeeNoCredential(t *testing.T) {
	r := start(t, "")
	key := r.key("", tenant.Agent)
	b := r.create(key, "")
	b.serveHeaders()
	b.at("8000", "GET /", "", api.TrafficHeader, b.Traffic, "Authorization", "Bearer its-own", api.KeyHeader, "also-its-own").is(http.StatusOK, "Bearer its-own", "also-its-own")
	got := b.at("8000", "GET /", "", api.TrafficHeader, b.Traffic, "Authorization", "Bearer "+key, api.KeyHeader, key, api.AccessHeader, b.Access).is(http.StatusOK)
	for _, secret := range []string{key, b.Access, b.Traffic} {
		if strings.Contains(got.text, secret) {
			t.Errorf("the workload saw %s", got.text)
		}
	}
	if cookie := got.Header.Get("Set-Cookie"); cookie != "a=b; Path=/" {
		t.Errorf("the cookie is %q", cookie)
	}
	b.at("8001", "GET /", "", api.TrafficHeader, b.Traffic).is(http.StatusBadGateway, "nothing listens on 8001")
	r.call(key, "POST /sandboxes", `{"network": {"allowPublicTraffic": true}}`).is(http.StatusForbidden, "--public-ports")
}

func logHoldsNoCredential(t *testing.T) {
	r := start(t, "network: {allow: [{host: api.test, address: 127.0.0.1}]}")
	key := r.key("", tenant.Agent)
	b := r.create(key, `{"envVars": {"A": "a-variables-value"}, "network": {"rules": {"api.test": [{"transform": {"headers": {"X-Key": "a-headers-value"}}}]}}}`)
	link := signed("/etc/hosts", b.Access, "")
	r.call("", "GET "+link, "").is(http.StatusOK)
	r.call(key+"0", "GET /sandboxes?key="+key, "").is(http.StatusUnauthorized)
	info := r.call(key, "GET /sandboxes/"+b.ID, "").is(http.StatusOK, "X-Key").text
	r.call(key, "DELETE /sandboxes/"+b.ID, "").is(http.StatusNoContent)
	record := r.call(key, "GET /berm/v1/audit/"+b.ID, "").is(http.StatusOK, "X-Key").text
	r.mu.Lock()
	log, _ := io.ReadAll(&r.log)
	r.mu.Unlock()
	if !strings.Contains(string(log), `"status":401`) || strings.Contains(info, "a-headers-value") {
		t.Errorf("the log is %s, and the description %s", log, info)
	}
	all := string(log) + record + testenv.Read(t, r.Home+"/server.db") + testenv.Read(t, r.Home+"/server.db-wal")
	for _, secret := range []string{key[4:], b.Access, b.Traffic, strings.Split(link, "v1_")[1][:9], "a-variables-value", "a-headers-value"} {
		if strings.Contains(all, secret) {
			t.Errorf("%q was kept", secret)
		}
	}
}
