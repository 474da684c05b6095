package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/snapshot"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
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
		return nil, errhint.With(errors.New(obstacle.detail), obstacle.remedy)
	}
	vm, err := t.start(ctx, e, spec)
	if err != nil {
		return nil, err
	}
	return vm, nil
}

// A launch gathers what a monitor is given.
type launch struct {
	*launcher.Monitor
	machine
	home        string
	from        *snapshot.Snapshot
	savable     bool
	savedMemory string // its path in the jail
	vmFiles
}

// vmFiles are the files that a VM keeps, to save it by.
type vmFiles struct {
	own []*os.File // its disks, but for the image
	// QEMU may have its memory in a file, and Firecracker writes it and its state to two.
	ram, state *os.File
	paths      [2]string // of state and ram, in the jail
	control    *os.File  // QEMU's socket
}

func (k vmFiles) all() []*os.File { return append([]*os.File{k.ram, k.state, k.control}, k.own...) }

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// share gives the monitor a file that has no name, and returns the path by which it opens it.
func (l *launch) share(f *os.File, mode os.FileMode) (string, error) {
	return "/proc/self/fd/" + l.give(f), f.Chmod(mode) // it has an account of its own
}

// give takes over a file, and returns its number in the monitor.
func (l *launch) give(f *os.File) string {
	l.Files = append(l.Files, f)
	return strconv.Itoa(jailspec.MonitorFiles + len(l.Files) - 1)
}

// shareUnnamed makes a file for the monitor to write.
func (l *launch) shareUnnamed() (f *os.File, path string, err error) {
	if f, err = launcher.UnnamedFile(l.home); err == nil {
		path, err = l.share(f, 0o666)
	}
	return f, path, err
}

// shareSaved gives the monitor the snapshot's memory, which it can map and can't change.
func (l *launch) shareSaved() (string, error) {
	sealed, err := l.from.SealedCopy(savedMemory)
	if err != nil {
		return "", err
	}
	return l.shareReadOnly(sealed, 0o666) // QEMU opens it for writing all the same
}

// shareReadOnly leaves f the caller's.
func (l *launch) shareReadOnly(f *os.File, mode os.FileMode) (string, error) {
	own, err := os.Open(fmt.Sprint("/proc/self/fd/", f.Fd()))
	if err != nil {
		return "", err
	}
	return l.share(own, mode)
}

// show gives the monitor a file that others use too, where it can't change it.
func (l *launch) show(host, at string) string {
	l.Programs = append(l.Programs, tier.InternalMount(host, at))
	return at
}

// addDisk adds one of the sandbox's own, and returns its file.
func (l *launch) addDisk(writable bool) (*os.File, error) {
	f, err := launcher.UnnamedFile(l.home)
	var path string
	if err == nil && writable {
		path, err = l.share(f, 0o666)
	} else if err == nil {
		path, err = l.shareReadOnly(f, 0o444)
	}
	if err == nil && l.from != nil {
		err = l.from.CopyTo(f, fmt.Sprint(savedDisk, len(l.own)))
	}
	l.disks, l.own = append(l.disks, drive{path, writable}), append(l.own, f)
	return f, err
}

func (t *Tier) start(ctx context.Context, e engine, spec tier.Spec) (_ *vm, err error) {
	l := &launch{Monitor: e.jailedMonitor(spec.Limits), home: t.home, from: spec.From, savable: spec.Savable,
		machine: machine{size: sizeOf(spec.Limits), linked: launcher.HasLink(), arguments: kernelArguments(e.emulated)}}
	defer func() {
		if err != nil {
			closeAll(append(l.Files, l.all()...))
		}
		closeAll(slices.DeleteFunc(l.Files, func(f *os.File) bool { return slices.Contains(l.all(), f) }))
	}()
	if err := l.prepare(ctx, e, spec); err != nil {
		return nil, err
	}
	console, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	l.Console = theirs
	in, err := l.Boot(ctx, t.home, spec.Limits)
	if theirs.Close(); err != nil {
		console.Close()
		return nil, err
	}
	v := newVM(in, e, console, l.vmFiles)
	if l.from != nil {
		closeAll(slices.DeleteFunc(slices.Clone(l.Files), func(f *os.File) bool { return slices.Contains(l.all(), f) })) // so that the monitor's end shows
		if err := e.restore(ctx, v, l); err != nil {
			return nil, errors.Join(cmp.Or(v.Explain(), err), v.Destroy())
		}
	}
	return v, nil
}

func (l *launch) prepare(ctx context.Context, e engine, spec tier.Spec) error {
	inside := &jailspec.VM{Hostname: image.Machine, Vsock: e.driver() == image.VsockDriver, Link: l.linked, Pids: spec.Limits.Pids,
		Scratch: image.ScratchLabel, Nodes: launcher.Nodes(spec.Image.Files, false)}
	scratch, err := l.addDisk(true)
	if err != nil {
		return fmt.Errorf("making a disk of %s: %w", spec.Limits.Disk, err)
	} else if l.from != nil {
		if err := l.addImage(ctx, spec.Image, inside); err != nil {
			return err
		}
		if err := l.addCopies(ctx, spec.Mounts, inside); err != nil {
			return err
		}
		return e.describe(e, l)
	}
	formatted := make(chan error)
	go func() {
		formatted <- launcher.Format(ctx, scratch, int64(spec.Limits.Disk), launcher.Inodes(spec.Limits.Disk), 0, image.ScratchLabel)
	}()
	l.kernel = l.show(e.kernel.Dir+"/"+image.KernelFile, "/kernel")
	err = l.addImage(ctx, spec.Image, inside)
	if err == nil {
		err = l.addCopies(ctx, spec.Mounts, inside)
	}
	if err == nil {
		err = l.addInitramfs(e, inside)
	}
	if err == nil {
		err = e.describe(e, l)
	}
	formatErr := <-formatted
	return cmp.Or(err, formatErr)
}

func (l *launch) addImage(ctx context.Context, im *image.Image, inside *jailspec.VM) error {
	if im.Layer == "" {
		return nil
	}
	file, err := im.Disk(ctx, nil)
	inside.Image, l.disks = image.ImageLabel, append(l.disks, drive{path: l.show(file, "/image")})
	return err
}

// addCopies stands in for mounts, which would take a file server that reads the guest's requests.
func (l *launch) addCopies(ctx context.Context, mounts []tier.Mount, inside *jailspec.VM) error {
	if len(mounts) == 0 {
		return nil
	} else if err := launcher.CheckMounts(mounts); err != nil {
		return err
	}
	request := image.Request{Verb: image.Copy}
	for _, m := range mounts {
		request.Copies = append(request.Copies, []byte(m.Host))
		inside.Mounts = append(inside.Mounts, jailspec.Source{Host: m.Host, Guest: m.Guest, BindOnly: m.Internal})
	}
	inside.Copies = image.CopiesLabel
	f, err := l.addDisk(false)
	if err == nil && l.from == nil {
		_, err = image.Do(ctx, request, f, nil)
	}
	return err
}
