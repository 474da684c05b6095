package setup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// userID is the sandbox's user's, as in package idmap, which the guest is too thin to link.
const userID = 1000

const belowRunscVolume = "/fuse"

// openVolumes makes a detached FUSE mount for each volume, and sends the host the other end. Only a
// process in the mount's user namespace can open that.
func (j *jail) openVolumes() error {
	for range j.Volumes {
		mount, err := j.openVolume()
		if err != nil {
			return fmt.Errorf("mounting a volume with FUSE: %w", err)
		}
		j.volumes = append(j.volumes, mount)
	}
	return nil
}

func (j *jail) openVolume() (int, error) {
	device, err := unix.Open(jailspec.FUSEDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(device) // so that the mount fails, and doesn't hang, once berm has gone
	fs, err := j.keep(unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC))
	if err != nil {
		return -1, err
	}
	gvisor, owner := len(j.Runsc.Command) > 0, "0"
	if j.OneUser && !gvisor {
		owner = strconv.Itoa(userID)
	}
	for key, value := range map[string]string{"source": "volume", "fd": strconv.Itoa(device), "rootmode": "40000", "user_id": owner, "group_id": owner} {
		err = errors.Join(err, unix.FsconfigSetString(fs, key, value))
	}
	if !gvisor { // which checks permissions itself
		err = errors.Join(err, unix.FsconfigSetFlag(fs, "default_permissions"))
	}
	if err := errors.Join(err, unix.FsconfigSetFlag(fs, "allow_other"), unix.FsconfigCreate(fs)); err != nil {
		return -1, err
	}
	mount, err := j.keep(unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOATIME))
	if err != nil {
		return -1, err
	}
	return mount, unix.Sendmsg(j.fd(j.VolumeSocket), []byte{0}, unix.UnixRights(device), nil, unix.MSG_NOSIGNAL)
}

// placeVolumes must come after the pivot.
func (j *jail) placeVolumes() error {
	for i, target := range j.Volumes {
		if len(j.Runsc.Command) > 0 {
			target = jailspec.RunscVolume(i) + belowRunscVolume
		}
		err := makeVolumePlace(target, j.OneUser)
		if err == nil {
			err = attach(j.volumes[i], target)
		}
		if err != nil {
			return fmt.Errorf("mounting a volume at %s: %w", target, err)
		}
	}
	return nil
}

// linkVolumes prepares the sandbox's root for runsc, and must be called within that.
func (j *jail) linkVolumes() error {
	for i, target := range j.Volumes {
		err := makeVolumePlace(target, j.OneUser)
		if err == nil {
			err = unix.Symlink(target, jailspec.GVisorVolume(i))
		}
		if err != nil {
			return fmt.Errorf("mounting a volume at %s: %w", target, err)
		}
	}
	return nil
}

// placeVolumes covers the folder that runsc has mounted with the volume that is below it.
func (in *gvisor) placeVolumes() error {
	for i, target := range in.Volumes {
		if err := errors.Join(unix.Mount(target+belowRunscVolume, target, "", unix.MS_BIND, ""), unix.Unlink(jailspec.GVisorVolume(i))); err != nil {
			return fmt.Errorf("mounting a volume at %s: %w", target, err)
		}
	}
	return nil
}

// makeVolumePlace makes a folder, and gives the user those that it had to make above it.
func makeVolumePlace(target string, oneUser bool) error {
	var absent []string
	for dir := target; dir != "/"; dir = path.Dir(dir) {
		if _, err := os.Lstat(dir); errors.Is(err, unix.ENOENT) {
			absent = append(absent, dir)
		}
	}
	err := makePlace(target, unix.Stat_t{Mode: unix.S_IFDIR})
	for i := 0; i < len(absent) && err == nil && !oneUser; i++ {
		err = unix.Lchown(absent[i], userID, userID)
	}
	return err
}
