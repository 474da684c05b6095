package probe

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

func env([]string) error {
	_, err := fmt.Println(strings.Join(os.Environ(), "\n"))
	return err
}

func self([]string) error {
	var caps [2]unix.CapUserData
	var core unix.Rlimit
	must(0, unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]))
	must(0, unix.Getrlimit(unix.RLIMIT_CORE, &core))
	return json.NewEncoder(os.Stdout).Encode(probespec.Self{
		UID: os.Geteuid(), Capabilities: uint64(caps[1].Permitted)<<32 | uint64(caps[0].Permitted), CoreLimit: core.Max,
		NoNewPrivs: must(unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)) == 1, Hostname: must(os.Hostname()),
	})
}

// lingers reports whether a folder of /proc is that of "linger NAME".
func lingers(dir, name string) (bool, error) {
	line, err := os.ReadFile(dir + "/cmdline")
	return strings.HasSuffix(string(line), "\x00linger\x00"+name+"\x00"), err
}

func find(a []string) error {
	must(os.Stat("/proc/self"))
	for _, dir := range must(filepath.Glob("/proc/[0-9]*")) {
		if found, _ := lingers(dir, a[0]); found {
			return nil
		}
	}
	return unix.ESRCH
}

// signal sends the null signal, which is not delivered, to the pid of "linger NAME".
func signal(a []string) error {
	if same, err := lingers("/proc/"+a[0], a[1]); err == nil && !same {
		return fmt.Errorf("that number is another process's here: %w", unix.ESRCH)
	}
	return unix.Kill(number(a[0]), 0)
}

// openParent opens the memory of the process that started the probe, and touches none of it.
func openParent([]string) error {
	dir := fmt.Sprint("/proc/", os.Getppid())
	must(os.Stat(dir))
	f, err := os.Open(dir + "/mem")
	if err != nil {
		return err
	}
	return f.Close()
}

// segment looks up System V shared memory, by its key and flags.
func segment(a []string) error {
	_, err := unix.SysvShmGet(number(a[0]), 1, number(a[1]))
	return err
}

// linger is a canary process, with an abstract socket of its name. It closes stdout once it listens.
func linger(a []string) error {
	l := must(net.Listen("unix", "@"+a[0]))
	fmt.Println(os.Getpid())
	os.Stdout.Close()
	go probespec.Echo(l, func(string) {})
	time.Sleep(time.Hour)
	return nil
}

// detach leaves such a process behind, in a session of its own, and prints its pid.
func detach(a []string) error {
	cmd := exec.Command(must(os.Executable()), "linger", a[0])
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out := must(cmd.StdoutPipe())
	must(0, cmd.Start())
	var pid int
	must(fmt.Fscan(out, &pid))
	_, err := fmt.Println(pid)
	return err
}

// call makes a system call, whose number and five arguments are all numbers.
func call(a []string) error {
	n := func(i int) uintptr { return uintptr(number(a[i])) }
	if _, _, errno := unix.Syscall6(n(0), n(1), n(2), n(3), n(4), n(5), 0); errno != 0 {
		return errno
	}
	return nil
}
