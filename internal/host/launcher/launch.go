package launcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// launcher runs jobs on a thread that lasts as long as the process. The kernel
// kills a sandbox when the thread that forked it ends, not the process.
var launcher = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go serveLauncher(jobs, make(chan struct{}))
	return jobs
})

func serveLauncher(jobs <-chan func(), placed chan struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() {
		// The main thread's cgroup pays for the whole process's memory. Hold it until
		// another has been found.
		go serveLauncher(jobs, placed)
		<-placed
		runtime.UnlockOSThread()
		return
	}
	close(placed)
	for job := range jobs {
		job()
	}
}

func onLauncherThread(job func() error) error {
	done := make(chan error)
	launcher() <- func() { done <- job() }
	return <-done
}

// launch starts berm-guest in new namespaces, where it waits for its spec.
func (b *boot) launch() error {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	b.socket = sockets[0]
	_ = unix.SetsockoptInt(sockets[1], unix.SOL_SOCKET, unix.SO_SNDBUF, guestwire.Window) // for speed, as far as the host allows
	defer unix.Close(sockets[1])
	// Nobody reads this until the guest has died, so a full one must not block it.
	var stderr [2]int
	if err := unix.Pipe2(stderr[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return err
	}
	b.stderr = stderr[0]
	defer unix.Close(stderr[1])

	fork := func(cgroupFD int) (err error) {
		b.pid, err = forkGuest(b.program, sockets[1], stderr[1], &syscall.SysProcAttr{
			Cloneflags:  namespaces,
			AmbientCaps: jailspec.Capabilities(b.Runsc != nil), // its uid isn't mapped yet, so exec would drop them
			UseCgroupFD: cgroupFD >= 0,
			CgroupFD:    cgroupFD,
		})
		return err
	}
	return onLauncherThread(func() error {
		if b.group == nil {
			return fork(-1)
		}
		return b.group.Start(fork)
	})
}

// forkGuest must be called on the launcher.
//
// The guest is run by its path, so that it comes from a mount of its own
// namespace, which the jail makes read-only. The path is relative, since root
// loses its way into other people's homes in a new user namespace.
func forkGuest(guest string, socket, stderr int, attr *syscall.SysProcAttr) (int, error) {
	if err := unix.Unshare(unix.CLONE_FS); err != nil { // this thread's directory is now its own
		return 0, err
	}
	if err := unix.Chdir(filepath.Dir(guest)); err != nil {
		return 0, err
	}
	defer unix.Chdir("/")                                                         //nolint:errcheck // only so as not to keep a filesystem busy
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(jailspec.StartSlack), 0, 0, 0) // it only saves time
	defer unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0)                          //nolint:errcheck // likewise
	attr.Setsid, attr.Pdeathsig = true, unix.SIGKILL
	// Go gives up vfork for a user namespace, in case the child must wait for its id
	// maps. Ours doesn't, and a real fork costs as much as berm's memory is large.
	attr.Cloneflags |= unix.CLONE_VM | unix.CLONE_VFORK
	pid, err := syscall.ForkExec("./"+filepath.Base(guest), []string{"berm-guest", jailspec.Argument}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"}, // it mostly waits, and each processor costs threads and memory
		Files: []uintptr{uintptr(socket), uintptr(stderr), uintptr(stderr)},
		Sys:   attr,
	})
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOEXEC) {
		err = fmt.Errorf("running %s: %w", guest, err)
	}
	return pid, err
}

// killGuest kills and reaps process 1 of a namespace, and so all the others.
func killGuest(pid int) {
	_ = unix.Kill(pid, unix.SIGKILL) // it is our child, so the pid is still its own
	for {
		if _, err := unix.Wait4(pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
