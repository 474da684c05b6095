package fleet

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
)

const (
	maxJobs = 128 // that run at once, in one sandbox
	// maxUnheard is how many that ended with nobody listening can still be listened to.
	maxUnheard = 16
)

// A Job is a command that outlives the request that started it.
type Job struct {
	*sandbox.Process
	// About is the request that started it.
	About  *api.Start
	output backlog

	box        *Instance
	input      chan []byte
	rest       []byte // of the input, for its reader alone
	noInput    chan struct{}
	closeInput func()
	ended      chan struct{}
}

// StartJob starts a command, with a listener that misses nothing. If input is true, its
// stdin stays open for [Job.Send].
func (b *Instance) StartJob(c sandbox.Command, input bool, about *api.Start) (*Job, *Listener, error) {
	c.Env = slices.Concat(b.Env, c.Env)
	if err := c.Check(); err != nil {
		return nil, nil, errcode.Invalid.Errorf("%v", err)
	}
	j := b.newJob(input, about)
	l := j.Listen()
	return j, l, j.start(func(streams sandbox.Command) (*sandbox.Process, error) {
		c.Stdin, c.Stdout, c.Stderr = streams.Stdin, streams.Stdout, streams.Stderr
		return b.Start(context.Background(), c)
	})
}

func (b *Instance) newJob(input bool, about *api.Start) *Job {
	j := &Job{About: about, box: b, input: make(chan []byte), noInput: make(chan struct{}), ended: make(chan struct{})}
	if j.closeInput = sync.OnceFunc(func() { close(j.noInput) }); !input {
		j.closeInput()
	}
	return j
}

func (j *Job) start(begin func(streams sandbox.Command) (*sandbox.Process, error)) (err error) {
	b := j.box
	b.mu.Lock()
	full := b.running >= maxJobs
	if !full {
		b.running++
	}
	b.mu.Unlock()
	if full {
		return errcode.OverQuota.Errorf("the sandbox is running %d commands already", maxJobs)
	}
	j.Process, err = begin(sandbox.Command{Stdin: jobInput{j}, Stdout: backlogWriter{&j.output, false}, Stderr: backlogWriter{&j.output, true}})
	b.mu.Lock()
	defer b.mu.Unlock()
	if j.Process == nil {
		b.running--
		return err
	}
	b.jobs[j.Pid()] = j
	go j.finish()
	return nil
}

func (j *Job) finish() {
	<-j.Done()
	b := j.box
	b.mu.Lock()
	if b.running--; b.jobs[j.Pid()] == j {
		delete(b.jobs, j.Pid())
	}
	b.unread = append(slices.Delete(b.unread, 0, max(0, len(b.unread)+1-maxUnheard)), j)
	b.mu.Unlock()
	close(j.ended)
	j.output.end()
}

// Jobs lists those that run, by their pids.
func (b *Instance) Jobs() []*Job {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.jobs), func(a, b *Job) int { return a.Pid() - b.Pid() })
}

// UnreadJobs lists the jobs that have ended with nobody listening, newest first.
func (b *Instance) UnreadJobs() []*Job {
	b.mu.Lock()
	defer b.mu.Unlock()
	jobs := slices.Clone(b.unread)
	slices.Reverse(jobs)
	return jobs
}

// Listen returns a listener that goes on from where the furthest one got to.
func (j *Job) Listen() *Listener {
	return j.output.listen(func() {
		j.box.mu.Lock()
		defer j.box.mu.Unlock()
		j.box.unread = slices.DeleteFunc(j.box.unread, func(other *Job) bool { return other == j })
	})
}

// Send gives the job some input, and waits while it has much that it hasn't read.
func (j *Job) Send(ctx context.Context, data []byte) error {
	closed := errcode.Invalid.Errorf("the stdin of the process %d is closed: start it with stdin on, and don't close it", j.Pid())
	select {
	case <-j.noInput:
		return closed
	default:
	}
	select {
	case j.input <- bytes.Clone(data):
		return nil
	case <-j.noInput:
		return closed
	case <-j.ended:
		return errcode.NotFound.Errorf("the process %d has ended", j.Pid())
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// KillAndWait ends the job and all that it started. It gives up waiting for a listener that has stalled.
func (j *Job) KillAndWait() error {
	if err := j.box.Record(audit.Signal{Command: j.Number(), Signal: "SIGKILL"}); err != nil {
		return err
	}
	j.Kill()
	<-j.ended
	return nil
}

// CloseInput ends the job's stdin, after what has been sent.
func (j *Job) CloseInput() { j.closeInput() }

type jobInput struct{ *Job }

func (j jobInput) Read(p []byte) (int, error) {
	for len(j.rest) == 0 {
		select {
		case j.rest = <-j.input:
		case <-j.noInput:
			return 0, io.EOF
		case <-j.ended:
			return 0, io.EOF
		}
	}
	n := copy(p, j.rest)
	j.rest = j.rest[n:]
	return n, nil
}

// A savedJob is one in a snapshot.
type savedJob struct {
	Handle  int        `json:"handle"`
	About   *api.Start `json:"about"`
	Input   bool       `json:"input,omitempty"`
	Unheard []Chunk    `json:"unheard,omitempty"`
}

// describeJobs describes those that run, perhaps with the output that nobody has had.
func (b *Instance) describeJobs(withOutput bool) (saved []savedJob, processes []*sandbox.Process) {
	for _, j := range b.Jobs() {
		s := savedJob{Handle: j.Handle(), About: j.About, Input: true}
		select {
		case <-j.noInput:
			s.Input = j.About.PTY != nil // where the end of the input is a key, which mustn't be pressed again
		default:
		}
		if withOutput {
			s.Unheard = j.output.unheard()
		}
		saved, processes = append(saved, s), append(processes, j.Process)
	}
	return saved, processes
}

func (b *Instance) adoptJob(s savedJob) error {
	j := b.newJob(s.Input, s.About)
	for _, c := range s.Unheard {
		_, _ = backlogWriter{&j.output, c.Stderr}.Write(c.Data) // it never fails
	}
	return j.start(func(streams sandbox.Command) (*sandbox.Process, error) { return b.Adopt(s.Handle, streams) })
}
