package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/image"
)

const sudoForOneUser = `#!/bin/sh
echo "sudo: this sandbox has one uid. On the host, ` + idmap.Remedy + `, then get the image again." >&2
exit 1
`

// mountPoints get filesystems of the sandbox's own. A link in their place could lead
// a mount elsewhere.
var mountPoints = []string{"dev", "proc", "sys"}

// reserved starts the top-level names at which tiers put files of their own.
const reserved = ".berm"

// Adapt gives the finished tree what a sandbox needs.
func (t *Tree) Adapt() error {
	var errs []error
	do := func(err error) { errs = append(errs, err) }

	do(t.folder("/", 0o755, 0))
	top, err := os.ReadDir("/")
	do(err)
	for _, entry := range top {
		if strings.HasPrefix(entry.Name(), reserved) {
			do(t.remove("/" + entry.Name()))
		}
	}
	for _, name := range mountPoints {
		do(t.remove("/" + name))
		do(t.folder("/"+name, 0o755, 0))
	}
	do(t.folder("/tmp", 0o1777, 0))
	for _, name := range []string{"/etc", "/home", "/run", "/var"} {
		do(t.ensure(name, 0o755))
	}
	do(t.ensure("/root", 0o700))
	do(t.folder("/var/tmp", 0o1777, 0))
	do(t.folder(image.Home, 0o755, image.UserID))

	shell := "/bin/sh"
	if isFile("/bin/bash") {
		shell = "/bin/bash"
	}
	do(t.addAccounts("/etc/passwd", "root:x:0:0:root:/root:"+shell,
		fmt.Sprintf("%s:x:%d:%[2]d:%[1]s:%[3]s:%[4]s", image.User, image.UserID, image.Home, shell)))
	do(t.addAccounts("/etc/group", "root:x:0:", fmt.Sprintf("%s:x:%d:", image.User, image.UserID)))

	do(t.file("/etc/hosts", 0o644, image.Hosts))
	do(t.file("/etc/hostname", 0o644, image.Machine+"\n"))
	do(t.remove("/etc/resolv.conf"))
	if !isFile("/etc/gitconfig") {
		do(t.file("/etc/gitconfig", 0o644, image.GitConfig))
	}
	for _, sudo := range []string{"/usr/local/bin/sudo", "/usr/bin/sudo", "/bin/sudo"} {
		if t.OneUser && isFile(sudo) {
			do(t.file(sudo, 0o755, sudoForOneUser))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("preparing the image for sandboxes: %w", err)
	}
	return nil
}

func (t *Tree) folder(name string, mode int64, owner int) error {
	return t.create(name, &tar.Header{Typeflag: tar.TypeDir, Mode: mode, Uid: owner, Gid: owner, ModTime: time.Now()}, nil)
}

// ensure makes a folder, unless there is one, or a link to one that a sandbox will see.
func (t *Tree) ensure(name string, mode int64) error {
	found, err := resolve(name, nil)
	if top, _, _ := strings.Cut(strings.TrimPrefix(found, "/"), "/"); err != nil || top == "" || slices.Contains(mountPoints, top) {
		return t.folder(name, mode, 0)
	}
	return nil
}

func (t *Tree) file(name string, mode int64, text string) error {
	return t.create(name, &tar.Header{Typeflag: tar.TypeReg, Mode: mode, ModTime: time.Now()}, strings.NewReader(text))
}

// addAccounts sees that a passwd or group file has a line for root, and the given one
// for the user. That goes before any other with its id, since lookups take the first.
func (t *Tree) addAccounts(name, root, user string) error {
	lines, err := readLines(name)
	if err != nil {
		return err
	}
	has := func(field int, value string) func(string) bool {
		return func(line string) bool {
			fields := strings.Split(strings.TrimSpace(line), ":")
			return len(fields) > field && fields[field] == value
		}
	}
	lines = slices.DeleteFunc(lines, has(0, image.User))
	if !slices.ContainsFunc(lines, has(0, "root")) {
		lines = slices.Insert(lines, 0, root)
	}
	at := slices.IndexFunc(lines, has(2, strconv.Itoa(image.UserID)))
	if at < 0 {
		at = len(lines)
	}
	return t.file(name, 0o644, strings.Join(slices.Insert(lines, at, user), "\n")+"\n")
}

// Environment returns the variables in /etc/environment, which is where a root
// filesystem with no configuration of its own keeps them.
func Environment() ([]string, error) {
	lines, err := readLines("/etc/environment")
	var env []string
	for _, line := range lines {
		name, value, ok := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		if ok && !strings.HasPrefix(name, "#") {
			env = append(env, name+"="+strings.Trim(value, `"'`))
		}
	}
	return env, err
}

// readLines returns no lines for what isn't a regular file.
func readLines(name string) ([]string, error) {
	const most = 4 << 20
	if !isFile(name) {
		return nil, nil
	}
	if info, err := os.Stat(name); err == nil && info.Size() > most {
		return nil, fmt.Errorf("%s is larger than %s", name, Size(most))
	}
	text, err := os.ReadFile(name)
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' }), err
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}
