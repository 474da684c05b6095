package sandbox

import (
	"github.com/berm-sandbox/berm/internal/api/command"
	"github.com/berm-sandbox/berm/internal/api/hostcopy"
)

// What a sandbox here has in common with one on a server.
type (
	// A Command is something to run.
	Command = command.Command
	// Running is what can be done with a [Process].
	Running = command.Running
	// A Result is how a command ended.
	Result = command.Result
	// A Copier is the host's end of copies.
	Copier = hostcopy.Copier
	// A Skip is what a copy left out.
	Skip = hostcopy.Skip
)

// Why a command ended, and berm's own exit statuses.
const (
	Exited  = command.Exited
	Signal  = command.Signal
	Timeout = command.Timeout
	Memory  = command.Memory
	Output  = command.Output
	Lost    = command.Lost

	StatusTimeout       = command.StatusTimeout
	StatusFailed        = command.StatusFailed
	StatusNotExecutable = command.StatusNotExecutable
	StatusNotFound      = command.StatusNotFound
	StatusSignal        = command.StatusSignal
)

// ErrClosed is why a sandbox that was closed has ended.
var ErrClosed = command.ErrClosed
