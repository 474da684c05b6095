package kube

import (
	"encoding/json"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestPoliciesMustDenyAllAndAllowNothing(t *testing.T) {
	t.Parallel()
	const deny = `{"spec": {"policyTypes": ["Ingress", "Egress"]}}`
	allow := func(role, way string) string {
		return `{"metadata": {"name": "more"}, "spec": {"podSelector": {"matchLabels": {"berm/role": "` + role + `"}}, "` + way + `": [{}]}}`
	}
	for list, why := range map[string]string{
		deny:                                    "",
		deny + "," + allow("witness", "egress"): "",
		`{"spec": {"policyTypes": ["Ingress"]}}, {"spec": {"policyTypes": ["Egress"]}}`: "",

		"":                                       "denies sandboxes all Egress",
		`{"spec": {"policyTypes": ["Egress"]}}`:  "denies sandboxes all Ingress",
		deny + "," + allow("sandbox", "egress"):  "more allows",
		allow("sandbox", "ingress") + "," + deny: "more allows",
		`{"spec": {"podSelector": {"matchLabels": {"a": "b"}}, "policyTypes": ["Ingress", "Egress"]}}`: "denies sandboxes all",
	} {
		var policies []networkingv1.NetworkPolicy
		testenv.Check(t, json.Unmarshal([]byte("["+list+"]"), &policies))
		if err := judge(policies, map[string]string{roleLabel: sandboxRole}); why == "" {
			testenv.Check(t, err)
		} else {
			testenv.Refused(t, err, why)
		}
	}
}

func TestAPodThatWontStartGivesItsReason(t *testing.T) {
	t.Parallel()
	container := func(state string) string {
		return `{"containerStatuses": [{"name": "sandbox", "image": "i:1", "state": ` + state + `}]}`
	}
	for status, why := range map[string]string{
		container(`{"waiting": {"reason": "PodInitializing"}}`):                                      "",
		`{"initContainerStatuses": [{"name": "install", "state": {"terminated": {"exitCode": 0}}}]}`: "",

		container(`{"waiting": {"reason": "ImagePullBackOff", "message": "denied"}}`):              "the image i:1 can't be pulled: denied",
		container(`{"waiting": {"reason": "CreateContainerError", "message": "no space"}}`):        "can't be made: CreateContainerError: no space",
		container(`{"terminated": {"exitCode": 0, "message": "\u001b[2J"}}`):                       `ended, with status 0: \x1b[2J`,
		`{"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory"}`:        "evicted: The node was low on memory",
		`{"phase": "Failed", "reason": "OutOfpods"}`:                                               "gave it up: OutOfpods",
		`{"phase": "Failed", "reason": "DeadlineExceeded"}`:                                        "reached its deadline",
		`{"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "Preemption"}]}`: "evicted: Preemption",
	} {
		var s state
		testenv.Check(t, json.Unmarshal([]byte(status), &s.PodStatus))
		if err := s.obstacle(); why == "" {
			testenv.Check(t, err)
		} else {
			testenv.Refused(t, err, why)
		}
	}
}
