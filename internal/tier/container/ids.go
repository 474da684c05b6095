package container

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

	"github.com/berm-sandbox/berm/internal/hint"
	"github.com/berm-sandbox/berm/internal/image"
)

// As root, sandbox n gets the ids from firstID + n*idsEach. The range is one that
// neither useradd nor systemd gives out.
const (
	firstID = 0x7000_0000
	idsEach = 1 << 16
)

type ids struct {
	base    int // the host's id for the sandbox's root, when berm is root
	oneUser bool
}

// privileged reports whether berm is the host's root, and not just root in a
// user namespace of somebody's.
var privileged = sync.OnceValue(func() bool {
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

// mapIDs gives the process's user namespace its accounts.
func mapIDs(ctx context.Context, pid, slot int) (ids, error) {
	if privileged() {
		base := firstID + slot*idsEach
		line := fmt.Sprintln(0, base, idsEach)
		err := writeMaps(pid, line, line)
		if err != nil {
			err = hint.With(fmt.Errorf("as root, berm needs the ids from %d up: %w", firstID, err),
				"If berm is in a user namespace that lacks them, run it as an ordinary account.")
		}
		return ids{base: base}, err
	}
	if mapped, err := mapSubordinate(ctx, pid); mapped || err != nil {
		return ids{}, err
	}
	if err := os.WriteFile(procFile(pid, "setgroups"), []byte("deny"), 0); err != nil {
		return ids{}, err
	}
	return ids{oneUser: true}, writeMaps(pid, fmt.Sprintln(image.UserID, os.Geteuid(), 1), fmt.Sprintln(image.UserID, os.Getegid(), 1))
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func writeMaps(pid int, uids, gids string) error {
	if err := os.WriteFile(procFile(pid, "uid_map"), []byte(uids), 0); err != nil {
		return err
	}
	return os.WriteFile(procFile(pid, "gid_map"), []byte(gids), 0)
}

// mapSubordinate maps the sandbox's user to the caller, so that it can read the
// caller's mounts, and its other accounts to the caller's subordinate ids. It
// reports false, having changed nothing, where those aren't set up.
func mapSubordinate(ctx context.Context, pid int) (bool, error) {
	uids, gids := subordinate("/etc/subuid"), subordinate("/etc/subgid")
	if uids == 0 || gids == 0 {
		return false, nil
	}
	run := func(tool string, own, first int) error {
		const u = image.UserID
		args := strings.Fields(fmt.Sprintln(pid, 0, first, u, u, own, 1, u+1, first+u, idsEach-u-1))
		if out, err := exec.CommandContext(ctx, tool, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", tool, err, strings.TrimSpace(string(out)))
		}
		return nil
	}
	gidDone := make(chan error)
	go func() { gidDone <- run("newgidmap", os.Getegid(), gids) }()
	uidErr, gidErr := run("newuidmap", os.Geteuid(), uids), <-gidDone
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
		if count, _ := strconv.Atoi(f[2]); count >= idsEach-1 {
			return first
		}
	}
	return 0
}
