package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// KVMDevice is what a monitor that isn't emulating must be able to open.
const KVMDevice = "/dev/kvm"

// MonitorDir is an empty folder of the monitor's, for its sockets. No host has one of that name.
const MonitorDir = "/.berm-monitor"

// A Monitor says how to start a virtual machine's. It is all that runs in its jail, and
// the jail has none of the sandbox's files but for the disks that it is given.
type Monitor struct {
	// Memory is the guest's and its own. Tasks bounds its threads.
	Memory policy.Size
	Tasks  int
	KVM    bool
	// Programs make up its root, read-only, with Written.
	Programs []tier.Mount
	Written  map[string]string
	// Files are its descriptors from [setup.MonitorFiles] up. They and Console stay the caller's.
	Files        []*os.File
	Console      *os.File
	Command, Env []string
}

// HasLink reports whether a monitor would find [setup.MonitorTap].
func HasLink() bool { return whyNoTap() == nil }

// Boot starts the monitor. Its CPU quota waits for [Instance.LimitCPU], so that the guest's kernel starts at full speed.
func (m *Monitor) Boot(ctx context.Context, home string, l policy.Limits) (*Instance, error) {
	return Profile{Monitor: m}.boot(ctx, home, tier.Spec{Limits: l})
}

func (b *boot) describeMonitor(mapped idmap.Map) error {
	m, j := b.Monitor, &b.jailSpec
	j.Sealed, j.DiskSize, j.Inodes = true, 1<<20, minInodes
	j.Monitor = jailspec.Monitor{Command: m.Command, Env: m.Env, FileSize: int64(max(b.spec.Limits.Disk, m.Memory))}
	j.Nodes = []jailspec.Node{{Kind: jailspec.Dir, Path: MonitorDir, Mode: 0o700}}
	for name, content := range m.Written {
		j.Nodes = append(j.Nodes, jailspec.Node{Kind: jailspec.File, Path: name, Data: content, Mode: 0o444})
	}
	for _, program := range m.Programs {
		source, err := b.source(program, nil)
		if err != nil {
			return err
		}
		j.Mounts = append(j.Mounts, source)
	}
	for i, f := range append([]*os.File{m.Console}, m.Files...) {
		fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		if i == 0 {
			j.Monitor.Console = b.give(fd)
		} else {
			j.Monitor.Files = append(j.Monitor.Files, b.give(fd))
		}
	}
	devices := []string{"/dev/null", "/dev/urandom"}
	if m.KVM {
		devices = append(devices, KVMDevice)
	}
	if j.Link != 0 {
		devices = append(devices, jailspec.TapDevice)
	}
	if idmap.Privileged() {
		if dev, err := ownDevices(devices, mapped); err == nil {
			j.Monitor.Dev = b.give(dev)
			return nil
		} else if !errors.Is(err, unix.EPERM) { // which root in a container gets
			return fmt.Errorf("making the monitor's devices: %w", err)
		}
	}
	j.Nodes = append(j.Nodes, jailspec.Node{Kind: jailspec.Dir, Path: path.Dir(jailspec.TapDevice), Mode: 0o755})
	for _, name := range devices {
		j.Nodes = append(j.Nodes, jailspec.Node{Kind: jailspec.Bind, Path: name, Data: name})
	}
	return nil
}

// ownDevices returns a detached /dev, as the monitor's account may not open the host's nodes.
func ownDevices(names []string, owner idmap.Map) (int, error) {
	fs, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fs)
	if err := unix.FsconfigSetString(fs, "mode", "755"); err != nil {
		return -1, err
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return -1, err
	}
	dev, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return -1, err
	}
	err = unix.Mkdirat(dev, "net", 0)
	if err == nil {
		err = unix.Fchmodat(dev, "net", 0o755, 0)
	}
	for _, name := range names {
		var info unix.Stat_t
		below := name[len("/dev/"):]
		if err == nil {
			err = unix.Stat(name, &info)
		}
		if err == nil {
			err = unix.Mknodat(dev, below, unix.S_IFCHR|0o600, int(info.Rdev))
		}
		if err == nil {
			err = unix.Fchownat(dev, below, owner.UID, owner.GID, 0)
		}
	}
	if err == nil {
		err = unix.MountSetattr(dev, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err != nil {
		unix.Close(dev)
	}
	return dev, err
}

// Kill ends the jail's processes, and leaves the rest for Destroy.
func (in *Instance) Kill() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.destroyed {
		_ = unix.Kill(in.pid, unix.SIGKILL) // it may have ended
	}
}
