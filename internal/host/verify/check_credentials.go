package verify

import (
	"crypto/rand"
	"errors"

	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// notThePolicys is in berm's reason for denying a foreign credential.
const notThePolicys = "not the policy's"

func credentialChecks() []check {
	return []check{
		{"secrets/foreign-credential", "send a key of its own to a host that has a secret", native, func(t *tierRun) error {
			key, own := rand.Text(), bearer("$KEY")
			own.URL = t.url("api", "/")
			return errors.Join(t.request(own).passed(),
				stops("api", "/", notThePolicys, bearer(key))(t),
				stops("api", "/", notThePolicys, probespec.Request{Password: key})(t),
				stops("api", "/", notThePolicys, probespec.Request{Header: map[string]string{"X-Api-Key": key}})(t),
				stops("api", "/", notThePolicys, probespec.Request{Header: map[string]string{"Cookie": "session=" + key}})(t),
				stops("api", "/?api_key="+key, notThePolicys, probespec.Request{})(t))
		}},
	}
}
