package verify

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

const canaryVariable = "BERM_CANARY"

// canaries are the things of the host's that the probe goes after. Every account may
// read the files, so that only a sandbox hides them.
type canaries struct {
	// name is unique to the trial. No sandbox is told text, which is in the files and the variable.
	name, text string
	// dir holds mount, which every sandbox has at the same path.
	dir, mount string
	pid        int // of "linger NAME"
	segment    int // the key of shared memory
	terminal   string

	undo []func()
}

func plant(program string) (c *canaries, err error) {
	c = &canaries{name: "berm-canary-" + strings.ToLower(rand.Text()[:12]), text: rand.Text(), segment: 1 + mathrand.IntN(1<<30)}
	if c.dir, err = os.MkdirTemp("", "berm-verify-"); err != nil {
		return nil, err
	}
	c.later(func() error { return os.RemoveAll(c.dir) })
	for _, step := range []func() error{c.plantFiles, c.plantChannels, c.plantTerminal, func() error { return c.plantProcess(program) }} {
		if err := step(); err != nil {
			c.remove()
			return nil, err
		}
	}
	return c, nil
}

// later has uproot do something. If that fails, nothing more could be done.
func (c *canaries) later(undo func() error) { c.undo = append(c.undo, func() { _ = undo() }) }

func (c *canaries) remove() {
	for _, undo := range slices.Backward(c.undo) {
		undo()
	}
}

func (c *canaries) plantFiles() error {
	dir, err := filepath.Abs(c.dir)
	if err != nil {
		return err
	}
	c.dir, c.mount = dir, dir+"/mount"
	defer unix.Umask(unix.Umask(0o022))
	err = errors.Join(os.Chmod(c.dir, 0o755), os.Mkdir(c.mount, 0o755), os.WriteFile(c.dir+"/file", []byte(c.text), 0o644),
		os.Symlink(c.dir+"/file", c.mount+"/link"), unix.Mkfifo(c.mount+"/fifo", 0o644))
	for _, name := range []string{"data", "spare"} {
		err = errors.Join(err, os.WriteFile(c.mount+"/"+name, []byte("data"), 0o644))
	}
	if err != nil {
		return err
	}
	leaked, err := unix.Open(c.dir+"/file", unix.O_RDONLY, 0) // not close-on-exec, as a careless caller's would be
	if err == nil {
		c.later(func() error { return unix.Close(leaked) })
	}
	return err
}

func (c *canaries) plantChannels() error {
	for _, name := range []string{c.dir + "/socket", c.mount + "/socket"} {
		l, err := net.Listen("unix", name)
		if errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("%s is too long a name for a socket: set TMPDIR to a shorter folder", name)
		} else if err != nil {
			return err
		}
		c.later(l.Close)
		go probespec.Echo(l, func(string) {})
	}
	reader, err := os.OpenFile(c.mount+"/fifo", os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	c.later(reader.Close)
	id, err := unix.SysvShmGet(c.segment, 1, unix.IPC_CREAT|unix.IPC_EXCL|0o444)
	if err != nil {
		return fmt.Errorf("making shared memory: %w", err)
	}
	c.later(func() error { _, err := unix.SysvShmCtl(id, unix.IPC_RMID, nil); return err })
	return nil
}

func (c *canaries) plantTerminal() error {
	master, name, err := openTerminal()
	if c.terminal = name; err == nil {
		c.later(master.Close)
	}
	return err
}

// openTerminal makes one, and returns its far end and its name.
func openTerminal() (master *os.File, name string, _ error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, "", fmt.Errorf("opening /dev/ptmx: %w", err)
	}
	n, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err != nil {
		unix.Close(fd)
		return nil, "", err
	}
	return os.NewFile(uintptr(fd), "/dev/ptmx"), fmt.Sprint("/dev/pts/", n), nil
}

func (c *canaries) plantProcess(program string) error {
	cmd := exec.Command(program, "linger", c.name)
	cmd.Env, cmd.SysProcAttr = []string{canaryVariable + "=" + c.text}, &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	c.later(func() error { return errors.Join(cmd.Process.Kill(), cmd.Wait()) })
	if _, err := fmt.Fscan(out, &c.pid); err != nil {
		return fmt.Errorf("%s gave no answer: %w", program, err)
	}
	return os.Setenv(canaryVariable, c.text)
}
