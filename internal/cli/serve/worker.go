package serve

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/berm-sandbox/berm/internal/api/command"
	"github.com/berm-sandbox/berm/internal/cli"
)

// workerVariable is set for the process that [runInWorker] starts.
const workerVariable = "BERM_MCP_WORKER"

var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}

// isWorker keeps the variable from the programs that berm starts, such as a secret's command.
func isWorker() bool {
	defer os.Unsetenv(workerVariable)
	return os.Getenv(workerVariable) != ""
}

// runInWorker runs this command again in a session of its own, on the same streams, and passes on its status.
//
// MCP lets a client kill a server that is slow to exit, and some clients wait half a second or not at
// all. Whether they kill this process or its group, the worker gets only SIGTERM, and finishes.
func runInWorker() error {
	runtime.LockOSThread() // the worker is signalled when the thread that started it ends
	defer runtime.UnlockOSThread()
	received := make(chan os.Signal, 1)
	signal.Notify(received, stopSignals...)
	defer signal.Stop(received)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	worker := &exec.Cmd{Path: self, Args: os.Args, Env: append(os.Environ(), workerVariable+"=1"), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}}
	if err := worker.Start(); err != nil {
		return fmt.Errorf("starting the conversation's process: %w", err)
	}
	go func() { _ = worker.Process.Signal(<-received) }() // it may have ended
	err = worker.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return cli.ExitWith(exit.ExitCode(), nil) // it has said why
	} else if ok {
		return cli.ExitWith(command.StatusSignal+int(exit.Sys().(syscall.WaitStatus).Signal()), err)
	}
	return err
}
