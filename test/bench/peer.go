package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	sandboxPath = "PATH=/usr/bin:/bin"

	// runLimit turns a hang into an error.
	runLimit = 4 * time.Minute
)

// usrLinks are the links into /usr that a root made of /usr alone needs.
var usrLinks = []string{"bin", "sbin", "lib", "lib64"}

// A peer is one way to run a command: berm, or something to compare it with.
type peer struct {
	name    string
	version string
	prefix  []string // What goes before the command.
	env     []string
}

func noSandbox() peer {
	return peer{name: "no sandbox", env: []string{sandboxPath}}
}

func bermPeer(program, dir string) (peer, error) {
	path, version, err := findProgram(program, "run `make build`, or name it with -berm")
	return peer{
		name: "berm", version: version, prefix: []string{path, "run", "--"},
		// Without root, berm finds systemd through the caller's environment.
		env: append(os.Environ(), "BERM_HOME="+filepath.Join(dir, "berm")),
	}, err
}

func bubblewrapPeer() (peer, error) {
	path, version, err := findProgram("bwrap", "on Debian: apt-get install bubblewrap")
	prefix := []string{
		path, "--unshare-all", "--die-with-parent", "--new-session",
		"--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev",
	}
	for _, name := range usrLinks {
		prefix = append(prefix, "--symlink", "usr/"+name, "/"+name)
	}
	return peer{name: "bubblewrap", version: version, prefix: append(prefix, "--"), env: []string{sandboxPath}}, err
}

func findProgram(program, remedy string) (path, version string, err error) {
	if path, err = exec.LookPath(program); err != nil {
		return "", "", fmt.Errorf("%w; %s", err, remedy)
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", "", err
	}
	out, err := exec.Command(path, "--version").Output()
	if err != nil {
		return "", "", fmt.Errorf("%s --version: %w", path, err)
	}
	version, _, _ = strings.Cut(string(out), "\n")
	return path, version, nil
}

// with adds flags, before the "--" that ends the prefix.
func (p peer) with(flags ...string) peer {
	p.prefix = slices.Insert(slices.Clone(p.prefix), len(p.prefix)-1, flags...)
	return p
}

// A run is one command under one peer.
type run struct {
	*exec.Cmd
	peer   string
	stderr bytes.Buffer
	cancel context.CancelFunc // Asks the peer to stop, so that it can clean up.
}

func (p peer) command(ctx context.Context, args ...string) *run {
	return p.commandFor(ctx, runLimit, args...)
}

func (p peer) commandFor(ctx context.Context, limit time.Duration, args ...string) *run {
	args = slices.Concat(p.prefix, args)
	ctx, cancel := context.WithTimeout(ctx, limit)
	r := &run{Cmd: exec.CommandContext(ctx, args[0], args[1:]...), peer: p.name, cancel: cancel}
	r.Env = p.env
	r.Stderr = &r.stderr
	r.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	r.Cancel = func() error { return r.Process.Signal(syscall.SIGTERM) }
	r.WaitDelay = 30 * time.Second
	return r
}

// wait also waits for the end of stderr, as a caller that captures it would.
func (r *run) wait() error {
	defer r.cancel()
	if err := r.Wait(); err != nil {
		return fmt.Errorf("%s: %w\n%s", r.peer, err, r.stderr.Bytes())
	}
	return nil
}

func (r *run) timed() (time.Duration, error) {
	start := time.Now()
	if err := r.Start(); err != nil {
		return 0, err
	}
	err := r.wait()
	return time.Since(start), err
}
