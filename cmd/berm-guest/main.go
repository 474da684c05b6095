// The defaults would read cgroup files at every start, and again each second.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command berm-guest is process 1 of every sandbox. berm starts it; people don't.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"

	"github.com/berm-sandbox/berm/internal/insandbox/agent"
	"github.com/berm-sandbox/berm/internal/insandbox/setup"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// The main thread starts every command, which inherits that thread's state.
func init() { runtime.LockOSThread() }

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	// The guest kills every process that it can see, so it must not run but as process 1.
	first, verb := os.Getpid() == 1, strings.Join(os.Args[1:], " ")
	var stream io.ReadWriteCloser
	var facts agent.Environment
	var err error
	switch {
	case first && os.Args[0] == jailspec.VMInit:
		stream, facts, err = setup.EnterVM()
	case first && verb == jailspec.Argument:
		const socket = 0
		facts, err = setup.Enter(socket)
		stream = pollable(socket)
	case first && verb == jailspec.GVisorArgument:
		facts, err = setup.EnterGVisor()
		stream = guestwire.Pipes{R: pollable(0), W: pollable(1)}
	case first && verb == jailspec.PodArgument:
		stream, facts, err = setup.EnterPod(guestwire.Pipes{R: pollable(0), W: pollable(1)})
	case first && verb == jailspec.HoldArgument:
		return setup.HoldPod()
	case verb == jailspec.RunArgument:
		return setup.RunPod()
	case len(os.Args) == 3 && os.Args[1] == jailspec.InstallArgument:
		return setup.Install(os.Args[2])
	default:
		return errors.New("berm-guest runs inside a sandbox, where berm starts it. Try: berm run -- COMMAND")
	}
	if err != nil {
		return err
	}
	return agent.Main(stream, facts)
}

func pollable(fd int) *os.File {
	_ = syscall.SetNonblock(fd, true) // if it isn't open, using it says so
	return os.NewFile(uintptr(fd), "stream")
}
