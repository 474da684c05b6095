package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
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
	s        *Sandbox
	id, pid  int
	about    Carried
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

// Start starts a command, which is killed if ctx ends. A program that is missing
// or can't be run is not an error: its result says so, with a shell's status.
func (s *Sandbox) Start(ctx context.Context, c Command) (*Process, error) {
	if err := cmp.Or(c.Check(), context.Cause(ctx)); err != nil {
		return nil, err
	}
	about := Carried{Args: c.Args, User: cmp.Or(c.User, s.user), Dir: path.Clean(guestPath(c.Dir)), TTY: c.TTY, OneOutput: c.OneOutput, Interpreter: c.Interpreter}
	return s.launch(ctx, c, about, func(p *Process) (_ *guestwire.Channel, err error) {
		request := &guestwire.Exec{ID: p.about.ID, Env: c.Env, Dir: about.Dir, User: about.User, TTY: c.TTY, Rows: cmp.Or(c.Rows, 24), Cols: cmp.Or(c.Cols, 80),
			Timeout: p.timeout + time.Second, OneOutput: c.OneOutput, NoLeftovers: c.NoLeftovers}
		if c.TTY {
			request.Env = append([]string{"TERM=xterm-256color"}, c.Env...)
		}
		if request.Argv, err = s.launcher.command(c.Args); err != nil {
			return nil, err
		}
		return s.machine.conn.Open(guestwire.OpExec, request)
	})
}

// launch records a command, has open start it or take it up, and carries its streams.
func (s *Sandbox) launch(ctx context.Context, c Command, about Carried, open func(*Process) (*guestwire.Channel, error)) (*Process, error) {
	if err := s.begin(); err != nil {
		return nil, err
	}
	p := &Process{s: s, id: int(s.commands.Add(1)), about: about, timeout: time.Duration(s.limits.Timeout),
		opened: make(chan struct{}), finished: make(chan struct{})}
	p.about.ID = cmp.Or(about.ID, s.machine.lastID+p.id)
	if p.interpreter = about.Interpreter; p.interpreter {
		p.timeout = time.Duration(s.limits.Lifetime)
	} else if c.Timeout > 0 {
		p.timeout = min(p.timeout, c.Timeout)
	}
	if err := s.log.Record(about.event(p.id, c.Env, p.timeout)); err != nil {
		s.busy.Done()
		return nil, err
	}
	if p.rested = s.activity.work(); p.interpreter { // it keeps the sandbox awake only while it starts, or has a snippet
		defer p.rested()
		s.activity.interpreters.Add(1)
		p.rested = func() { s.activity.interpreters.Add(-1) }
	}
	p.names = [3]string{"stdin", "stdout", "stderr"}
	if about.OneOutput || about.TTY {
		p.names[1] = "output"
	}
	for i := range p.streams {
		p.streams[i] = s.log.Capture()
	}
	if p.id > 1 || s.inherited { // the first is charged with the boot
		p.before = s.machine.Usage()
	}
	p.mark, p.began, p.deadline = s.mark(), time.Now(), s.now().Add(p.timeout)
	p.ctx, p.stop = context.WithCancelCause(ctx)
	go p.supervise(ctx)

	ch, err := open(p)
	close(p.opened)
	if err != nil {
		p.finish(nil, err)
		if p.err != nil {
			return nil, p.err
		}
		return p, nil
	}
	p.pid, p.channel = ch.Pid, ch
	s.running.Store(p, nil)
	go p.feed(ch, c.Stdin)
	go func() {
		defer s.running.Delete(p)
		defer ch.Close()
		p.finish(p.collect(ch, c.Stdout, c.Stderr))
	}()
	return p, nil
}

func envNames(env []string) (names []string) {
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	return names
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
