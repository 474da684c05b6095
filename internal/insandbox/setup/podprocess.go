package setup

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// Install copies this program to a new file.
func Install(name string) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	unix.Umask(0)
	return os.WriteFile(name, self, 0o755)
}

// holder is in the pod's network namespace, which the workload is not.
var holder = &unix.SockaddrUnix{Name: "@berm"}

// holdMilliseconds is how long a pod waits for berm.
const holdMilliseconds = 5 * 60 * 1000

// HoldPod returns, and so ends the pod, when its one sandbox has ended or berm has not come for it.
func HoldPod() error {
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	if err := unix.Bind(listener, holder); err != nil {
		return err
	}
	if err := unix.Listen(listener, 0); err != nil {
		return err
	}
	if err := dropPrivileges(0); err != nil {
		return err
	}
	if await := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}; retryOnEINTR(func() (int, error) { return unix.Poll(await, holdMilliseconds) }) != 1 {
		return errors.New("berm did not come for this pod")
	}
	conn, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	if err := unix.Close(listener); err != nil {
		return err
	}
	_, err = unix.Write(conn, []byte{0})
	retryOnEINTR(func() (int, error) { return unix.Read(conn, make([]byte, 1)) })
	return err
}

func retryOnEINTR(call func() (int, error)) int {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n
		}
	}
}

// RunPod starts the guest in new namespaces, and returns when that has ended. A pod has only one.
// It must be called on a locked thread.
func RunPod() error {
	conn := -1
	err := await(func() (err error) {
		unix.Close(conn)
		conn, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return unix.Connect(conn, holder)
	})
	if err != nil || retryOnEINTR(func() (int, error) { return unix.Read(conn, make([]byte, 1)) }) != 1 {
		return errors.New("this is not a pod that waits for its sandbox")
	}
	if err := runSteps(
		step{"making the container's mounts private", func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}},
		step{"making a cgroup", vacateCgroup},
	); err != nil {
		return err
	}
	pid, err := syscall.ForkExec(os.Args[0], []string{"berm-guest", jailspec.PodArgument}, &syscall.ProcAttr{
		Env: append([]string{"GOMAXPROCS=1"}, os.Environ()...), Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}})
	if err == nil {
		err = dropPrivileges(0)
	}
	if err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	return awaitGuest(pid)
}
