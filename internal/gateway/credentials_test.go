package gateway

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

const ownPlaceholder = gatewayrpc.PlaceholderPrefix + "AAAAAAAAAAAAAAAAAAAAAAAAAA"

var testGuard = &credentialGuard{Places: []string{"header:X-Team", "query:k"}, Placeholders: []string{ownPlaceholder}}

// foreignIn takes a query after "?", or lines of headers. OWN stands for the placeholder, and
// what follows "Basic " is encoded.
func foreignIn(text string) string {
	r := &http.Request{URL: &url.URL{}, Header: http.Header{}}
	for line := range strings.SplitSeq(strings.ReplaceAll(text, "OWN", ownPlaceholder), "\n") {
		if query, ok := strings.CutPrefix(line, "?"); ok {
			r.URL.RawQuery = query
			continue
		}
		name, value, _ := strings.Cut(line, ": ")
		if plain, ok := strings.CutPrefix(value, "Basic "); ok {
			value = "Basic " + base64.StdEncoding.EncodeToString([]byte(plain))
		}
		r.Header.Add(name, value)
	}
	return testGuard.findForeignCredential(r, func(name, value string) bool { return name == "set" && value == "by-host" })
}

func TestOrdinaryRequestsHaveNoForeignCredential(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"Authorization: Bearer OWN", "Authorization: OWN", "Authorization: Bearer", "X-Api-Key: ", `Authorization: Token token="OWN"`,
		"Authorization: DeepL-Auth-Key OWN", "Authorization: Basic OWN:", "Authorization: Basic :OWN", "Authorization: Basic x-access-token:OWN",
		"Authorization: Basic OWN:x-oauth-basic", "Authorization: Basic OWN:OWN", "Authorization: Basic some.person+bot2@corp.example:OWN",
		"Idempotency-Key: 6f1c0a52-7d0e", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==", "X-CSRF-Token: 1234", "Sec-WebSocket-Protocol: graphql-ws, mqtt",
		"Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.OWN", "Sec-WebSocket-Protocol: bearer, OWN",
		"Cookie: set=by-host; other=OWN; empty=", `Cookie: set="by-host"`, "X-Note: anything", "Mcp-Session-Id: 6f1c0a52", "Npm-Auth-Type: web", "Anthropic-Version: 2023-06-01",
		"?key=OWN&pageToken=abc&continuation-token=abc&q=token&max_tokens=5&author=me&sort_key=name",
	} {
		if place := foreignIn(text); place != "" {
			t.Errorf("%q is denied for %s", text, place)
		}
	}
}

func TestAForeignKeyIsFoundInEachPlace(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.StringMatching(`(sk-|ghp_)?[A-Za-z0-9]{10,20}[0-9][A-Za-z0-9_-]{10,60}`).Draw(t, "key")
		for _, form := range []string{
			"Authorization: %s", "Authorization: Bearer %s", "Authorization: Bearer OWN %s", "Authorization: Bearer %s,OWN", "Authorization: %s OWN",
			"Authorization: Bearer OWN\nAuthorization: Bearer %s", "Authorization: Bearer OWN\nX-Api-Key: %s", "X_API_KEY: %s",
			"Authorization: Basic %s:", "Authorization: Basic me:%s", "Authorization: Basic %s:OWN", "Authorization: Basic OWN:%s", "Authorization: Basic %s",
			"Private-Token: %s", "X-Goog-Api-Key: %s", "X-Amz-Security-Token: %s", "Ocp-Apim-Subscription-Key: %s", "X-Team: %s",
			"Cookie: set=by-host; session=%s", "Cookie: set=by-host\nCookie: set=%s", "Cookie: %s",
			"Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.%s", "Sec-WebSocket-Protocol: access_token, %s",
			"?key=%s", "?key=OWN&key=%s", "?a=1;access_token=%s", "?API%%5FKEY=%s", "?token[0]=%s", "?k=%s", "?user_token=%s", "?X-Amz-Credential=%s",
		} {
			if text := fmt.Sprintf(form, key); foreignIn(text) == "" {
				t.Fatalf("%q passes", text)
			}
		}
	})
	for _, text := range []string{"X-Api-Key: short", "Authorization: Bearer x", "Authorization: Basic me:pw", "Authorization: Basic key:"} {
		if foreignIn(text) == "" {
			t.Errorf("%q passes", text)
		}
	}
}

func TestACookieIsKnownOnlyWhereItWasSet(t *testing.T) {
	t.Parallel()
	j := newCookieJar(nil)
	j.note("login.a.test", http.Header{"Set-Cookie": {`own="1"; Path=/`, "wide=2; Domain=.A.test", "stray=3; Domain=b.test"}})
	for _, j := range []*cookieJar{j, newCookieJar(j.export())} {
		for text, want := range map[string]bool{
			"login.a.test own 1": true, "login.a.test own 2": false, "api.a.test own 1": false, "x.login.a.test own 1": false,
			"api.a.test wide 2": true, "a.test wide 2": true, "aa.test wide 2": false, "b.test stray 3": false,
		} {
			if f := strings.Fields(text); j.has(f[0], f[1], f[2]) != want {
				t.Errorf("%s: want %v", text, want)
			}
		}
	}
	for i := range 3 * gatewayrpc.MaxCookies {
		j.note("a.test", http.Header{"Set-Cookie": {fmt.Sprint("rotating=", i)}})
		if !j.has("a.test", "wide", "2") {
			t.Fatalf("a cookie in use was forgotten after %d others", i)
		}
	}
	if n := len(j.export()); n > gatewayrpc.MaxCookies {
		t.Errorf("the jar has %d", n)
	}
}
