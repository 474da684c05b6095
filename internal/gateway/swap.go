package gateway

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// maxPlaced bounds what berm is told of one request. Any further ones stay as they are.
const maxPlaced = 32

// maxPlace bounds a value in which a placeholder is swapped. Padding could otherwise push
// a secret across the point at which a host cuts an echo short, where it isn't recognised.
const maxPlace = 128

// eachPlace calls visit with every header value and query value of r, decoded, and
// puts back what it returns. sent hears of each Basic credential that changed.
func eachPlace(r *http.Request, visit func(place, text string) string, sent func(before, after string)) {
	for name, values := range r.Header {
		for i, value := range values {
			scheme, encoded, _ := strings.Cut(value, " ")
			encoded = strings.TrimSpace(encoded)
			if !strings.EqualFold(scheme, "Basic") {
				values[i] = visit("header:"+name, value)
			} else if plain, err := base64.StdEncoding.DecodeString(encoded); err != nil { // the secret is itself in base 64
				values[i] = visit("header:"+name, value)
			} else if after := visit("header:"+name, string(plain)); after != string(plain) {
				after = base64.StdEncoding.EncodeToString([]byte(after))
				values[i] = scheme + " " + after
				sent(encoded, after)
			}
		}
	}
	if !strings.Contains(r.URL.RawQuery, gatewayrpc.PlaceholderPrefix) {
		return
	}
	pairs := strings.Split(r.URL.RawQuery, "&")
	for i, pair := range pairs {
		// To some servers, what follows a semicolon is another field.
		if key, value, _ := strings.Cut(pair, "="); !strings.Contains(pair, ";") {
			if after := visit("query:"+unescape(key), unescape(value)); after != unescape(value) {
				pairs[i] = key + "=" + url.QueryEscape(after)
			}
		}
	}
	r.URL.RawQuery = strings.Join(pairs, "&")
}

func placeholders(r *http.Request) (found []gatewayrpc.FoundPlaceholder) {
	eachPlace(r, func(place, text string) string {
		for _, rest, ok := strings.Cut(text, gatewayrpc.PlaceholderPrefix); ok && len(text) <= maxPlace; _, rest, ok = strings.Cut(rest, gatewayrpc.PlaceholderPrefix) {
			p := gatewayrpc.FoundPlaceholder{Placeholder: gatewayrpc.PlaceholderPrefix + clip(rest, gatewayrpc.PlaceholderDigits), In: clip(place, 256)}
			if len(found) < maxPlaced && !slices.Contains(found, p) {
				found = append(found, p)
			}
		}
		return text
	}, nil)
	return found
}

// scrubberFor returns one that is the caller's to add to, or nil if there are no secrets.
func (s *session) scrubberFor(secrets []gatewayrpc.Secret) *scrubber {
	if len(secrets) == 0 {
		return nil
	}
	last := s.scrubbing.Load()
	if last == nil || !slices.EqualFunc(last.secrets, secrets, func(a, b gatewayrpc.Secret) bool { return slices.Equal(a.Values, b.Values) }) {
		last = &scrubberCache{secrets: secrets}
		for _, secret := range secrets {
			for _, value := range secret.Values {
				last.addSecret(value, secret.Placeholder)
			}
		}
		s.scrubbing.Store(last)
	}
	own := last.scrubber
	own.forms = slices.Clip(own.forms)
	return &own
}

// A scrubberCache keeps a scrubber for the next request with the same secrets.
type scrubberCache struct {
	secrets []gatewayrpc.Secret
	scrubber
}

// swapIn puts secrets in their places. It returns what takes them out of the reply,
// which is nil if the host has none.
func (s *session) swapIn(r *http.Request, secrets []gatewayrpc.Secret) *scrubber {
	hide := s.scrubberFor(secrets)
	if hide == nil {
		return nil
	}
	eachPlace(r, func(place, text string) string {
		before := len(text)
		for _, secret := range secrets {
			if slices.Contains(secret.In, place) && before <= maxPlace {
				text = strings.Replace(text, secret.Placeholder, secret.Values[0], 1)
			}
		}
		return text
	}, func(before, after string) { hide.add(after, before) })
	return hide
}

// askForReadable changes r so that its reply can be scrubbed. It returns r's range, if it has one that is passed on.
func (s *scrubber) askForReadable(r *http.Request) *byteRange {
	if s == nil {
		return nil
	}
	part := parseRange(r)
	for name := range r.Header {
		switch strings.ToLower(name) {
		case "range", "if-range", "request-range", "x-ms-range", "accept-charset", "sec-websocket-extensions", "grpc-accept-encoding", "connect-accept-encoding":
			delete(r.Header, name)
		}
	}
	if r.Header.Set("Accept-Encoding", "identity"); r.Method != http.MethodHead && !isWebSocket(r) {
		r.Header.Set("Accept-Encoding", "gzip")
	}
	if part != nil {
		part.request(r.Header, s.longest)
	}
	return part
}
