package tenant

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestATenantLetsOtherCredentialsPassOnlyIfTheServerDoes(t *testing.T) {
	t.Parallel()
	with := func(lifted bool) *policy.Policy {
		p, err := policy.Parse("test", fmt.Appendf(nil, "{network: {allow: [{host: a.test, other_credentials: %v}]}, secrets: {K: {from: env:K, hosts: a.test}}}", lifted))
		testenv.Check(t, err)
		return p
	}
	_, err := Tenant{Policy: with(true)}.Ceiling(with(true))
	testenv.Check(t, err)
	if _, err := (Tenant{Policy: with(true)}).Ceiling(with(false)); err == nil || !strings.Contains(err.Error(), "allows more") {
		t.Errorf("got %v", err)
	}
}
