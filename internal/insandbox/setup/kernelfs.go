package setup

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

type device struct {
	name         string
	major, minor uint32
}

var devices = []device{{"null", 1, 3}, {"zero", 1, 5}, {"full", 1, 7}, {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0}}

// masked are the parts of /proc that tell about the host, or that reach drivers.
var masked = []string{
	"acpi", "asound", "bus", "driver", "fs", "irq", "scsi",
	"cmdline", "config.gz", "diskstats", "interrupts", "kallsyms", "kcore", "key-users", "keys",
	"latency_stats", "modules", "partitions", "sched_debug", "timer_list",
}

// isMasked leaves a GPU's libraries the settings of their driver.
func isMasked(name string, gpu bool) bool {
	return slices.Contains(masked, name) && (!gpu || name != "driver")
}

// Linux's terminals come from a pool that the whole host shares. gVisor has no maximum,
// and takes the mode to be the folder's.
const linuxTerminals, gvisorTerminals = ",mode=0620,max=128", ",mode=0755"

func bindDevice(d device) error { return bind("/dev/"+d.name, "dev/"+d.name) }

func makeDevice(d device) error {
	return unix.Mknod("dev/"+d.name, unix.S_IFCHR|0o666, int(unix.Mkdev(d.major, d.minor)))
}

func (j *jail) bindGPU() (err error) {
	for _, d := range j.GPU {
		err = errors.Join(err, bind(d.Host, "."+d.Guest))
	}
	return err
}

// gpuDevices returns those that a runtime has put in /dev.
func gpuDevices() (found []device) {
	names, _ := filepath.Glob("/dev/nvidia*") // the pattern is sound
	for _, name := range names {
		var info unix.Stat_t
		if unix.Stat(name, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFCHR {
			found = append(found, device{filepath.Base(name), unix.Major(info.Rdev), unix.Minor(info.Rdev)})
		}
	}
	return found
}

// mountDev makes /dev in the working directory, so that it is part of the disk.
func mountDev(add func(device) error, terminals string) error {
	err := errors.Join(ensureDir("dev", 0o755), unix.Mkdir("dev/pts", 0o755), unix.Mkdir("dev/shm", 0o1777))
	for _, d := range devices {
		err = errors.Join(err, add(d))
	}
	for _, link := range [][2]string{
		{"ptmx", "pts/ptmx"}, {"fd", "/proc/self/fd"},
		{"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"}, {"stderr", "/proc/self/fd/2"},
	} {
		err = errors.Join(err, unix.Symlink(link[1], "dev/"+link[0]))
	}
	return errors.Join(err, unix.Mount("devpts", "dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666"+terminals))
}

// newProc returns a detached /proc.
func newProc() (int, error) {
	fs, err := unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fs)
	if err := unix.FsconfigCreate(fs); err != nil {
		return -1, err
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
}

func (j *jail) mountProc(empty int) (err error) {
	if j.proc, err = newProc(); err != nil {
		return err
	}
	// This limit belongs to the sandbox's own namespace. It backs up the filter.
	if err := writeFile(j.proc, "sys/user/max_user_namespaces", 0, 0, "0"); err != nil {
		return err
	}
	// Through a link to /proc/self/mem, a WASI program could write native code.
	if j.Sealed {
		return nil
	}
	if err := errors.Join(ensureDir("proc", 0o555), attach(j.proc, "proc")); err != nil {
		return err
	}
	const firstBlank = "proc/tty"
	if err := errors.Join(j.bindReadOnly(unix.AT_FDCWD, "proc/sys", "proc/sys"), j.bindReadOnly(empty, "", firstBlank)); err != nil {
		return err
	}
	for _, name := range masked {
		target := "proc/" + name
		var info unix.Stat_t
		if err := unix.Stat(target, &info); errors.Is(err, unix.ENOENT) || !isMasked(name, len(j.GPU) > 0) {
			continue
		}
		blank := "dev/null"
		if isDir(info) {
			blank = firstBlank
		}
		if err := bindOver(blank, target); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return j.coverProc()
}
