package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/api/command"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/policy"
)

// grace is how long the server has to say how a command ended, once it was told to end it.
const grace = 10 * time.Second

var rpcOptions = connect.WithClientOptions(connect.WithCodec(api.Codec("json")), connect.WithReadMaxBytes(16<<20))

// sandboxTransport sends an RPC's request to a sandbox.
type sandboxTransport struct {
	*Sandbox
	user string
}

func (i sandboxTransport) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set(api.SandboxHeader, i.ID)
	if i.user != "" {
		r.SetBasicAuth(i.user, "")
	}
	return i.c.do(r)
}

// unwrapRPCError takes Connect's code off an error.
func unwrapRPCError(err error) error {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal
	} else if rpc, ok := errors.AsType[*connect.Error](err); ok {
		return errors.New(termsafe.Text(rpc.Message()))
	}
	return err
}

// A Process is a command on a server. It implements [command.Running].
type Process struct {
	s   *Sandbox
	pid int
	// talk bounds the requests about it, and ends a while after a kill at the latest.
	talk   context.Context
	hangUp context.CancelCauseFunc
	kill   func()

	mu       sync.Mutex
	failure  error // of the caller's own streams or context
	finished chan struct{}
	result   command.Result
	err      error
}

// Start starts a command, which is killed if ctx ends.
func (s *Sandbox) Start(ctx context.Context, c command.Command) (*Process, error) {
	if err := cmp.Or(c.Check(), context.Cause(ctx), context.Cause(s.life)); err != nil {
		return nil, err
	}
	request := &api.Start{Process: api.Config{Cmd: c.Args[0], Args: c.Args[1:], Cwd: c.Dir}, Stdin: new(c.Stdin != nil),
		Berm: &api.StartOptions{Timeout: policy.Duration(max(c.Timeout, 0)), OneOutput: c.OneOutput, Argv: toBytes(c.Args), Env: toBytes(c.Env)}}
	if c.TTY {
		request.PTY = terminal(c.Rows, c.Cols)
	}
	p := &Process{s: s, finished: make(chan struct{})}
	p.talk, p.hangUp = context.WithCancelCause(context.Background())
	p.kill = sync.OnceFunc(func() {
		time.AfterFunc(grace, func() { p.hangUp(errors.New("it was killed, and its end was not waited for")) })
		go p.Signal(syscall.SIGKILL) //nolint:errcheck // Wait says what became of it
	})
	// A start is given time to finish, so that the command can be killed and isn't left running.
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, func() { p.hangUp(context.Cause(ctx)) }) })
	events, err := connect.NewClient[api.Start, api.Update](sandboxTransport{s, c.User}, s.c.base+api.ProcessService+"Start", rpcOptions).
		CallServerStream(p.talk, connect.NewRequest(request))
	if err == nil && (!events.Receive() || events.Msg().Event.Start == nil) {
		err = cmp.Or(events.Err(), errors.New("the server did not say that the command had started"))
	}
	if stop(); err != nil {
		p.hangUp(nil)
		return nil, s.explainError(cmp.Or(context.Cause(ctx), unwrapRPCError(err)))
	}
	p.pid = events.Msg().Event.Start.Pid
	go p.await(ctx, func() (*api.End, error) {
		defer events.Close()
		return p.collect(events, c.Stdout, c.Stderr)
	})
	if c.Stdin != nil && p.pid != 0 {
		go p.feed(c.Stdin)
	}
	return p, nil
}

func toBytes(texts []string) (list [][]byte) {
	for _, text := range texts {
		list = append(list, []byte(text))
	}
	return list
}

func terminal(rows, cols uint16) *api.Terminal {
	t := &api.Terminal{}
	t.Size.Rows, t.Size.Cols = rows, cols
	return t
}

// fail kills the command, for a reason on this side.
func (p *Process) fail(err error) {
	p.mu.Lock()
	p.failure = cmp.Or(p.failure, err)
	p.mu.Unlock()
	p.kill()
}

