package jail

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// stage is where the new root is put together. It is covered in this mount
// namespace alone, and nothing that the jail needs is below it.
const stage = "/sys"

var devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

// masked are the parts of /proc that tell about the host, or that reach drivers.
var masked = []string{
	"acpi", "asound", "bus", "driver", "fs", "irq", "scsi",
	"cmdline", "config.gz", "diskstats", "interrupts", "kallsyms", "kcore", "key-users", "keys",
	"latency_stats", "modules", "partitions", "sched_debug", "timer_list",
}

func (j *jail) buildRoot() error {
	unix.Umask(0)
	defer unix.Umask(0o022)
	// A bind of a read-only mount is read-only, so from here on each is one call.
	old, err := j.keep(unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0))
	if err == nil {
		err = restrict(old, 0)
	}
	if err != nil {
		return fmt.Errorf("making the host's mounts private and read-only: %w", err)
	}
	// The user's paths are opened with the user's own rights.
	sources := make([]int, len(j.Mounts))
	for i, m := range j.Mounts {
		if sources[i], err = j.openSource(m); err != nil {
			return err
		}
	}
	if err := j.becomeRoot(); err != nil {
		return fmt.Errorf("becoming the sandbox's root: %w", err)
	}
	if err := j.mountDisk(); err != nil {
		return fmt.Errorf("mounting the disk: %w", err)
	}
	if err := mountDev(); err != nil {
		return fmt.Errorf("mounting /dev: %w", err)
	}
	empty, err := j.mountLayer()
	if err != nil {
		return fmt.Errorf("mounting %s: %w", j.Layer.Host, err)
	}
	for _, n := range j.Nodes {
		if err := create(n); err != nil {
			return fmt.Errorf("%s: %w", n.Path, err)
		}
	}
	if err := j.mountProc(empty); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	views := make([]int, len(j.Mounts))
	for i, m := range j.Mounts {
		if views[i], err = j.readOnlyView(m, sources[i], empty); err != nil {
			return fmt.Errorf("mounting %s: %w", m.Host, err)
		}
	}
	if err := pivot(old); err != nil {
		return fmt.Errorf("leaving the host's root: %w", err)
	}
	// Only now, so that a link on the way to a mount point resolves in the sandbox.
	for i, m := range j.Mounts {
		if err := place(views[i], m.Guest); errors.Is(err, unix.EROFS) {
			return fmt.Errorf("%s would have to be made in a read-only mount: choose another path", m.Guest)
		} else if err != nil {
			return fmt.Errorf("mounting %s at %s: %w", m.Host, m.Guest, err)
		}
	}
	return nil
}

// mountDisk makes the one sized filesystem the working directory.
func (j *jail) mountDisk() (err error) {
	if j.Disk != 0 {
		err = attach(j.fd(j.Disk), stage)
	} else {
		options := fmt.Sprintf("mode=755,size=%d,nr_inodes=%d", j.DiskSize, j.Inodes)
		err = unix.Mount("berm", stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
	}
	if err != nil {
		return err
	}
	return unix.Chdir(stage)
}

func create(n Node) (err error) {
	name := "." + n.Path
	switch n.Kind {
	case Dir:
		err = unix.Mkdir(name, n.Mode)
	case File:
		err = writeFile(name, unix.O_CREAT|unix.O_EXCL, n.Mode, n.Data)
	case Symlink:
		err = unix.Symlink(n.Data, name)
	case Bind:
		if err := bind(n.Data, name); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EACCES) {
			return err
		}
		return nil
	}
	if err == nil && n.Owner != 0 {
		err = unix.Lchown(name, n.Owner, n.Owner)
	}
	return err
}

func writeFile(name string, flags int, mode uint32, data string) error {
	fd, err := unix.Open(name, flags|unix.O_WRONLY|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(data))
	return err
}

func mountDev() error {
	err := errors.Join(unix.Mkdir("dev", 0o755), unix.Mkdir("dev/pts", 0o755), unix.Mkdir("dev/shm", 0o1777))
	for _, name := range devices {
		err = errors.Join(err, bind("/dev/"+name, "dev/"+name))
	}
	for _, link := range [][2]string{
		{"ptmx", "pts/ptmx"}, {"fd", "/proc/self/fd"},
		{"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"}, {"stderr", "/proc/self/fd/2"},
	} {
		err = errors.Join(err, unix.Symlink(link[1], "dev/"+link[0]))
	}
	// Terminals come from a pool that the whole host shares, hence the maximum.
	return errors.Join(err,
		unix.Mount("devpts", "dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=128"))
}

func (j *jail) mountProc(empty int) error {
	err := errors.Join(unix.Mkdir("proc", 0o555),
		unix.Mount("proc", "proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
	if err != nil {
		return err
	}
	// This limit belongs to the sandbox's own namespace. It backs up the filter.
	if err := writeFile("proc/sys/user/max_user_namespaces", 0, 0, "0"); err != nil {
		return err
	}
	const firstBlank = "proc/tty"
	if err := errors.Join(j.bindReadOnly(unix.AT_FDCWD, "proc/sys", "proc/sys"), j.bindReadOnly(empty, "", firstBlank)); err != nil {
		return err
	}
	for _, name := range masked {
		target := "proc/" + name
		var info unix.Stat_t
		if err := unix.Stat(target, &info); errors.Is(err, unix.ENOENT) {
			continue
		}
		cover := "dev/null"
		if isDir(info) {
			cover = firstBlank
		}
		if err := unix.Mount(cover, target, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func pivot(old int) error {
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	// /proc/self/exe leads to berm-guest on one of the old mounts. A command that
	// could run it could then change the host's file (as in CVE-2019-5736).
	if err := restrict(old, unix.MOUNT_ATTR_NOEXEC); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}

// place attaches a mount at target, which it makes if need be.
func place(mount int, target string) error {
	if err := makeParents(path.Dir(target)); err != nil {
		return err
	}
	var info unix.Stat_t
	if err := unix.Fstat(mount, &info); err != nil {
		return err
	}
	if err := makeMountPoint(target, info); err != nil {
		return err
	}
	return attach(mount, target)
}

// makeParents is like os.MkdirAll, but a new folder has its parent's owner, so
// that one made in the home is the user's.
func makeParents(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := makeParents(path.Dir(dir)); err != nil {
		return err
	}
	var parent unix.Stat_t
	if err := errors.Join(unix.Stat(path.Dir(dir), &parent), unix.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	_ = unix.Chown(dir, int(parent.Uid), int(parent.Gid)) // fails if that owner isn't one of ours
	return nil
}
