// Package idmap gives a user namespace its accounts, as far as the caller's own
// rights go. It trusts /etc/subuid, /etc/subgid and the tools that apply them.
package idmap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"sync"

	"github.com/berm-sandbox/berm/internal/base/errhint"
)

const (
	// Count is how many uids, and gids, a namespace has, unless it has one.
	Count = 1 << 16
	// User is the id that an unprivileged caller has inside.
	User = 1000
	// First is where a privileged caller's ranges start: sandbox n has the ids from
	// First + n*Count. Neither useradd nor systemd gives those out.
	First = 0x7000_0000
)

// Remedy is how an unprivileged caller gets more than one id.
const Remedy = "install uidmap and give your account a range in /etc/subuid and /etc/subgid"

// A Map is how a namespace's ids were mapped.
type Map struct {
	// OneUser means that there is only the caller's id.
	OneUser bool
	// UID and GID are the host's ids for the namespace's root, if it has one.
	UID, GID int
}

// Privileged reports whether berm is the host's root, and not just root in a
// user namespace of somebody's.
var Privileged = sync.OnceValue(func() bool {
	if os.Geteuid() != 0 {
		return false
	}
	text, _ := os.ReadFile("/proc/self/uid_map")
	f := strings.Fields(string(text))
	for ; len(f) >= 3; f = f[3:] {
		if f[0] == "0" && f[1] != "0" {
			return false
		}
	}
	return true
})

// Apply maps the ids of the process's user namespace. A privileged caller gives it
// the host's from base up.
func Apply(ctx context.Context, pid, base int) (Map, error) { return apply(ctx, pid, base, User) }

// ApplyWithRoot is like [Apply], but if there is only one id, it is root's.
func ApplyWithRoot(ctx context.Context, pid, base int) (Map, error) { return apply(ctx, pid, base, 0) }

// ApplyOwn is like [ApplyWithRoot], but an unprivileged caller's id is the only one. Its
// rights to devices, which may come from an ACL, then hold inside.
func ApplyOwn(ctx context.Context, pid, base int) (Map, error) {
	if Privileged() {
		return Apply(ctx, pid, base)
	}
	return applyOne(pid, 0)
}

func apply(ctx context.Context, pid, base, only int) (Map, error) {
	if Privileged() {
		line := fmt.Sprintln(0, base, Count)
		err := Write(pid, line, line)
		if err != nil {
			err = errhint.With(fmt.Errorf("as root, berm needs the ids from %d up: %w", base, err),
				"If berm is in a user namespace that lacks them, run it as an ordinary account.")
		}
		return Map{UID: base, GID: base}, err
	}
	m := Map{UID: subordinate("/etc/subuid"), GID: subordinate("/etc/subgid")}
	if mapped, err := m.mapSubordinate(ctx, pid); mapped || err != nil {
		return m, err
	}
	return applyOne(pid, only)
}

func applyOne(pid, only int) (Map, error) {
	if err := os.WriteFile(procFile(pid, "setgroups"), []byte("deny"), 0); err != nil {
		return Map{}, err
	}
	return Map{OneUser: true}, Write(pid, fmt.Sprintln(only, os.Geteuid(), 1), fmt.Sprintln(only, os.Getegid(), 1))
}

// Subordinate returns the map that [Apply] tries for an unprivileged caller. It
// starts no process, so it can't tell whether the tools would work.
func Subordinate() Map {
	m := Map{UID: subordinate("/etc/subuid"), GID: subordinate("/etc/subgid")}
	if m.UID == 0 || m.GID == 0 {
		return Map{OneUser: true}
	}
	if _, err := exec.LookPath("newuidmap"); err != nil {
		return Map{OneUser: true}
	}
	return m
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Write sets the maps of the process's user namespace.
func Write(pid int, uids, gids string) error {
	if err := os.WriteFile(procFile(pid, "uid_map"), []byte(uids), 0); err != nil {
		return err
	}
	return os.WriteFile(procFile(pid, "gid_map"), []byte(gids), 0)
}

// mapSubordinate maps the sandbox's user to the caller, so that it can read the
// caller's mounts, and its other accounts to the caller's subordinate ids. It
// reports false, having changed nothing, where those aren't set up.
func (m Map) mapSubordinate(ctx context.Context, pid int) (bool, error) {
	if m.UID == 0 || m.GID == 0 {
		return false, nil
	}
	run := func(tool string, own, first int) error {
		const u = User
		args := strings.Fields(fmt.Sprintln(pid, 0, first, u, u, own, 1, u+1, first+u, Count-u-1))
		if out, err := exec.CommandContext(ctx, tool, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", tool, err, strings.TrimSpace(string(out)))
		}
		return nil
	}
	gidDone := make(chan error)
	go func() { gidDone <- run("newgidmap", os.Getegid(), m.GID) }()
	uidErr, gidErr := run("newuidmap", os.Geteuid(), m.UID), <-gidDone
	if uidErr != nil && gidErr != nil { // not installed, or unable to gain their privilege
		return false, nil //nolint:nilerr // one uid will do
	}
	return true, errors.Join(uidErr, gidErr)
}

// subordinate returns the start of a large enough range of the caller's, or zero.
func subordinate(file string) int {
	text, _ := os.ReadFile(file)
	if len(text) == 0 {
		return 0
	}
	name := os.Getenv("USER")
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	for line := range strings.Lines(string(text)) {
		f := strings.Split(strings.TrimSpace(line), ":")
		if len(f) != 3 || f[0] != name && f[0] != strconv.Itoa(os.Geteuid()) {
			continue
		}
		first, _ := strconv.Atoi(f[1])
		if count, _ := strconv.Atoi(f[2]); count >= Count-1 {
			return first
		}
	}
	return 0
}