func (p *Process) collect(events *connect.ServerStreamForClient[api.Update], stdout, stderr io.Writer) (end *api.End, _ error) {
	write := func(w *io.Writer, data []byte) {
		if *w == nil || len(data) == 0 {
			return
		}
		if _, err := (*w).Write(data); errors.Is(err, syscall.EPIPE) { // as a pipe of the command's own would do
			*w = nil
			go p.Signal(syscall.SIGPIPE) //nolint:errcheck // the kill follows
			time.AfterFunc(time.Second, p.kill)
		} else if err != nil {
			*w = nil
			p.fail(fmt.Errorf("writing the command's output: %w", err))
		}
	}
	for events.Receive() {
		e := events.Msg().Event
		if end = cmp.Or(e.End, end); e.Data != nil {
			write(&stdout, append(e.Data.Stdout, e.Data.PTY...))
			write(&stderr, e.Data.Stderr)
		}
	}
	if end == nil || end.Result == nil {
		return nil, cmp.Or(unwrapRPCError(events.Err()), errors.New("the server did not say how it ended"))
	}
	return end, nil
}

// await settles the result. It doesn't wait for a writer that is stuck, once the talk is over.
func (p *Process) await(ctx context.Context, collect func() (*api.End, error)) {
	defer close(p.finished)
	defer p.hangUp(nil)
	defer context.AfterFunc(ctx, func() { p.fail(context.Cause(ctx)) })()
	defer context.AfterFunc(p.s.life, func() { p.hangUp(context.Cause(p.s.life)) })()
	var end *api.End
	collected := make(chan error, 1)
	go func() {
		var err error
		end, err = collect()
		collected <- err
	}()
	select {
	case p.err = <-collected:
	case <-p.talk.Done():
		p.err = context.Cause(p.talk)
	}
	if p.err = p.s.explainError(p.err); p.err != nil {
		p.result = command.Result{ID: p.s.ID, Tier: p.s.Tier, ExitCode: command.StatusFailed, Reason: command.Lost, Message: p.err.Error(), LimitsHit: []string{}}
	} else if p.result = *end.Result; end.Failure != "" {
		p.err = p.s.explainError(errors.New(termsafe.Text(end.Failure)))
	}
	p.result.Started = p.pid != 0
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = cmp.Or(p.failure, p.err)
}

func (p *Process) feed(stdin io.Reader) {
	for buf := make([]byte, 256<<10); ; {
		n, err := stdin.Read(buf)
		if n > 0 {
			if err := p.control("SendInput", api.Control{Input: api.Input{Stdin: buf[:n]}}); err != nil {
				p.fail(fmt.Errorf("sending the command's input: %w", err)) // or it would take a part for the whole
				return
			}
		}
		switch {
		case p.talk.Err() != nil:
			return
		case errors.Is(err, io.EOF):
			_ = p.control("CloseStdin", api.Control{}) // if the server has gone, the stream says so
			return
		case err != nil:
			p.fail(fmt.Errorf("reading the command's input: %w", err))
			return
		}
	}
}

// control is no error for a command that has ended.
func (p *Process) control(procedure string, request api.Control) error {
	request.Process.Pid = p.pid
	_, err := connect.NewClient[api.Control, api.Empty](sandboxTransport{Sandbox: p.s}, p.s.c.base+api.ProcessService+procedure, rpcOptions).
		CallUnary(p.talk, connect.NewRequest(&request))
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Code == http.StatusNotFound || p.talk.Err() != nil {
		return nil //nolint:nilerr // Wait says why it has ended
	}
	return unwrapRPCError(err)
}

// Wait implements [command.Running].
func (p *Process) Wait() (command.Result, error) {
	<-p.finished
	return p.result, p.err
}

// Signal sends sig to the command's process group.
func (p *Process) Signal(sig syscall.Signal) error {
	return p.control("SendSignal", api.Control{Signal: api.Signal(sig)})
}

// Kill ends the command and all that it started, without waiting.
func (p *Process) Kill() { p.kill() }

// Resize sets the size of the command's terminal.
func (p *Process) Resize(rows, cols uint16) error {
	return p.control("Update", api.Control{PTY: terminal(rows, cols)})
}
