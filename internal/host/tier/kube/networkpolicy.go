package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/tier"
)

const fenceRemedy = "Install berm's Helm chart, which has the NetworkPolicies, on a cluster whose network plug-in enforces them."

// exposed says why a task that got past berm-guest would have its pod's network, if it would.
func (c *Cluster) exposed() error {
	if unfenced := *c.unfenced.Load(); unfenced != nil {
		return unfenced
	}
	return c.unenforced
}

func (c *Cluster) refuseExposed() error {
	return errhint.With(fmt.Errorf("only berm-guest would keep a task off the cluster's network, because %w", c.exposed()),
		fenceRemedy, `Or go without: --accept-risk "why that is tolerable"`)
}

// readPolicies looks for what a trial can't show: a rule that lets a sandbox reach something else than the witness.
func (c *Cluster) readPolicies(ctx context.Context) error {
	var policies networkingv1.NetworkPolicyList
	if err := c.in(c.networking, http.MethodGet, "networkpolicies").Do(ctx).Into(&policies); err != nil {
		if err = failure("list NetworkPolicies", err); time.Since(c.policiesRead) > c.Lease {
			// Tenants read this in a plan, so the API server's address stays in err, for the log.
			why := errors.New("the server can't list NetworkPolicies")
			if errors.Is(err, tier.ErrUnavailable) {
				why = outage(why.Error())
			}
			c.unfenced.Store(&why)
		}
		return err
	}
	c.policiesRead = time.Now()
	var why error
	for on := range c.Classes {
		if why == nil {
			why = judge(policies.Items, c.labels(sandboxRole, on))
		}
	}
	c.unfenced.Store(&why)
	return nil
}

// judge returns nil if the policies deny all to a pod with these labels. Policies add up: any that allows, counts.
func judge(policies []networkingv1.NetworkPolicy, pod labels.Set) error {
	var denied []networkingv1.PolicyType
	for _, p := range policies {
		if selector, err := metav1.LabelSelectorAsSelector(&p.Spec.PodSelector); err == nil && !selector.Matches(pod) {
			continue
		} else if err != nil || len(p.Spec.Ingress)+len(p.Spec.Egress) > 0 {
			return fmt.Errorf("the NetworkPolicy %s allows sandboxes some traffic", p.Name)
		}
		denied = append(denied, p.Spec.PolicyTypes...)
	}
	for _, way := range []networkingv1.PolicyType{networkingv1.PolicyTypeEgress, networkingv1.PolicyTypeIngress} {
		if !slices.Contains(denied, way) {
			return fmt.Errorf("no NetworkPolicy denies sandboxes all %s", way)
		}
	}
	return nil
}
