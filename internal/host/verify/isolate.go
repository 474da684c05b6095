package verify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// rerunIsolated runs this program again, in network and IPC namespaces of its own.
func rerunIsolated(ctx context.Context, args []string) (results []Result, _ error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Env = append(os.Environ(), "HTTPS_PROXY=", "https_proxy=") // there is no way to it
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWIPC, Pdeathsig: unix.SIGTERM}
	if !idmap.Privileged() { // the account stays itself, so that berm does as it would outside
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	cmd.SysProcAttr = attr

	runtime.LockOSThread() // Pdeathsig comes when the thread ends
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return nil, errhint.With(fmt.Errorf("making a sealed namespace: %w", err), "Run it as an account that may make a network namespace.")
	} else if err := cmd.Wait(); err != nil {
		said := strings.TrimPrefix(strings.TrimSpace(stderr.String()), "berm: ")
		return nil, cmp.Or(context.Cause(ctx), errors.New(cmp.Or(said, err.Error())))
	}
	err = json.Unmarshal(stdout.Bytes(), &results)
	return results, err
}

// RunIsolated is the half of [Run] that is in the sealed namespace. It takes over the process's
// resolver, and writes a tier's results to w.
func RunIsolated(ctx context.Context, name plan.Tier, w io.Writer) error {
	t, err := newTierRun(ctx, name)
	if err != nil {
		return err
	}
	results := t.runAll(checks())
	if err := cmp.Or(t.close(), context.Cause(ctx)); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(results)
}

// loopbackOnly brings that up, having made sure that nothing could leave if every guard failed.
func loopbackOnly() error {
	devices, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, d := range devices {
		if d.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			return fmt.Errorf("the checks run only with no route out, and here there is the device %s", d.Name)
		}
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		return fmt.Errorf("bringing up the sealed namespace's loopback: %w", err)
	}
	return nil
}
