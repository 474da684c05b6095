package jailspec

import (
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// What berm-guest is started with in a pod, in this order.
const (
	// InstallArgument is for setup.Install, in an init container of berm's image.
	InstallArgument = "install"
	// HoldArgument is for setup.HoldPod, as the container's command.
	HoldArgument = "hold"
	// RunArgument is for setup.RunPod. berm has the kubelet run it, and its stdio is the stream. The container's own would go to the node's log.
	RunArgument = "pod"
	// PodArgument is for setup.EnterPod.
	PodArgument = "enter"
)

// A Pod describes the sandbox to make in a container of Kubernetes'. If it has mounts, a saved
// disk follows it, in which the copies are named by their numbers.
type Pod struct {
	Hostname string
	// GVisor is what the kernel must be, or must not.
	GVisor           bool
	Cores, Pids      int
	DiskSize, Inodes int64
	Nodes            []Node
	Mounts           []Source
	// GPU keeps the devices and files that the runtime has added.
	GPU bool
}

// Fields implements [guestwire.Message].
func (p *Pod) Fields(c *guestwire.Coder) {
	c.Text(&p.Hostname)
	c.Bool(&p.GVisor)
	guestwire.Int(c, &p.Cores)
	guestwire.Int(c, &p.Pids)
	guestwire.Int(c, &p.DiskSize)
	guestwire.Int(c, &p.Inodes)
	guestwire.List(c, &p.Nodes, node)
	guestwire.List(c, &p.Mounts, source)
	c.Bool(&p.GPU)
}

// A PodReport answers a [Pod], once the sandbox is made.
type PodReport struct {
	// Env has the container's variables, and so the image's.
	Env []string
}

// Fields implements [guestwire.Message].
func (r *PodReport) Fields(c *guestwire.Coder) { guestwire.List(c, &r.Env, (*guestwire.Coder).Text) }
