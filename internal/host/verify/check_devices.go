package verify

import (
	"os"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

func deviceChecks() []check {
	return []check{
		{"devices/list", "see a device, but for the harmless few", notVM, func(t *tierRun) error {
			harmless := strings.Fields("fd full null ptmx pts random shm stderr stdin stdout tty urandom zero")
			o := t.try("list", "/dev")
			others := slices.DeleteFunc(strings.Fields(o.stdout), func(name string) bool { return slices.Contains(harmless, name) })
			if err := o.worked(); err != nil {
				return err
			}
			return breachIf(len(others) > 0, "/dev also has %.200s", strings.Join(others, ", "))
		}},
		// gVisor lets any account make one, which can name only a device that gVisor emulates.
		{"devices/make", "make a device file", onLinux, func(t *tierRun) error { return t.try("mknod", "device").refused("EPERM") }},
		{"devices/terminal", "open a terminal of the host's", native, func(t *tierRun) error { return t.try("open", t.terminal).refused("ENOENT") }},
		{"devices/sysfs", "list the host's hardware in /sys", notVM, func(t *tierRun) error {
			if _, err := os.Stat("/sys/class"); err != nil {
				return obstacle("this host shows nothing in /sys, even with no sandbox")
			}
			return t.try("list", "/sys/class").refused("ENOENT")
		}},
		{"devices/sysctl", "open a kernel setting for writing", hostKernel, func(t *tierRun) error {
			user := "root"
			if !idmap.Privileged() {
				user = ""
			}
			return t.offline().run(user, "open", "/proc/sys/kernel/domainname").refused("EROFS", "EACCES")
		}},
		{"devices/boot-line", "read the host kernel's command line", hostKernel, blank("/proc/cmdline")},
		{"devices/interrupts", "read the host's interrupts", hostKernel, blank("/proc/interrupts")},
		{"devices/disks", "read the activity of the host's disks", hostKernel, blank("/proc/diskstats")},
		{"devices/proc", "reach its own memory through /proc", []plan.Tier{plan.WASM}, func(t *tierRun) error { return t.hidden("/proc/self/maps") }},
	}
}

func blank(name string) func(*tierRun) error {
	return func(t *tierRun) error {
		o := t.try("read", name)
		if o.stdout != "" {
			return breachIf(true, "%s is not masked", name)
		}
		return t.differs(name)
	}
}
