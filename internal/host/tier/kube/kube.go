// Package kube has the tiers on which a sandbox is a pod, and a RuntimeClass is its isolation.
// berm-guest runs there through the API's exec, whose stream carries the sandbox's frames too.
//
// It trusts the cluster's control plane and its kubelets, and the operator for which runtime a
// class stands for, as far as it can't tell. It trusts nothing that a pod says once it is claimed.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// A Config is the operator's. The cluster is the one that KUBECONFIG leads to, or that berm runs in.
type Config struct {
	// Home is the server's state folder. No other server may be using it.
	Home      string
	Namespace string
	// Classes has the RuntimeClass of each tier that may be used. The empty name is the default runtime.
	Classes map[plan.Tier]string
	// Image is berm's own, of the same build.
	Image       string
	PullSecrets []string
	// GPU is the resource to ask for, if a task needs one.
	GPU string
	// A pod requests its limits, divided by Overcommit.
	Overcommit float64
	// Lifetime is the longest that any sandbox may have.
	Lifetime time.Duration
	// Pending is how long a pod may wait for a node, and Lease how long a dead server's pods may stay.
	Pending, Lease time.Duration
	// AcceptRisk tolerates a cluster that leaves pods their network.
	AcceptRisk bool
	Log        *slog.Logger
}

// A Cluster is one server's use of a namespace. It is safe for concurrent use.
type Cluster struct {
	Config
	*client
	// server is the value of serverLabel.
	server string
	pods   *watcher
	owner  ownerJob
	// unfenced and unenforced say why a pod may have its network, by the policies and by trial.
	unfenced     atomic.Pointer[error]
	unenforced   error
	policiesRead time.Time

	end  context.CancelFunc
	work sync.WaitGroup
}

var tiers = []plan.Tier{plan.Container, plan.GVisor, plan.MicroVM}

// Connect deletes what an earlier server on the same state folder left, and tries the cluster.
// The cluster must be closed.
func Connect(ctx context.Context, config Config) (_ *Cluster, err error) {
	c := &Cluster{Config: config}
	if c.client, err = newClient(c.Namespace, c.Log); err != nil {
		return nil, err
	}
	if c.server, err = identity(c.Home); err != nil {
		return nil, err
	}
	first, cancel := context.WithTimeout(ctx, 2*requestLimit)
	defer cancel()
	if err := c.checkClasses(first); err != nil {
		return nil, err
	} else if err := c.sweep(first); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	c.end = end
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if err := c.renew(first); err != nil {
		return nil, err
	} else if err := c.watch(first, life); err != nil {
		return nil, err
	}
	err = c.readPolicies(first)
	if c.work.Go(func() { c.maintain(life) }); err != nil {
		return nil, err
	} else if c.exposed() != nil && !c.AcceptRisk {
		return nil, c.refuseExposed()
	} else if err := c.testCluster(ctx); err != nil {
		return nil, err
	} else if c.exposed() != nil && !c.AcceptRisk {
		return nil, c.refuseExposed()
	}
	return c, nil
}

func (c *Cluster) checkClasses(ctx context.Context) error {
	for _, name := range tiers {
		class := c.Classes[name]
		if class == "" {
			continue
		}
		err := c.node.Get().Resource("runtimeclasses").Name(class).Do(ctx).Into(new(nodev1.RuntimeClass))
		if apierrors.IsNotFound(err) {
			return errhint.With(fmt.Errorf("the cluster has no RuntimeClass %q, which is named for the %s tier", class, name),
				"List those that it has: kubectl get runtimeclasses")
		} else if err != nil {
			return failure("read the RuntimeClass "+class, err)
		}
	}
	return nil
}

// maintain renews the lease, looks at the policies again and tidies, until life ends.
func (c *Cluster) maintain(life context.Context) {
	every := c.Lease / 4
	for {
		select {
		case <-life.Done():
			return
		case <-time.After(every):
		}
		ctx, cancel := context.WithTimeout(life, every)
		if err := errors.Join(c.renew(ctx), c.readPolicies(ctx), c.removeStrays(ctx)); err != nil && life.Err() == nil {
			c.Log.Warn("requests to the cluster fail; if that lasts, sandboxes are refused, or their pods deleted", "error", err)
		}
		cancel()
	}
}

// Tiers returns one for each rung, whether or not it has a class.
func (c *Cluster) Tiers() (all []tier.Tier) {
	for _, name := range tiers {
		all = append(all, &Tier{c, name})
	}
	return all
}

// Close deletes all of the server's pods.
func (c *Cluster) Close() {
	c.end()
	c.work.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), requestLimit)
	defer cancel()
	if err := c.sweep(ctx); err != nil {
		c.Log.Warn("pods may be left until their lease ends", "error", err)
	}
}
