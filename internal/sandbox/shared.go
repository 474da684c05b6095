package sandbox

import (
	"github.com/berm-sandbox/berm/internal/hostfs"
	"github.com/berm-sandbox/berm/internal/job"
)

// What a sandbox here has in common with one on a server.
type (
	// A Command is something to run.
	Command = job.Command
	// Running is what can be done with a [Process].
	Running = job.Running
	// A Result is how a command ended.
	Result = job.Result
	// A Copier is the host's end of copies.
	Copier = hostfs.Copier
	// A Skip is what a copy left out.
	Skip = hostfs.Skip
)

// Why a command ended, and berm's own exit statuses.
const (
	Exited  = job.Exited
	Signal  = job.Signal
	Timeout = job.Timeout
	Memory  = job.Memory
	Output  = job.Output
	Lost    = job.Lost

	StatusTimeout       = job.StatusTimeout
	StatusFailed        = job.StatusFailed
	StatusNotExecutable = job.StatusNotExecutable
	StatusNotFound      = job.StatusNotFound
	StatusSignal        = job.StatusSignal
)

// ErrClosed is why a sandbox that was closed has ended.
var ErrClosed = job.ErrClosed
