package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
)

// largestTmpfs is the most disk that is kept in memory, where there is a choice.
// A tmpfs costs nothing to set up; a loop disk costs a run of mkfs.
const largestTmpfs = 1 << 30

func (k Profile) diskInFile(home string, size policy.Size) bool {
	if k.Monitor != nil {
		return !inMemory(home)
	}
	return size > largestTmpfs && idmap.Privileged() && writable("/dev/loop-control") && FindMkfs() != "" && !inMemory(home)
}

func writable(name string) bool { return unix.Access(name, unix.W_OK) == nil }

// FindMkfs returns the path of mkfs.ext4, or "".
func FindMkfs() string {
	for _, name := range []string{"/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4", "mkfs.ext4"} {
		if found, err := exec.LookPath(name); err == nil {
			return found
		}
	}
	return ""
}

// inMemory reports whether dir is, or once made would be, on a tmpfs.
func inMemory(dir string) bool {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil && dir != filepath.Dir(dir) {
		return inMemory(filepath.Dir(dir))
	}
	return fs.Type == unix.TMPFS_MAGIC
}

// UnnamedFile makes a file in dir that goes with its last descriptor.
func UnnamedFile(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
}

// Format makes an empty file a sparse ext4 filesystem, whose root is owner's.
func Format(ctx context.Context, file *os.File, size, inodes int64, owner int, label string) error {
	if err := file.Truncate(size); err != nil {
		return err
	}
	mkfs := exec.CommandContext(ctx, FindMkfs(), "-q", "-F", "-b", "4096", "-m", "0", "-L", label,
		"-N", strconv.FormatInt(min(inodes, 1<<31), 10), "-O", "^has_journal,^resize_inode,^metadata_csum,uninit_bg,sparse_super2",
		"-E", fmt.Sprintf("root_owner=%d:%d,nodiscard,lazy_itable_init=1,num_backup_sb=0", owner, owner), "/proc/self/fd/3")
	mkfs.ExtraFiles = []*os.File{file}
	if out, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, strings.TrimSpace(string(out)))
	}
	return nil
}

// makeLoopDisk gives the jail a sparse ext4 file in dir as its disk. The file has
// no name and the device clears itself, so both go when the sandbox does.
func (b *boot) makeLoopDisk(ctx context.Context, dir string, owner int) error {
	file, err := UnnamedFile(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := Format(ctx, file, b.jailSpec.DiskSize, b.jailSpec.Inodes, owner, image.ScratchLabel); err != nil {
		return err
	}
	device, err := attachLoop(file)
	if err != nil {
		return err
	}
	defer device.Close()

	fs, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(fs)
	err = errors.Join(unix.FsconfigSetString(fs, "source", device.Name()),
		unix.FsconfigSetFlag(fs, "noinit_itable"), unix.FsconfigSetFlag(fs, "nobarrier"), unix.FsconfigCreate(fs))
	if err != nil {
		return fmt.Errorf("mounting %s: %w", device.Name(), err)
	}
	mount, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return err
	}
	b.jailSpec.Disk = b.give(mount)
	if b.disk, err = unix.Openat(mount, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	return unix.Unlinkat(b.disk, "lost+found", unix.AT_REMOVEDIR)
}

func attachLoop(file *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Size: 4096}
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO
	for range 100 {
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("finding a loop device: %w", err)
		}
		device, err := os.OpenFile("/dev/loop"+strconv.Itoa(n), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		device.Close()
		if !errors.Is(err, unix.EBUSY) { // busy: another process took it first
			return nil, fmt.Errorf("setting up %s: %w", device.Name(), err)
		}
	}
	return nil, errors.New("every free loop device was taken by another process")
}

// discardLoopDisk stops the filesystem, so that unmounting it doesn't first write
// out data that nobody will read.
func discardLoopDisk(root int) {
	const shutdown, noFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	if root >= 0 {
		_ = unix.IoctlSetPointerInt(root, shutdown, noFlush) // it only saves time
	}
}
