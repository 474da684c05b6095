package setup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/insandbox/agent"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// A vm prepares the inside of a virtual machine.
type vm struct{ jailspec.VM }

// inner is set for the guest that the kernel's own init started.
const inner = "BERM_INNER"

// EnterVM makes a virtual machine like any other sandbox, but that its root has every
// privilege. It must be called on the locked main thread.
func EnterVM() (stream io.ReadWriteCloser, facts agent.Environment, err error) {
	if os.Getenv(inner) == "" {
		return nil, facts, hideKernelThreads()
	}
	var v vm
	text, err := os.ReadFile(jailspec.VMSpec)
	if err == nil {
		err = guestwire.Decode(text, &v)
	}
	if err != nil {
		return nil, facts, fmt.Errorf("reading the sandbox's description: %w", err)
	}
	unix.Umask(0)
	defer unix.Umask(0o022)
	facts.VM = true
	err = runSteps(
		step{"loading drivers", v.loadModules},
		step{"setting up the network", v.network},
		step{"opening the stream", func() (err error) { stream, err = v.openStream(); return err }},
		step{"building the root filesystem", v.buildRoot},
		step{"naming the host", func() error { return unix.Sethostname([]byte(v.Hostname)) }},
		step{"limiting processes", func() error { return limitPids(cgroups, false, v.Pids, &facts) }},
		step{"opening /proc", func() (err error) { facts.Proc, err = unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0); return err }},
	)
	tightenTimers()
	return stream, facts, err
}

// hideKernelThreads starts the guest again in a pid namespace, and returns when that one ends.
func hideKernelThreads() error {
	// The Go runtime polls a thread in a system call every 20 µs, which in a VM is costly. Boot ends this.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(20*time.Millisecond), 0, 0, 0)
	pid, err := syscall.ForkExec(jailspec.VMInit, []string{jailspec.VMInit}, &syscall.ProcAttr{Env: []string{inner + "=1", "GOMAXPROCS=1"}, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}})
	if err != nil {
		return err
	}
	return awaitGuest(pid)
}

func awaitGuest(pid int) (err error) {
	var status unix.WaitStatus
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, &status, 0, nil)
	}
	return errors.Join(fmt.Errorf("%s %#x", jailspec.ExitPrefix, status), err)
}

func (v *vm) loadModules() error {
	for _, name := range v.Modules {
		fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.FinitModule(fd, "", 0)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		unix.Close(fd)
		_ = unix.Unlink(name) // to free its memory
	}
	return errors.Join(ensureDir("/dev", 0o755), unix.Mount("dev", "/dev", "devtmpfs", 0, ""))
}

func (v *vm) network() error {
	if !v.Link {
		return configure([][]byte{deviceUp(loopbackIndex)})
	}
	index, err := sandboxDevice()
	if err != nil {
		return err
	}
	return configure(append([][]byte{deviceUp(loopbackIndex)}, linkUp(index)...))
}

// await retries what fails until a device has appeared.
func await(try func() error) (err error) {
	for pause := time.Millisecond; pause < 3*time.Second; pause += pause / 4 {
		if err = try(); err == nil {
			break
		}
		time.Sleep(pause)
	}
	return err
}

// disk returns the device with an ext4 label.
func disk(label string) (found string, err error) {
	const labelOffset = 1024 + 120
	err = await(func() error {
		for _, found = range []string{"/dev/vda", "/dev/vdb", "/dev/vdc"} {
			fd, _ := unix.Open(found, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			has := make([]byte, 16)
			_, _ = unix.Pread(fd, has, labelOffset) // if it isn't there, it has no label
			unix.Close(fd)
			if string(bytes.TrimRight(has, "\x00")) == label {
				return nil
			}
		}
		return errors.New("there is no such disk")
	})
	return found, err
}

func mountDisk(label, at string, flags uintptr, options string) error {
	if err := unix.Mkdir(at, 0o755); err != nil || label == "" {
		return err
	}
	device, err := disk(label)
	if err == nil {
		err = unix.Mount(device, at, "ext4", flags|unix.MS_NOATIME, options)
	}
	if err != nil {
		return fmt.Errorf("mounting the %s disk: %w", label, err)
	}
	return nil
}

func (v *vm) buildRoot() error {
	if err := mountDisk(v.Scratch, "/scratch", 0, "noinit_itable,nobarrier"); err != nil {
		return err
	}
	if err := mountDisk(v.Image, "/image", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := mountDisk(v.Copies, "/copies", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, ""); err != nil {
		return err
	}
	if err := unix.Mkdir("/scratch/upper", 0o755); err != nil {
		return err
	}
	if err := unix.Mkdir("/scratch/work", 0o755); err != nil {
		return err
	}
	if err := unix.Mkdir("/new", 0o755); err != nil {
		return err
	}
	if err := unix.Mount("berm", "/new", "overlay", unix.MS_NOATIME, "lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=off"); err != nil {
		return err
	}
	views := make([]int, len(v.Mounts))
	for i := range views {
		var err error
		if views[i], err = unix.OpenTree(unix.AT_FDCWD, "/copies/"+strconv.Itoa(i), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err != nil {
			return err
		}
		defer unix.Close(views[i])
	}
	// An initramfs can't be pivoted away from.
	if err := unix.Chdir("/new"); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := createAll(v.Nodes); err != nil {
		return err
	}
	if err := mountDev(makeDevice, linuxTerminals); err != nil {
		return err
	}
	if err := ensureDir("proc", 0o555); err != nil {
		return err
	}
	if err := ensureDir("sys", 0o555); err != nil {
		return err
	}
	if err := unix.Mount("proc", "proc", "proc", inert, ""); err != nil {
		return err
	}
	if err := unix.Mount("sysfs", "sys", "sysfs", inert, ""); err != nil {
		return err
	}
	if err := unix.Mount("cgroup2", cgroups, "cgroup2", inert, ""); err != nil {
		return err
	}
	return placeAll(v.Mounts, views)
}

const cgroups = "/sys/fs/cgroup"

// limitPids makes a cgroup below top, and moves this thread alone to it, as [jail.joinCgroups] does.
func limitPids(top string, v1 bool, pids int, facts *agent.Environment) (err error) {
	work, threads := top+"/work", "/tasks"
	set := func(name, value string) error { return writeFile(unix.AT_FDCWD, name, 0, 0, value) }
	if err := unix.Mkdir(work, 0o755); err != nil {
		return err
	}
	if !v1 {
		threads = "/cgroup.threads"
		if err := set(work+"/cgroup.type", "threaded"); err != nil {
			return err
		}
		if err := set(top+"/cgroup.subtree_control", "+pids"); err != nil {
			return err
		}
	}
	if err := set(work+"/pids.max", strconv.Itoa(min(pids+1, 4<<20))); err != nil {
		return err
	}
	if err := set(work+threads, "0"); err != nil {
		return err
	}
	facts.PidsLimited = true
	facts.PidsEvents, err = os.Open(work + "/pids.events")
	return err
}
