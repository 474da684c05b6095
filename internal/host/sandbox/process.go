package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// Why the host stops a command.
var (
	errTimeout = errors.New("timeout")
	errOutput  = errors.New("output")
	errKilled  = errors.New("killed")
)

// A Process is a command that was started.
type Process struct {
	s        *commands
	id, pid  int
	about    InheritedCommand
	channel  *guestwire.Channel
	deadline time.Time
	rested   func() // it no longer keeps the sandbox awake
	// interpreter is the command's field.
	interpreter bool
	timeout     time.Duration
	began       time.Time
	before      tier.Usage
	mark        egress.Mark
	streams     [3]*audit.Capture
	names       [3]string // of the streams, in the record

	ctx    context.Context // ends when the command is to be stopped
	stop   context.CancelCauseFunc
	opened chan struct{} // the guest has answered the request to start
	writes atomic.Int64  // counts the start and end of each write of output, so it is odd during one
	killed atomic.Bool
	cut    atomic.Bool // output went past the limit

	finishOnce sync.Once
	finished   chan struct{}
	result     Result
	err        error
}

// Pid is the command's in the sandbox, on the guest's word. It is 0 if it never started.
func (p *Process) Pid() int { return p.pid }

// Number is the command's in the record.
func (p *Process) Number() int { return p.id }

// Done is closed when Wait would return.
func (p *Process) Done() <-chan struct{} { return p.finished }

// Wait returns when the command has ended and its output has been written. There
// is always a result. The error is for a sandbox that was lost, a context that
// ended, or a stream or record that failed.
func (p *Process) Wait() (Result, error) {
	<-p.finished
	return p.result, p.err
}

// Signal sends sig to the command's process group.
func (p *Process) Signal(sig syscall.Signal) error {
	if sig < 1 || sig > 64 {
		return fmt.Errorf("there is no signal %d", sig)
	}
	if p.done() {
		return nil
	}
	if err := p.s.log.Record(audit.Signal{Command: p.id, Signal: signalName(sig)}); err != nil {
		return err
	}
	return p.control(guestwire.Control{Signal: int(sig)})
}

// Kill ends the command and all that it started, without waiting.
func (p *Process) Kill() {
	p.killed.Store(true)
	p.stop(errKilled)
}

// Resize sets the size of the command's terminal.
func (p *Process) Resize(rows, cols uint16) error {
	return p.control(guestwire.Control{Rows: rows, Cols: cols})
}

func (p *Process) control(c guestwire.Control) error {
	c.ID = p.about.ID
	if err := p.s.machine.conn.Call(guestwire.OpControl, &c); err != nil && !p.done() {
		return p.s.cause(err)
	}
	return nil
}

func (p *Process) done() bool {
	select {
	case <-p.finished:
		return true
	default:
		return false
	}
}

func signalName(sig syscall.Signal) string {
	return cmp.Or(unix.SignalName(sig), fmt.Sprint("signal ", int(sig)))
}
