// The defaults would read cgroup files at every start, and again each second.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command berm-guest is process 1 of every sandbox. berm starts it; people don't.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/berm-sandbox/berm/internal/guest"
	"github.com/berm-sandbox/berm/internal/jail"
	"github.com/berm-sandbox/berm/internal/wire"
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
	if os.Getpid() == 1 && os.Args[0] == jail.VMInit {
		stream, facts, err := jail.Boot()
		if err != nil {
			return err
		}
		return guest.Main(stream, facts)
	}
	// It kills every process that it can see, so it must not run anywhere else.
	if os.Getpid() != 1 || len(os.Args) != 2 || os.Args[1] != jail.Argument && os.Args[1] != jail.InsideArgument {
		return errors.New("berm-guest runs inside a sandbox, where berm starts it. Try: berm run -- COMMAND")
	}
	if os.Args[1] == jail.InsideArgument {
		facts, err := jail.Settle()
		if err != nil {
			return err
		}
		return guest.Main(wire.Pipes{R: pollable(0), W: pollable(1)}, facts)
	}
	const socket = 0
	facts, err := jail.Enter(socket)
	if err != nil {
		return err
	}
	return guest.Main(pollable(socket), facts)
}

func pollable(fd int) *os.File {
	_ = syscall.SetNonblock(fd, true) // if it isn't open, using it says so
	return os.NewFile(uintptr(fd), "stream")
}
