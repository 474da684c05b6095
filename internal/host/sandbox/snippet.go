package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/policy"
)

// maxInline is the longest snippet that is in its event. A longer one is kept as a stream is.
const maxInline = 64 << 10

// The streams of a snippet.
const (
	Stdout = iota
	Stderr
	Results
	code
)

// A Snippet is some code that an interpreter runs. It is limited and recorded as a command
// is, though stopping it is the caller's job. One goroutine may use it at a time.
type Snippet struct {
	// Context ends when the snippet must be stopped.
	context.Context
	stop   context.CancelCauseFunc
	cancel func()

	p       *Process
	n       int
	timeout time.Duration
	began   time.Time
	mark    egress.Mark
	streams [4]*audit.Capture
	left    int64
	cut     bool
}

// Snippet records code that p is about to be given. timeout may shorten the policy's.
// The caller must call [Snippet.End].
func (p *Process) Snippet(ctx context.Context, language, text string, env []string, timeout time.Duration) (*Snippet, error) {
	s := p.s
	if err := s.begin(); err != nil {
		return nil, err
	}
	n := &Snippet{p: p, n: int(s.count.Add(1)), timeout: time.Duration(s.limits.Timeout), left: int64(s.limits.Output)}
	if timeout > 0 {
		n.timeout = min(n.timeout, timeout)
	}
	for i := range n.streams {
		n.streams[i] = s.log.Capture()
	}
	event := audit.Code{N: n.n, Language: language, Interpreter: p.id, Text: text, EnvNames: envNames(env), TimeoutMS: n.timeout.Milliseconds()}
	var err error
	if len(text) > maxInline {
		event.Text = ""
		_, err = io.WriteString(n.streams[code], text)
	}
	if err == nil {
		err = s.log.Record(event)
	}
	if err != nil {
		s.busy.Done()
		return nil, err
	}
	n.mark, n.began = s.network.mark(), time.Now()
	n.Context, n.stop = context.WithCancelCause(ctx)
	stopClock, rested := s.at(s.now().Add(n.timeout), func() { n.stop(errTimeout) }), s.activity.work()
	n.cancel = func() { stopClock(); n.stop(nil); rested() }
	return n, nil
}

// RecordOutput records some output, and returns as much of it as may be passed on.
func (n *Snippet) RecordOutput(stream int, data []byte) []byte {
	if int64(len(data)) > n.left {
		data, n.cut = data[:n.left], true
		n.stop(errOutput)
	}
	n.left -= int64(len(data))
	if _, err := n.streams[stream].Write(data); err != nil {
		n.stop(err)
		return nil
	}
	return data
}

// End settles and records the result. failed says that the code raised an error, and
// died that the interpreter ended, which it must have.
func (n *Snippet) End(failed, died bool) (Result, error) {
	s := n.p.s
	defer s.busy.Done()
	stopped := context.Cause(n)
	n.cancel()
	v := s.newResultBuilder()
	v.Truncated, v.Usage.WallMS = n.cut, time.Since(n.began).Milliseconds()
	switch {
	case n.cut:
		v.stoppedBy("output", Output, statusKilled, fmt.Sprintf("stopped at the %s output limit", s.limits.Output))
	case errors.Is(stopped, errTimeout) && (failed || died):
		v.stoppedBy("timeout", Timeout, StatusTimeout, fmt.Sprintf("stopped at the %s time limit", policy.Duration(n.timeout)))
	case stopped != nil && (failed || died):
		v.set(Signal, StatusSignal+int(syscall.SIGINT), "interrupted")
	case died:
		end, err := n.p.Wait()
		v.set(end.Reason, end.ExitCode, cmp.Or(end.Message, fmt.Sprint("exited with status ", end.ExitCode)))
		if v.err = err; end.Reason == Memory {
			v.note("memory", end.Message)
		}
	case failed:
		v.set(Exited, 1, "")
	default:
		v.set(Exited, 0, "")
	}
	s.network.report(v, n.mark)
	s.recordEnd(v, n.n, []string{"stdout", "stderr", "results", "code"}, n.streams[:])
	return v.Result, v.err
}
