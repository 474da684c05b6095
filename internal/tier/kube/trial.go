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

	"github.com/berm-sandbox/berm/internal/hint"
	"github.com/berm-sandbox/berm/internal/plan"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/probe"
)

// settleLimit is how long a network plug-in may take to apply policies to a new pod.
const settleLimit = 15 * time.Second

// A listener is a pod that runs berm-probe on the pod's own network.
type listener struct {
	*pod
	port string
}

// A trial has two witnesses, which the policies let reach any pod, and a suspect of each class, with a sandbox's labels.
type trial struct {
	*Cluster
	mu      sync.Mutex
	started []listener
}

// tryOut finds whether the cluster enforces the policies, and that the class for microVMs has a kernel for each pod.
func (c *Cluster) tryOut(ctx context.Context) error {
	if _, vms := c.Classes[plan.MicroVM]; c.exposed() != nil && !vms {
		return nil
	}
	c.Log.Info("trying the cluster's classes and its NetworkPolicies", "namespace", c.Namespace)
	t := &trial{Cluster: c}
	defer func() {
		for _, l := range t.started {
			c.pods.Delete(l.name)
			_ = l.remove() // it has a short deadline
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
	return t.tryFence(ctx, witnesses, suspects)
}

func (t *trial) listen(ctx context.Context, role string, on plan.Tier, node string, number int) (l listener, err error) {
	l.port = strconv.Itoa(7400 + number)
	described := t.describe(role, on, 5*time.Minute, t.own(t.resources(1, 256*policy.MiB), "berm-probe", "listen", l.port))
	described.Spec.NodeName = node
	if l.pod, err = t.start(ctx, described); err != nil {
		return l, fmt.Errorf("can't start a pod of berm's own%s: %w", map[bool]string{true: ", on the " + string(on) + " tier"}[on != ""], err)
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
	var stdout, stderr head
	err := l.cluster.exec(ctx, l.name, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}, append([]string{programs + "berm-probe"}, args...)...)
	if exit, ok := errors.AsType[exec.CodeExitError](err); err != nil && (!ok || exit.Code != probe.Refused) {
		return "", false, failure("run a probe in a pod", errors.Join(err, because(stderr.firstLine())))
	}
	return stdout.firstLine(), err == nil, nil
}

// reaches reports whether l can connect to another, once the answer is the one expected or has had time to settle.
func (l listener) reaches(ctx context.Context, to listener, expected bool) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	address := to.await(ctx, func(s state) bool { return s.PodIP != "" || s.over() }).PodIP
	for deadline := time.Now().Add(settleLimit); ; time.Sleep(time.Second) {
		_, reached, err := l.try(ctx, "dial", net.JoinHostPort(address, to.port))
		if err != nil || reached == expected || time.Now().After(deadline) {
			return reached, err
		}
	}
}

func (t *trial) tryFence(ctx context.Context, witnesses, suspects []listener) error {
	if t.exposed() != nil {
		return nil
	}
	// Failing to connect shows nothing, unless a pod that is allowed to succeeds, before and after.
	control := func() error {
		reached, err := witnesses[0].reaches(ctx, witnesses[1], true)
		if err == nil && !reached {
			t.unenforced = errors.New("berm's two witness pods can't reach each other, so it can't tell whether the cluster enforces NetworkPolicies")
		}
		return err
	}
	if err := control(); err != nil || t.unenforced != nil {
		return err
	}
	for i, suspect := range suspects {
		if suspect.pod == nil {
			continue
		}
		for way, pair := range [][2]listener{{suspect, witnesses[1]}, {witnesses[0], suspect}} {
			if reached, err := pair[0].reaches(ctx, pair[1], false); err != nil {
				return err
			} else if reached {
				t.unenforced = fmt.Errorf("the cluster doesn't enforce NetworkPolicies: a pod of the %s tier %s another", tiers[i], []string{"reached", "was reached by"}[way])
				return nil
			}
		}
	}
	return control()
}

// checkKernel compares a pod with one of the default runtime, on the same node. The guest tells gVisor from Linux by itself.
func (t *trial) checkKernel(ctx context.Context, vm listener) error {
	s, _ := vm.now()
	beside, err := t.listen(ctx, witnessRole, "", s.node, 2+len(tiers))
	if err != nil {
		return err
	}
	const bootID = "/proc/sys/kernel/random/boot_id"
	own, _, ownErr := vm.try(ctx, "read", bootID)
	nodes, _, err := beside.try(ctx, "read", bootID)
	if err = cmp.Or(ownErr, err); err == nil && (own == nodes || own == "" || nodes == "") {
		return hint.With(fmt.Errorf("a pod of the RuntimeClass %s has no kernel of its own, so that can't be the microvm tier", t.Classes[plan.MicroVM]),
			"Name a class of Kata Containers'.")
	}
	return err
}
