package gateway

import (
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// A cookieJar has a hash of each cookie that a host with a secret has set for this sandbox.
// When it is full, it forgets those that have gone unused for longest.
type cookieJar struct {
	mu            sync.Mutex
	recent, older map[string]bool
	changed       bool // since the last export
}

func newCookieJar(inherited []string) *cookieJar {
	j := &cookieJar{recent: map[string]bool{}}
	for _, hash := range inherited {
		j.keep(hash)
	}
	j.changed = false
	return j
}

// splitCookie reads NAME=VALUE. Clients differ on whether they send a value's quotes back.
func splitCookie(pair string) (name, value string) {
	name, value, named := strings.Cut(pair, "=")
	if !named {
		name, value = "", name
	}
	return strings.TrimSpace(name), strings.Trim(strings.TrimSpace(value), `"`)
}

// cookieHash takes as scope a host, or a dot and a domain.
func cookieHash(scope, name, value string) string {
	sum := sha256.Sum256([]byte(scope + ";" + name + "=" + value))
	return base64.RawStdEncoding.EncodeToString(sum[:16])
}

// keep must be called with j.mu held.
func (j *cookieJar) keep(hash string) {
	if j.recent[hash] {
		return
	}
	if len(j.recent) >= gatewayrpc.MaxCookies/2 {
		j.older, j.recent = j.recent, map[string]bool{}
	}
	j.recent[hash], j.changed = true, true
}

// note takes the cookies of a reply from host. net/http's parser would drop some that clients accept.
func (j *cookieJar) note(host string, reply http.Header) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, line := range reply["Set-Cookie"] {
		pair, attributes, _ := strings.Cut(line, ";")
		name, value := splitCookie(pair)
		scope := host
		for attribute := range strings.SplitSeq(strings.ToLower(attributes), ";") {
			if key, domain := splitCookie(attribute); key == "domain" {
				if domain = "." + strings.TrimPrefix(domain, "."); strings.HasSuffix("."+host, domain) {
					scope = domain
				}
			}
		}
		j.keep(cookieHash(scope, name, value))
	}
}

// has reports whether a cookie was set for host, or for a domain that it is in.
func (j *cookieJar) has(host, name, value string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	scopes := []string{host}
	for domain, more := host, true; more; _, domain, more = strings.Cut(domain, ".") {
		scopes = append(scopes, "."+domain)
	}
	for _, scope := range scopes {
		if hash := cookieHash(scope, name, value); j.recent[hash] || j.older[hash] {
			j.keep(hash)
			return true
		}
	}
	return false
}

// export returns the hashes, the older first, or nil if they are as they were at the last call.
func (j *cookieJar) export() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.changed {
		return nil
	}
	j.changed = false
	return slices.AppendSeq(slices.Collect(maps.Keys(j.older)), maps.Keys(j.recent))
}
