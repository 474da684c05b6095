package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"github.com/berm-sandbox/berm/internal/cell"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/jail"
	"github.com/berm-sandbox/berm/internal/tier"
)

// A machine is what a monitor is to run. Its paths are in the monitor's jail.
type machine struct {
	size
	kernel, initramfs, arguments string
	disks                        []drive
	linked                       bool
}

type drive struct {
	path     string
	writable bool
}

// Boot implements [tier.Tier].
func (t *Tier) Boot(ctx context.Context, spec tier.Spec) (tier.Instance, error) {
	e, obstacle := t.choose()
	if obstacle != nil {
		return nil, obstacle
	}
	vm, err := t.start(ctx, e, spec)
	if err != nil {
		return nil, err
	}
	return vm, nil
}

// A launch gathers what a monitor is given.
type launch struct {
	*cell.Monitor
	machine
	home string
}

// share gives the monitor a file that has no name, and returns the path by which it opens it.
func (l *launch) share(f *os.File, mode os.FileMode) (string, error) {
	l.Files = append(l.Files, f)
	return "/proc/self/fd/" + strconv.Itoa(jail.MonitorFiles+len(l.Files)-1), f.Chmod(mode) // it has an account of its own
}

// show gives the monitor a file that others use too, where it can't change it.
func (l *launch) show(host, at string) string {
	l.Programs = append(l.Programs, tier.Own(host, at))
	return at
}

// addDisk adds one of the sandbox's own, and returns its file.
func (l *launch) addDisk(writable bool) (*os.File, error) {
	f, err := cell.Unnamed(l.home)
	if err != nil {
		return nil, err
	}
	path, err := l.share(f, 0o666)
	l.disks = append(l.disks, drive{path, writable})
	return f, err
}

func (t *Tier) start(ctx context.Context, e engine, spec tier.Spec) (*vm, error) {
	l := &launch{Monitor: e.cell(spec.Limits), home: t.home, machine: machine{size: sizeOf(spec.Limits), linked: cell.HasLink(), arguments: kernelArguments(e.emulated)}}
	defer func() {
		for _, f := range l.Files {
			f.Close()
		}
	}()
	inside := &jail.VM{Hostname: image.Machine, Vsock: e.driver() == image.VsockDriver, Link: l.linked, Pids: spec.Limits.Pids,
		Scratch: image.ScratchLabel, Nodes: cell.Nodes(spec.Image.Files, false)}
	l.kernel = l.show(e.kernel.Dir+"/"+image.KernelFile, "/kernel")
	scratch, err := l.addDisk(true)
	if err != nil {
		return nil, fmt.Errorf("making a disk of %s: %w", spec.Limits.Disk, err)
	}
	formatted := sync.OnceValue(func() error {
		return cell.Format(ctx, scratch, int64(spec.Limits.Disk), cell.Inodes(spec.Limits.Disk), 0, image.ScratchLabel)
	})
	go formatted() //nolint:errcheck // the second call gets it
	err = cmp.Or(l.addImage(ctx, spec.Image, inside), l.addCopies(ctx, spec.Mounts, inside), l.addInitramfs(e, inside), e.describe(l.Monitor, e, l.machine))
	if err = errors.Join(err, formatted()); err != nil {
		return nil, err
	}

	console, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	l.Console = theirs
	in, err := l.Boot(ctx, t.home, spec.Limits)
	if err != nil {
		console.Close()
		return nil, err
	}
	return newVM(in, e, console), nil
}

func (l *launch) addImage(ctx context.Context, im *image.Image, inside *jail.VM) error {
	if im.Layer == "" {
		return nil
	}
	file, err := im.Disk(ctx, nil)
	inside.Image, l.disks = image.ImageLabel, append(l.disks, drive{path: l.show(file, "/image")})
	return err
}

// addCopies stands in for mounts, which would take a file server that reads the guest's requests.
func (l *launch) addCopies(ctx context.Context, mounts []tier.Mount, inside *jail.VM) error {
	if len(mounts) == 0 {
		return nil
	} else if err := cell.CheckMounts(mounts); err != nil {
		return err
	}
	request := image.Request{Verb: image.Copy}
	for _, m := range mounts {
		request.Copies = append(request.Copies, []byte(m.Host))
		inside.Mounts = append(inside.Mounts, jail.Source{Host: m.Host, Guest: m.Guest, BindOnly: m.Own})
	}
	inside.Copies = image.CopiesLabel
	f, err := l.addDisk(false)
	if err == nil {
		_, err = image.Do(ctx, request, f, nil)
	}
	return err
}
