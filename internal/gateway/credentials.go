package gateway

import (
	"encoding/base64"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// With a key of its own, the code could send data to its author's account at a host that
// is allowed. This file finds such keys in the places where servers look for them.

// Names are compared in lower case, with only their letters and digits.
var (
	credentialHeader = regexp.MustCompile(`(auth|authorization|authentication|credentials?|key|keyid|token|jwt|secret|password)$`)
	// These end like a credential, but name a request, a page or a piece of data. A CSRF token is no use without its cookie.
	ordinaryHeader = regexp.MustCompile(`(idempotency|request|websocket|cache|surrogate|partition|routing|encryption|customer|object|public|kms)key(id)?$|` +
		`(csrf|xsrf|page|next|continuation|idempotency|request|sync|lock|consistency)token$`)
	credentialField = regexp.MustCompile(`^(key|token|sig|auth|jwt|secret|appid|googleaccessid)$|` +
		`(authorization|credentials?|password|accesskeyid|clientsecret|apisecret|` +
		`(access|account|api|app|application|auth|license|secret|subscription|user)key|` +
		`(access|account|api|app|auth|bearer|bot|id|job|private|refresh|security|session|user)token)$`)
	credentialProtocol = regexp.MustCompile(`(?i)api.?key|bearer|token|auth`)

	scheme = regexp.MustCompile(`^[A-Za-z][A-Za-z-]{0,23}( +|$)`)
	// userName is what may stand beside a placeholder in Basic credentials. Some servers take
	// the key from the user's name and some from the password, so it must not be able to hold one.
	userName = regexp.MustCompile(`^(.{0,19}|[a-z._-]+|[\w.+-]+@[\w-]+(\.[\w-]+)+(/token)?)$`)
)

// maxLabel bounds the other text beside a placeholder, such as `token=""`. No key is that short.
const maxLabel = 15

func squeezed(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, strings.ToLower(name))
}

// A credentialGuard is what berm has said of a host that has a secret.
type credentialGuard gatewayrpc.Guard

// findForeignCredential names the place of a credential in r that berm didn't give to the sandbox, if there is one.
// isOwnCookie reports whether the host set a cookie.
func (g *credentialGuard) findForeignCredential(r *http.Request, isOwnCookie func(name, value string) bool) (place string) {
	if g == nil {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			if key := squeezed(name); key == "cookie" {
				for pair := range strings.SplitSeq(value, ";") {
					if name, value := splitCookie(pair); !g.isOwn(value) && !isOwnCookie(name, value) {
						return "the cookie " + name
					}
				}
			} else if !g.isOwnHeader(key, value) {
				return "the header " + name
			}
		}
	}
	document{query: r.URL.RawQuery}.pairs(func(key, value string, _ bool) {
		name, _, _ := strings.Cut(strings.TrimLeft(key, " ["), "[") // token[] and token[0] are token too
		if (credentialField.MatchString(squeezed(name)) || g.hasSecretFor("query:", squeezed(key))) && !g.isOwn(unescape(value)) {
			place = "the query field " + key
		}
	})
	return place
}

// hasSecretFor reports whether a secret of the host goes in a header or a query field.
func (g *credentialGuard) hasSecretFor(kind, key string) bool {
	return slices.ContainsFunc(g.Places, func(place string) bool {
		name, ok := strings.CutPrefix(place, kind)
		return ok && squeezed(name) == key
	})
}

func (g *credentialGuard) isOwnHeader(key, value string) bool {
	switch {
	case key == "secwebsocketprotocol":
		return g.isOwnProtocols(value)
	case !g.hasSecretFor("header:", key) && (!credentialHeader.MatchString(key) || ordinaryHeader.MatchString(key)):
		return true
	}
	word := scheme.FindString(value)
	if word == value { // a scheme with nothing after it, as when a variable is unset, or else a bare key
		return value == "" || slices.Contains([]string{"bearer", "basic", "token"}, squeezed(value))
	}
	plain, err := base64.StdEncoding.DecodeString(value[len(word):])
	if squeezed(word) != "basic" || err != nil {
		return g.isOwn(value[len(word):])
	}
	user, password, _ := strings.Cut(string(plain), ":")
	if g.holdsPlaceholder(user) {
		user, password = password, user
	}
	return g.isOwn(password) && (g.isOwn(user) || password != "" && userName.MatchString(user))
}

// isOwnProtocols is for WebSocket clients that can't set a header, and so send their key
// as a subprotocol, or as the one after a word such as "bearer".
func (g *credentialGuard) isOwnProtocols(list string) bool {
	const longestWord = len("authorization")
	announced := false
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		mentions := credentialProtocol.MatchString(item)
		if (announced || mentions && len(item) > longestWord) && !g.holdsPlaceholder(item) {
			return false
		}
		announced = mentions && len(item) <= longestWord
	}
	return true
}

func (g *credentialGuard) holdsPlaceholder(text string) bool {
	return slices.ContainsFunc(g.Placeholders, func(p string) bool { return strings.Contains(text, p) })
}

// isOwn reports whether a value is empty, or is the task's placeholders with no room for a key beside them.
func (g *credentialGuard) isOwn(value string) bool {
	rest := value
	for _, p := range g.Placeholders {
		rest = strings.ReplaceAll(rest, p, "")
	}
	return value == "" || rest != value && len(rest) <= maxLabel
}
