package setup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/seccomp"
	"github.com/berm-sandbox/berm/internal/insandbox/agent"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// PodCapabilities names those that a pod's container must have. The first eight are all that its
// workload can get. The guest keeps SETPCAP too, and gVisor's SYS_RESOURCE. The rest have gone before any runs.
func PodCapabilities(gvisor bool) []string {
	names := strings.Fields("CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID NET_BIND_SERVICE SETPCAP SYS_ADMIN NET_ADMIN SYS_CHROOT MKNOD")
	if gvisor { // where a limit on processes is set from outside them
		return append(names, "SYS_RESOURCE")
	}
	return names
}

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

// EnterPod makes a sandbox like any other, of the container's image, and returns its stream. It
// must be called on the locked main thread, of a process that [RunPod] started.
func EnterPod(carrier io.ReadWriteCloser) (_ io.ReadWriteCloser, facts agent.Facts, err error) {
	unix.Umask(0)
	defer unix.Umask(0o022)
	facts = agent.Facts{Pod: true, GVisor: inGVisor(), DiskInMemory: true}
	env, _ := os.ReadFile("/proc/self/environ") // os.Environ would lack an image's own GOMAXPROCS
	var device *tun
	if err := take(
		step{"mounting a tmpfs", func() error { return cmp.Or(unix.Mount("berm", stage, "tmpfs", 0, "mode=700"), unix.Chdir(stage)) }},
		step{"setting up the network", func() (err error) { device, err = newTun(facts.GVisor); return err }},
	); err != nil {
		return nil, facts, err
	}
	stream := guestwire.NewTunnel(carrier, device)
	var p Pod
	if err := ReadSpec(stream, &p); err != nil {
		return nil, facts, fmt.Errorf("reading the sandbox's description: %w", err)
	} else if p.GVisor && !facts.GVisor {
		return nil, facts, errors.New("its RuntimeClass is not gVisor's")
	} else if facts.GVisor && !p.GVisor {
		return nil, facts, errors.New("its RuntimeClass is gVisor's")
	}
	keep := uint32(rootCaps | 1<<unix.CAP_SETPCAP) // no command has them all, so none can trace the guest
	if p.GVisor {
		keep |= 1 << unix.CAP_SYS_RESOURCE
	}
	if err := take(
		step{"limiting processes", func() error { return p.limit(&facts) }},
		step{"copying the mounts", func() error { return p.receiveCopies(stream) }},
		step{"building the root filesystem", func() error { return p.buildRoot(&facts) }},
		step{"naming the host", func() error { return unix.Sethostname([]byte(p.Hostname)) }},
		step{"filtering system calls", func() error {
			if p.GVisor {
				return seccomp.InstallInGVisor(true)
			}
			return seccomp.Install(seccomp.Options{Setuid: true, Chrooted: facts.WorkCgroup != nil})
		}},
		step{"dropping privileges", func() error { return dropPrivileges(keep) }},
	); err != nil {
		return nil, facts, err
	}
	go device.watch(stream)
	// The first is the guest's own.
	return stream, facts, WriteSpec(stream, &PodReport{Env: strings.Split(string(env), "\x00")[1:]})
}

// inGVisor goes by the kernel's first words, as gVisor's makers do.
func inGVisor() bool {
	log := make([]byte, 4096)
	n, _ := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log) // Linux refuses
	first, _, _ := bytes.Cut(log[:max(n, 0)], []byte("\n"))
	return bytes.HasSuffix(first, []byte("] Starting gVisor..."))
}
