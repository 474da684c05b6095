package setup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/insandbox/agent"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// These use only mount(2), which is all that gVisor has, and no pivot_root, which runtimes' filters deny.

// podCopies holds the mounts' copies, in the stage and then for a moment in the new root.
const podCopies = "/.berm-copies"

func (p *pod) receiveCopies(from io.Reader) error {
	const dir = stage + podCopies
	err := unix.Mkdir(dir, 0o755)
	if err == nil {
		err = unix.Mount("berm", dir, "tmpfs", 0, "mode=755")
	}
	if err != nil || len(p.Mounts) == 0 {
		return err
	}
	return agent.Unpack(from, dir)
}

// buildRoot goes from the stage into an overlay on the container's root.
func (p *pod) buildRoot(facts *agent.Environment) error {
	size, layers := fmt.Sprint("mode=755,size=", p.DiskSize), "lowerdir=/,upperdir="+stage+"/disk/upper,workdir="+stage+"/disk/work"
	flags, add, terminals := uintptr(0), makeDevice, gvisorTerminals
	if !p.GVisor {
		size, layers = fmt.Sprint(size, ",nr_inodes=", p.Inodes), layers+",redirect_dir=off,metacopy=off,index=off"
		flags, add, terminals = unix.MS_NODEV, bindDevice, linuxTerminals
	}
	err := unix.Mkdir("disk", 0o755)
	if err == nil {
		err = unix.Mount("berm", "disk", "tmpfs", 0, size)
	}
	if err == nil {
		err = unix.Mkdir("disk/upper", 0o755)
	}
	if err == nil {
		err = unix.Mkdir("disk/work", 0o755)
	}
	if err == nil {
		err = unix.Mkdir("root", 0o755)
	}
	if err == nil {
		err = unix.Mount("berm", "root", "overlay", flags, layers)
	}
	if err != nil {
		return fmt.Errorf("mounting an overlay: %w", err)
	}
	if err := unix.Chdir("root"); err != nil {
		return err
	}
	// Until the chroot, an image's link could lead a mount elsewhere.
	top, err := os.ReadDir(".")
	for _, entry := range top {
		if name := entry.Name(); slices.Contains([]string{"dev", "proc", "sys"}, name) || strings.HasPrefix(name, ".berm") {
			if err == nil {
				err = os.RemoveAll(name)
			}
		}
	}
	if err != nil {
		return err
	}
	mounts := p.Mounts
	if err := runSteps(
		step{"mounting /dev", func() error { return mountDev(add, terminals) }},
		step{"mounting /proc", p.mountProc},
		step{"keeping the GPU", func() (err error) { mounts, err = p.keepGPU(); return err }},
		step{"leaving the container's root", func() error {
			if err := unix.Mkdir("."+podCopies, 0o755); err != nil {
				return err
			}
			if err := unix.Mount(stage+podCopies, "."+podCopies, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
				return err
			}
			if err := unix.Chroot("."); err != nil {
				return err
			}
			return unix.Chdir("/")
		}},
		step{"preparing the image", p.adapt},
		step{"choosing cores", p.pin},
	); err != nil {
		return err
	}
	for i, m := range mounts {
		if err := placeCopy(fmt.Sprint(podCopies, "/", i), m.Guest); err != nil {
			return fmt.Errorf("mounting %s at %s: %w", m.Host, m.Guest, err)
		}
	}
	facts.Proc, err = unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := unix.Unmount(podCopies, unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Rmdir(podCopies)
}

func placeCopy(source, target string) error {
	var info unix.Stat_t
	if err := unix.Stat(source, &info); err != nil {
		return err
	} else if err := makePlace(target, info); err != nil {
		return err
	}
	return remountReadOnly(source, target)
}

// mountProc hides more than a jail's does. There is no user namespace here, so the sandbox's
// root owns the node's files in it, and could reboot the node by sysrq-trigger.
func (p *pod) mountProc() error {
	err := unix.Mkdir("proc", 0o555)
	if err == nil {
		err = unix.Mount("proc", "proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err != nil || p.GVisor {
		return err
	}
	entries, err := os.ReadDir("proc")
	for _, entry := range entries {
		name := "proc/" + entry.Name()
		info, statErr := entry.Info()
		hidden := statErr == nil && (info.Mode()&0o004 == 0 || entry.Name() == "tty" || isMasked(entry.Name(), p.GPU))
		switch _, notProcess := strconv.Atoi(entry.Name()); {
		case notProcess == nil || entry.Type() == fs.ModeSymlink:
		case hidden && entry.IsDir():
			if err == nil {
				err = unix.Mount("berm", name, "tmpfs", unix.MS_RDONLY, "mode=555")
			}
		case hidden:
			if err == nil {
				err = unix.Mount("dev/null", name, "", unix.MS_BIND, "")
			}
		default: // a change of mode, too, would be for the whole node
			if err == nil {
				err = remountReadOnly(name, name)
			}
		}
	}
	return err
}

// keepGPU passes on what the runtime has added to the container for one: devices, and the driver's
// files. It returns all the mounts to place, having put those files beside the copies.
func (p *pod) keepGPU() ([]jailspec.Source, error) {
	if !p.GPU {
		return p.Mounts, nil
	}
	found := slices.DeleteFunc(gpuDevices(), func(d device) bool { return d.name == "nvidia-modeset" })
	if cards, _ := filepath.Glob("/dev/nvidia[0-9]*"); len(cards) == 0 { // the pattern is sound
		return nil, errors.New("the pod has no NVIDIA device: its RuntimeClass must be one that passes them in")
	} else if len(cards) > 1 {
		return nil, errors.New("the pod asked for one GPU, and has more: its runtime must not heed an image's NVIDIA_VISIBLE_DEVICES")
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	for _, d := range found {
		if err == nil {
			err = bindDevice(d)
		}
	}
	mounts := p.Mounts
	for line := range strings.Lines(string(table)) {
		at := strings.Fields(line)[4]
		info, statErr := os.Stat(at)
		if top, _, _ := strings.Cut(at[1:], "/"); statErr == nil && slices.Contains([]string{"usr", "lib", "lib64", "bin"}, top) && (info.IsDir() || info.Mode().IsRegular()) {
			if err == nil {
				err = bind(at, fmt.Sprint(stage+podCopies, "/", len(mounts)))
			}
			mounts = append(mounts, jailspec.Source{Host: at, Guest: at})
		}
	}
	return mounts, err
}

// adapt gives the image what berm's store would have.
func (p *pod) adapt() error {
	shell := "/bin/sh"
	if _, err := os.Stat("/bin/bash"); err == nil {
		shell = "/bin/bash"
	}
	nodes := slices.DeleteFunc(p.Nodes, func(n jailspec.Node) bool {
		info, err := os.Stat(n.Path)
		return n.Path == "/etc/gitconfig" && err == nil && info.Size() > 0
	})
	for _, n := range nodes {
		if info, err := os.Stat(n.Path); n.Kind == jailspec.Dir && (err != nil || !info.IsDir()) {
			_ = unix.Unlink(n.Path) // there may be nothing
		}
	}
	_ = unix.Unlink("/etc/resolv.conf") // likewise
	if err := createAll(nodes); err != nil {
		return err
	}
	if err := addAccounts("/etc/passwd", "root:x:0:0:root:/root:"+shell, "user:x:1000:1000:user:/home/user:"+shell); err != nil {
		return err
	}
	return addAccounts("/etc/group", "root:x:0:", "user:x:1000:")
}

// addAccounts starts a passwd or group file with these two lines, in place of any with their names.
func addAccounts(name, root, user string) error {
	text := root + "\n" + user + "\n"
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		old, _ := os.ReadFile(name) // it is root that reads it
		for line := range strings.Lines(string(old)) {
			if !strings.HasPrefix(line, "root:") && !strings.HasPrefix(line, "user:") {
				text += line
			}
		}
	}
	return create(jailspec.Node{Kind: jailspec.File, Path: name, Data: text, Mode: 0o644})
}

// pin starts the workload on as many cores as its limit. On Linux, other pods have the others.
func (p *pod) pin() error {
	first := 0
	if !p.GVisor {
		first = rand.IntN(1 << 16)
	}
	cores, err := jailspec.ChooseCores(p.Cores, first)
	if err != nil {
		return err
	}
	possible := strconv.Itoa(slices.Max(cores))
	if !p.GVisor {
		possible = "1023" // as many as a set of cores holds
	}
	if err := pin(cores); err != nil {
		return err
	}
	return createAll(jailspec.Sysfs(cores, "0-"+possible+"\n"))
}
