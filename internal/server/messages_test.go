package server_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/container"
	"github.com/berm-sandbox/berm/internal/server"
	"github.com/berm-sandbox/berm/internal/server/tenant"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// An unbootable tier fails as a cluster can.
type unbootable struct {
	tier.Tier
	err error
}

func (u unbootable) Boot(context.Context, tier.Spec) (tier.Instance, error) { return nil, u.err }

func TestOnlyTheLogHasTheServersInternals(t *testing.T) {
	testenv.Parallel(t)
	if !testenv.Sealed(t) {
		return
	}
	check := func(r *rig, status int, cause string, hidden ...string) {
		t.Helper()
		got := r.call(r.key("", tenant.Agent), "POST /sandboxes", "").is(status, cause)
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, text := range hidden {
			if strings.Contains(got.text, text) || !strings.Contains(r.log.String(), text) {
				t.Errorf("%s must be only in the log; the reply is %s and the log %s", text, got.text, &r.log)
			}
		}
	}
	failing := func(err error) *rig {
		return start(t, "", func(c *server.Config) { c.Tiers = []tier.Tier{unbootable{container.New(c.Home), err}} })
	}
	check(failing(fmt.Errorf(`%w: Post "https://kube.test:6443/api/v1/namespaces/secret-team/pods": lookup kube.test: no such host`, tier.ErrUnavailable)),
		http.StatusServiceUnavailable, "the cluster is unavailable", "kube.test", "secret-team")
	check(failing(errors.New(`User "system:serviceaccount:secret-team:berm" cannot create pods in the namespace "secret-team" at 192.0.2.7:6443`)),
		http.StatusInternalServerError, "cannot create pods", "secret-team", "192.0.2.7")
	check(start(t, "network: {allow: [a.test]}\nsecrets: {KEY: {from: file:/operators/folder/key, hosts: a.test}}"),
		http.StatusInternalServerError, "can't get the secret KEY", "/operators/folder")
	r := start(t, "")
	testenv.Write(t, audit.KeyPath(r.Home), "")
	check(r, http.StatusInternalServerError, "$BERM_HOME/audit.key is damaged", r.Home)
}
