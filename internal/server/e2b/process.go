package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/server/fleet"
)

func (a *API) routeProcesses() {
	stream(a, api.ProcessService+"Start", start)
	stream(a, api.ProcessService+"Connect", reconnect)
	unary(a, api.ProcessService+"List", listProcesses)
	for name, do := range map[string]func(call, *fleet.Job, *api.Control) error{
		"Update": resize, "SendInput": sendInput, "SendSignal": sendSignal,
		"CloseStdin": func(_ call, j *fleet.Job, _ *api.Control) error { j.CloseInput(); return nil },
	} {
		unary(a, api.ProcessService+name, func(c call, r *api.Control) (api.Empty, error) {
			j, err := find(c.instance.Jobs(), r.Process)
			if err == nil {
				err = do(c, j, r)
			}
			return api.Empty{}, err
		})
	}
	const streamed = api.ProcessService + "StreamInput"
	a.handleRPC(streamed, connect.NewClientStreamHandler(streamed, a.streamInput, rpcOptions))
}

func find(jobs []*fleet.Job, s api.Selector) (*fleet.Job, error) {
	for _, j := range jobs {
		if s.Pid != 0 && j.Pid() == s.Pid || s.Tag != "" && j.About.Tag == s.Tag {
			return j, nil
		}
	}
	if s.Tag != "" {
		return nil, errcode.NotFound.Errorf("no process has the tag %.100q", s.Tag)
	}
	return nil, errcode.NotFound.Errorf("no command has the pid %d", s.Pid)
}

func start(c call, r *api.Start, send func(*api.Update) error) error {
	if err := fleet.CheckEnv(r.Process.Envs); err != nil {
		return err
	}
	files := c.instance.Files(c.user())
	command := sandbox.Command{Args: append([]string{r.Process.Cmd}, r.Process.Args...), User: c.user(), Dir: files.Path(cmp.Or(r.Process.Cwd, c.instance.Dir())), TTY: r.PTY != nil}
	for _, name := range slices.Sorted(maps.Keys(r.Process.Envs)) {
		command.Env = append(command.Env, name+"="+r.Process.Envs[name])
	}
	if r.PTY != nil {
		command.Rows, command.Cols = r.PTY.Size.Rows, r.PTY.Size.Cols
	}
	// The stream's deadline is the process's too, whether or not its client stays.
	if deadline, ok := c.Deadline(); ok {
		command.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	if own := r.Berm; own != nil {
		command.Timeout, command.OneOutput = cmp.Or(time.Duration(own.Timeout), command.Timeout), own.OneOutput
		if own.Argv != nil {
			command.Args, command.Env = texts(own.Argv), texts(own.Env)
		}
	}
	j, l, err := c.instance.StartJob(command, r.PTY != nil || r.Stdin == nil || *r.Stdin, r)
	if err != nil {
		return err
	}
	defer l.Close()
	if j.Pid() == 0 && r.Berm == nil {
		result, _ := j.Wait()
		return errcode.Invalid.Errorf("%s", result.Message)
	}
	return follow(c, j, l, send)
}

func texts(list [][]byte) (all []string) {
	for _, b := range list {
		all = append(all, string(b))
	}
	return all
}

func reconnect(c call, r *api.Control, send func(*api.Update) error) error {
	j, err := find(slices.Concat(c.instance.Jobs(), c.instance.UnreadJobs()), r.Process)
	if err != nil {
		return err
	}
	l := j.Listen()
	defer l.Close()
	return follow(c, j, l, send)
}

// follow sends a process's events until it ends.
func follow(c call, j *fleet.Job, l *fleet.Listener, send func(*api.Update) error) error {
	quiet := time.NewTicker(c.keepalive())
	defer quiet.Stop()
	for event := (api.Event{Start: &api.Selector{Pid: j.Pid()}}); ; {
		if event != (api.Event{}) {
			if err := send(&api.Update{Event: event}); err != nil {
				return err
			}
		}
		if err := context.Cause(c); err != nil { // so that no output is taken for a client that has gone
			return err
		}
		switch chunk, more := l.Next(); {
		case chunk != nil && j.About.PTY != nil:
			event = api.Event{Data: &api.Data{PTY: chunk.Data}}
		case chunk != nil && chunk.Stderr:
			event = api.Event{Data: &api.Data{Stderr: chunk.Data}}
		case chunk != nil:
			event = api.Event{Data: &api.Data{Stdout: chunk.Data}}
		case more == nil:
			return sendEnd(c, j, send)
		default:
			event = api.Event{}
			select {
			case <-more:
			case <-c.Done():
			case <-quiet.C:
				event.Keepalive = &api.Empty{}
			}
		}
	}
}

func sendEnd(c call, j *fleet.Job, send func(*api.Update) error) error {
	result, err := j.Wait()
	end := &api.End{ExitCode: result.ExitCode, Exited: result.Reason == sandbox.Exited, Status: fmt.Sprint("exit status ", result.ExitCode)}
	if !end.Exited {
		end.Status = result.Message
	}
	if result.ExitCode != 0 {
		end.Error = cmp.Or(result.Message, end.Status)
	}
	switch {
	case j.About.Berm != nil:
		if end.Result = &result; err != nil {
			end.Failure = c.message(err)
		}
	case err != nil:
		return err
	case result.Reason == sandbox.Timeout:
		return connect.NewError(connect.CodeDeadlineExceeded,
			errors.New("the command was "+result.Message+" (the lower of its own timeout and limits.timeout in the server's policy)"))
	}
	return send(&api.Update{Event: api.Event{End: end}})
}

type processInfo struct {
	Config api.Config `json:"config"`
	api.Selector
}

func listProcesses(c call, _ *api.Empty) (map[string][]processInfo, error) {
	list := []processInfo{}
	for _, j := range c.instance.Jobs() {
		list = append(list, processInfo{j.About.Process, api.Selector{Pid: j.Pid(), Tag: j.About.Tag}})
	}
	return map[string][]processInfo{"processes": list}, nil
}

func resize(_ call, j *fleet.Job, r *api.Control) error {
	if r.PTY == nil || j.About.PTY == nil {
		return errcode.Invalid.Errorf("only a terminal has a size to update")
	}
	return j.Resize(r.PTY.Size.Rows, r.PTY.Size.Cols)
}

func sendInput(c call, j *fleet.Job, r *api.Control) error {
	return j.Send(c, slices.Concat(r.Input.Stdin, r.Input.PTY))
}

func sendSignal(_ call, j *fleet.Job, r *api.Control) error {
	switch sig := syscall.Signal(r.Signal); {
	case sig < 1 || sig > 64:
		return errcode.Invalid.Errorf("there is no signal %d", sig)
	case sig != syscall.SIGKILL:
		return j.Signal(sig)
	}
	return j.KillAndWait()
}

type inputEvent struct{ Start, Data *api.Control }

func (a *API) streamInput(ctx context.Context, s *connect.ClientStream[inputEvent]) (*connect.Response[api.Empty], error) {
	c := call{ctx, instanceOf(ctx), s.RequestHeader(), a.Gate}
	var j *fleet.Job
	var err error
	for err == nil && s.Receive() {
		switch e := s.Msg(); {
		case e.Start != nil:
			j, err = find(c.instance.Jobs(), e.Start.Process)
		case e.Data != nil && j == nil:
			err = errcode.Invalid.Errorf("a stream of input must start by naming its process")
		case e.Data != nil:
			err = sendInput(c, j, e.Data)
		}
	}
	if err = cmp.Or(err, s.Err()); err != nil {
		return nil, c.fail(err)
	}
	return connect.NewResponse(&api.Empty{}), nil
}
