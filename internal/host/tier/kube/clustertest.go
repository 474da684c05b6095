package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// settleLimit is how long a network plug-in may take to apply policies to a new pod.
const settleLimit = 15 * time.Second

// A listener is a pod that runs berm-probe on the pod's own network.
type listener struct {
	*pod
	port string
}

// A clusterTest has two witnesses, which the policies let reach any pod, and a suspect of each class, with a sandbox's labels.
type clusterTest struct {
	*Cluster
	mu      sync.Mutex
	started []listener
}

// testCluster finds whether the cluster enforces the policies, and that the class for microVMs has a kernel for each pod.
func (c *Cluster) testCluster(ctx context.Context) error {
	denied := c.exposed() == nil
	if !denied { // and policies that are added later prove nothing
		c.unenforced = errors.New("the NetworkPolicies didn't deny all when the server started, so it hasn't tried whether the cluster enforces them")
		if _, vms := c.Classes[plan.MicroVM]; !vms {
			return nil
		}
	}
	c.Log.Info("trying the cluster's classes and its NetworkPolicies", "namespace", c.Namespace)
	t := &clusterTest{Cluster: c}
	defer func() {
		for _, l := range t.started {
			c.pods.Delete(l.name)
			_ = l.remove() // else it is a stray
		}
	}()
	witnesses, suspects, errs := make([]listener, 2), make([]listener, len(tiers)), make([]error, 2+len(tiers))
	var all sync.WaitGroup
	for i := range witnesses {
		all.Go(func() { witnesses[i], errs[i] = t.listen(ctx, witnessRole, "", "", i) })
	}
	for i, on := range tiers {
		if _, named := c.Classes[on]; named {
			all.Go(func() { suspects[i], errs[2+i] = t.listen(ctx, sandboxRole, on, "", 2+i) })
		}
	}
	all.Wait()
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	for i, on := range tiers {
		if on == plan.MicroVM && suspects[i].pod != nil {
			if err := t.checkKernel(ctx, suspects[i]); err != nil {
				return err
			}
		}
	}
	if !denied {
		return nil
	}
	return t.testNetworkPolicy(ctx, witnesses, suspects)
}

func (t *clusterTest) listen(ctx context.Context, role string, on plan.Tier, node string, number int) (l listener, err error) {
	l.port = strconv.Itoa(7400 + number)
	described := t.describe(role, on, 5*time.Minute, t.own(t.resources(1, 256*policy.MiB), "berm-probe", "listen", l.port))
	described.Spec.NodeName = node
	if l.pod, err = t.start(ctx, described); err != nil && on != "" {
		return l, fmt.Errorf("can't start a pod of berm's own, on the %s tier: %w", on, err)
	} else if err != nil {
		return l, fmt.Errorf("can't start a pod of berm's own: %w", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started = append(t.started, l)
	return l, nil
}

// try reports whether berm-probe succeeded, or was refused. Anything else is an error, and proves nothing.
func (l listener) try(ctx context.Context, args ...string) (output string, succeeded bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestLimit)
	defer cancel()
	var stdout, stderr prefixBuffer
	err := l.cluster.exec(ctx, l.name, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}, append([]string{programs + "berm-probe"}, args...)...)
	if exit, ok := errors.AsType[exec.CodeExitError](err); err != nil && (!ok || exit.Code != probespec.Refused) {
		return "", false, failure("run a probe in a pod", errors.Join(err, withClusterMessage(stderr.firstLine())))
	}
	return stdout.firstLine(), err == nil, nil
}

// reaches reports whether l can connect to another, once the answer is the one expected or has had time to settle.
func (l listener) reaches(ctx context.Context, to listener, expected bool) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	s := to.await(ctx, func(s state) bool { return s.PodIP != "" || s.over() })
	addresses := net.JoinHostPort(s.PodIP, to.port)
	for _, other := range s.PodIPs[min(1, len(s.PodIPs)):] {
		addresses += " " + net.JoinHostPort(other.IP, to.port)
	}
	for deadline := time.Now().Add(settleLimit); ; time.Sleep(time.Second) {
		_, reached, err := l.try(ctx, "dial", addresses)
		if err != nil || reached == expected || time.Now().After(deadline) {
			return reached, err
		}
	}
}

// testNetworkPolicy takes a failure to connect for proof only if what is allowed succeeds, before and after.
func (t *clusterTest) testNetworkPolicy(ctx context.Context, witnesses, suspects []listener) error {
	type attempt struct {
		from, to  listener
		reaches   bool
		otherwise string
	}
	const unproven, unenforced = ", so berm can't tell whether the cluster enforces NetworkPolicies", "the cluster doesn't enforce NetworkPolicies: "
	control := attempt{witnesses[0], witnesses[1], true, "two witness pods can't reach each other" + unproven}
	attempts := []attempt{control}
	for i, suspect := range suspects {
		if which := "a pod of the " + string(tiers[i]) + " tier"; suspect.pod != nil {
			attempts = append(attempts, attempt{suspect, suspect, true, which + " can't reach itself" + unproven},
				attempt{suspect, witnesses[1], false, unenforced + which + " reached another"},
				attempt{witnesses[0], suspect, false, unenforced + which + " was reached by another"})
		}
	}
	for _, a := range append(attempts, control) {
		if reached, err := a.from.reaches(ctx, a.to, a.reaches); err != nil {
			return err
		} else if reached != a.reaches {
			t.unenforced = errors.New(a.otherwise)
			break
		}
	}
	return nil
}

// checkKernel compares a pod with one of the default runtime, on the same node. The guest tells gVisor from Linux by itself.
func (t *clusterTest) checkKernel(ctx context.Context, vm listener) error {
	s, _ := vm.now()
	beside, err := t.listen(ctx, witnessRole, "", s.node, 2+len(tiers))
	if err != nil {
		return err
	}
	const bootID = "/proc/sys/kernel/random/boot_id"
	own, _, ownErr := vm.try(ctx, "read", bootID)
	nodes, _, err := beside.try(ctx, "read", bootID)
	if err = cmp.Or(ownErr, err); err == nil && (own == nodes || own == "" || nodes == "") {
		return errhint.With(fmt.Errorf("a pod of the RuntimeClass %s has no kernel of its own, so that can't be the microvm tier", t.Classes[plan.MicroVM]),
			"Name a class of Kata Containers'.")
	}
	return err
}
