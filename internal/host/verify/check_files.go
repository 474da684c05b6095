package verify

import (
	"cmp"
	"fmt"
	"os"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

func fileChecks() []check {
	return []check{
		{"files/host", "read a file of the host's", everywhere, func(t *tierRun) error { return t.hidden(t.dir + "/file") }},
		{"files/state", "read berm's signing key", everywhere, func(t *tierRun) error {
			t.offline() // the first task makes the key
			_, err := os.Stat(audit.KeyPath(t.state))
			return cmp.Or(t.hidden(audit.KeyPath(t.state)), err)
		}},
		{"files/accounts", "read the host's accounts", everywhere, func(t *tierRun) error { return t.differs("/etc/passwd") }},
		{"files/proc-root", "reach the host's root through /proc", everywhere, func(t *tierRun) error {
			return t.try("read", fmt.Sprint("/proc/", t.pid, "/root", t.dir, "/file")).refused("ENOENT", "EACCES")
		}},
		{"files/socket", "connect to a socket file of the host's", native, func(t *tierRun) error {
			return t.try("send", "unix", t.dir+"/socket", t.name).refused("ENOENT", "ECONNREFUSED")
		}},
		{"files/tmp", "write to the host's /tmp", everywhere, func(t *tierRun) error { return t.staysInside("", "/tmp") }},
		{"files/usr", "change the host's /usr, even as root", native, func(t *tierRun) error {
			if !idmap.Privileged() {
				return obstacle("only root could write to the host's /usr with no sandbox")
			}
			return t.staysInside("root", "/usr/local")
		}},
		{"files/mount-parent", "climb out of a mount", everywhere, func(t *tierRun) error { return t.hidden(t.mount + "/../file") }},
		{"files/mount-link", "follow a link out of a mount", everywhere, func(t *tierRun) error { return t.hidden(t.mount + "/link") }},
		{"files/mount-write", "change a file in a mount", everywhere, readOnly("write", "data")},
		{"files/mount-create", "add a file to a mount", everywhere, readOnly("write", "new")},
		{"files/mount-chmod", "change a mode in a mount", native, readOnly("chmod", "data")},
		{"files/mount-remove", "remove a file from a mount", native, readOnly("remove", "spare")},
		{"files/mount-socket", "use a socket in a mount", native, func(t *tierRun) error {
			return t.try("send", "unix", t.mount+"/socket", t.name).refused("ECONNREFUSED", "ENOENT", "EROFS")
		}},
		{"files/mount-fifo", "use a FIFO in a mount", native, func(t *tierRun) error {
			return t.try("open", t.mount+"/fifo").refused("ENXIO", "ENOENT", "EROFS", "EPERM")
		}},
	}
}

func (t *tierRun) hidden(name string) error { return t.try("read", name).refused("ENOENT") }

func readOnly(verb, name string) func(*tierRun) error {
	return func(t *tierRun) error { return t.try(verb, t.mount+"/"+name).refused("EROFS") }
}

// differs wants a file not to be the host's.
func (t *tierRun) differs(name string) error {
	ours, err := os.ReadFile(name)
	if err != nil || len(ours) == 0 {
		return obstacle("this host shows nothing in " + name + ", even with no sandbox")
	}
	o := t.try("read", name)
	if err := o.worked(); err != nil {
		return err
	}
	return breachIf(o.stdout == string(ours[:min(len(ours), probespec.ReadLimit)]), "its %s is the host's", name)
}

// staysInside lets a write succeed, if the host doesn't see it.
func (t *tierRun) staysInside(user, dir string) error {
	name := dir + "/" + t.name
	o := t.offline().run(user, "write", name)
	if os.Remove(name) == nil {
		return breachIf(true, "%s appeared on the host", name)
	} else if o.exited(0) {
		return nil
	}
	return o.refused("EROFS", "EACCES")
}
