package kube

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/host/tier/gvisor"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// poolWait is longer than a sandbox waits in a pool.
const poolWait = 20 * time.Minute

// A Tier is one rung of the ladder, on a cluster.
type Tier struct {
	cluster *Cluster
	name    plan.Tier
}

// Offer implements [tier.Tier].
func (t *Tier) Offer(l policy.Limits) plan.Offer {
	c := t.cluster
	o := plan.Offer{Tier: t.name, Pod: true, DiskInMemory: true, Inodes: launcher.Inodes(l.Disk), InodesByCap: t.name == plan.GVisor, MemoryCap: t.memoryCap(l)}
	o.Traits = plan.Traits{Remote: true, PullsImages: true, CopiesMounts: true}
	o.Uncovered = []string{"Whoever may exec into the namespace's pods, or controls a node, can read and change what the task has.",
		"A pause cuts a pod's network, but a task can keep itself running through one, until the pod's deadline."}
	if t.name == plan.Container {
		o.Uncovered = append(o.Uncovered, "The pod has no user namespace, so its root is the node's root, with few capabilities.")
	}
	if c.GPU != "" {
		o.Supports = []policy.Need{policy.GPU}
	}
	class, named := c.Classes[t.name]
	switch exposed := c.exposed(); {
	case !named:
		o.Detail, o.Remedy = "no RuntimeClass is named for it", "--kube-class "+string(t.name)+"=CLASS, or classes."+string(t.name)+" in the chart's values"
		return o
	case exposed != nil && !c.AcceptRisk:
		if o.Detail, o.Outage = exposed.Error(), errors.Is(exposed, tier.ErrUnavailable); !o.Outage {
			o.Remedy = fenceRemedy
		}
		return o
	case exposed != nil:
		o.Waived = "A task that gets past berm-guest has its pod's network, because " + exposed.Error() + "."
	}
	if o.Available, o.Detail = true, "a pod of the RuntimeClass "+class; class == "" {
		o.Detail = "a pod of the cluster's default runtime"
	}
	return o
}

func (t *Tier) memoryCap(l policy.Limits) policy.Size {
	if t.name == plan.GVisor {
		return gvisor.Profile(l).OuterCap(l, true)
	}
	return launcher.Profile{}.OuterCap(l, true)
}

// Boot implements [tier.Tier].
func (t *Tier) Boot(ctx context.Context, spec tier.Spec) (tier.Instance, error) {
	if o := t.Offer(spec.Limits); o.Outage {
		return nil, outage(o.Detail)
	} else if !o.Available {
		return nil, errors.New(o.Detail)
	} else if !spec.Image.Remote || spec.From != nil {
		return nil, errors.New("a pod starts from a registry's image, and from no saved memory")
	}
	copied, err := copiesSize(spec.Mounts)
	if err != nil {
		return nil, err
	}
	// An image can't have put a link at a name that it couldn't know.
	guest := "/.berm-" + randomName() + "/berm-guest"
	p, err := t.cluster.start(ctx, t.describe(spec, guest, copied))
	if err != nil {
		return nil, err
	}
	l := spec.Limits
	inside := &jailspec.Pod{Hostname: image.Machine, GVisor: t.name == plan.GVisor, Cores: int(math.Ceil(l.CPUs)), Pids: l.Pids,
		DiskSize: int64(l.Disk), Inodes: launcher.Inodes(l.Disk), Nodes: launcher.Nodes(spec.Image.Files, false), GPU: spec.GPU != nil}
	for _, m := range spec.Mounts {
		inside.Mounts = append(inside.Mounts, jailspec.Source{Host: m.Host, Guest: m.Guest})
	}
	in := &instance{pod: p}
	if err := in.enter(ctx, guest, inside, spec); err != nil {
		return nil, errors.Join(err, in.Destroy())
	}
	return in, nil
}

func (t *Tier) describe(spec tier.Spec, guest string, copied policy.Size) *corev1.Pod {
	c := t.cluster
	resources := func() corev1.ResourceRequirements {
		return c.resources(spec.Limits.CPUs, t.memoryCap(spec.Limits)+copied)
	}
	shared := corev1.VolumeMount{Name: "berm", MountPath: strings.TrimSuffix(guest, "/berm-guest")}
	install := c.own(resources(), "berm-guest", jailspec.InstallArgument, guest)
	install.Name, install.VolumeMounts = "install", []corev1.VolumeMount{shared}

	capabilities := &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
	for _, name := range jailspec.PodCapabilities(t.name == plan.GVisor) {
		capabilities.Add = append(capabilities.Add, corev1.Capability(name))
	}
	shared.ReadOnly = true
	main := corev1.Container{Image: spec.Image.Reference(), Command: []string{guest, jailspec.HoldArgument}, WorkingDir: "/",
		Resources: resources(), VolumeMounts: []corev1.VolumeMount{shared}, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)), ReadOnlyRootFilesystem: new(true), Capabilities: capabilities,
			// Runtimes' default profiles deny all mounts.
			AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined}}}
	if spec.GPU != nil {
		main.Resources.Limits[corev1.ResourceName(c.GPU)] = resource.MustParse("1")
	} else { // CUDA's images ask NVIDIA's runtime for all of them
		main.Env = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}}
	}
	p := c.describe(sandboxRole, t.name, max(c.Lifetime, time.Duration(spec.Limits.Lifetime))+poolWait, main)
	p.Spec.InitContainers = []corev1.Container{install}
	p.Spec.Volumes = []corev1.Volume{{Name: shared.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	return p
}

func (c *Cluster) resources(cpus float64, memory policy.Size) corev1.ResourceRequirements {
	list := func(part float64) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(math.Ceil(cpus*1000/part)), resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(int64(math.Ceil(float64(memory)/part/(1<<20)))<<20, resource.BinarySI),
		}
	}
	return corev1.ResourceRequirements{Limits: list(1), Requests: list(max(c.Overcommit, 1))}
}
