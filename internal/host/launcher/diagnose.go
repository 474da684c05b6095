package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

const cgroupRemedy = `For a cgroup: on a host with cgroup v2 and systemd, log in as this account (su and sudo -u don't),
or run berm in a service with Delegate=yes. On cgroup v1, run it as root.`

// refusals are how a host says that it doesn't let berm make a sandbox.
var refusals = []unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSYS, unix.ENOSPC}

// diagnose adds a remedy to a failure to start, if the host's settings suggest one.
func diagnose(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok && slices.Contains(refusals, errno) {
		return withRemedy(err)
	}
	return err
}

func withRemedy(err error) error {
	if !kernelAtLeast(5, 12) {
		return errhint.With(err, "berm needs Linux 5.12 or later.")
	}
	self, _ := os.Executable()
	return errhint.With(err, remedies(os.DirFS("/"), self, idmap.Privileged())...)
}

// remedies say how to get user namespaces on a host that forbids them.
func remedies(host fs.FS, berm string, root bool) (list []string) {
	read := func(name string) string {
		text, _ := fs.ReadFile(host, name)
		return strings.TrimSpace(string(text))
	}
	exists := func(name string) bool {
		_, err := fs.Stat(host, name)
		return err == nil
	}
	if read("proc/sys/user/max_user_namespaces") == "0" {
		list = append(list, "User namespaces are turned off here. Turn them on:\n  sudo sysctl -w user.max_user_namespaces=15000")
	}
	if !root && read("proc/sys/kernel/unprivileged_userns_clone") == "0" {
		list = append(list, "Only root may make user namespaces here. Allow everyone:\n  sudo sysctl -w kernel.unprivileged_userns_clone=1")
	}
	if !root && read("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" {
		// printf, as a here-document would not survive the indentation of this message.
		profile := []string{"printf", `%s\n`, "abi <abi/4.0>,", fmt.Sprintf("profile berm %q flags=(unconfined) {", berm), "  userns,", "}"}
		list = append(list, "AppArmor keeps user namespaces from programs that have no profile, as on Ubuntu 24.04. Give berm one:\n"+
			"  "+termsafe.Command(profile)+" | sudo tee /etc/apparmor.d/berm\n"+
			"  sudo apparmor_parser -r /etc/apparmor.d/berm")
	}
	if exists(".dockerenv") || exists("run/.containerenv") {
		list = append(list, "This looks like a container, which by default forbids user namespaces and a new /proc. Start it with:\n"+
			"  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined")
	}
	return list
}

func kernelAtLeast(major, minor int) bool {
	var name unix.Utsname
	var haveMajor, haveMinor int
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &haveMajor, &haveMinor)
	}
	return haveMajor > major || haveMajor == major && haveMinor >= minor
}
