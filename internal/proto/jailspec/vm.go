package jailspec

import (
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// What a virtual machine's initramfs holds, beside modules.
const (
	// VMInit is berm-guest, which calls setup.EnterVM when it is run by that name.
	VMInit = "/berm-vm"
	VMSpec = "/spec"
)

// VMPort is where a guest with vsock waits for the host.
const VMPort = 1024

// A VM describes the inside of a virtual machine.
type VM struct {
	Hostname string
	Modules  []string
	// Vsock carries the stream, if it is set, and else a virtio serial port does.
	Vsock, Link bool
	Pids        int
	// These are ext4 labels. There may be no image, and no copies.
	Scratch, Image, Copies string
	Nodes                  []Node
	// Mounts are where to show each of the copies, which are named by their numbers.
	Mounts []Source
}

// Fields implements [guestwire.Message].
func (v *VM) Fields(c *guestwire.Coder) {
	c.Text(&v.Hostname)
	guestwire.List(c, &v.Modules, (*guestwire.Coder).Text)
	c.Bool(&v.Vsock)
	c.Bool(&v.Link)
	guestwire.Int(c, &v.Pids)
	c.Text(&v.Scratch)
	c.Text(&v.Image)
	c.Text(&v.Copies)
	guestwire.List(c, &v.Nodes, node)
	guestwire.List(c, &v.Mounts, source)
}
