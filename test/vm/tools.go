package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// A tool is a program on the host and the Debian package that has it.
type tool struct{ program, pkg string }

func init() {
	// The parent-death signal follows the thread that started the child, so
	// children are started from one that lasts as long as the process.
	runtime.LockOSThread()
	// An ordinary Debian account's PATH lacks mke2fs and chroot.
	_ = os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
}

func requireTools(tools ...tool) error {
	var programs, packages []string
	for _, t := range tools {
		if _, err := exec.LookPath(t.program); err != nil {
			programs = append(programs, t.program)
			packages = append(packages, t.pkg)
		}
	}
	if programs == nil {
		return nil
	}
	return fmt.Errorf("not found: %s.\n  On Debian: apt-get install --no-install-recommends %s",
		strings.Join(programs, ", "), strings.Join(packages, " "))
}

// child is a command that dies with the rig, even if the rig is killed. Start
// it from the main goroutine.
func child(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// tail is the end of a log, indented to go in an error.
func tail(text []byte) string {
	if len(text) == 0 {
		return "  (none)"
	}
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "\r", "")), "\n")
	return "  | " + strings.Join(lines[max(0, len(lines)-60):], "\n  | ")
}

func since(start time.Time) time.Duration {
	return time.Since(start).Round(100 * time.Millisecond)
}
