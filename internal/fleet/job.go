package fleet

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/sandbox"
)

const (
	maxJobs = 128 // that run at once, in one sandbox
	// maxUnheard is how many that ended with nobody listening can still be listened to.
	maxUnheard = 16
)

// A Job is a command that outlives the request that started it.
type Job struct {
	*sandbox.Process
	// About is whatever its starter wants to know it by.
	About  any
	output backlog

	box        *Box
	input      chan []byte
	rest       []byte // of the input, for its reader alone
	noInput    chan struct{}
	closeInput func()
	ended      chan struct{}
}

// StartJob starts a command, with a listener that misses nothing. If input is true, its
// stdin stays open for [Job.Send].
func (b *Box) StartJob(c sandbox.Command, input bool, about any) (_ *Job, _ *Listener, err error) {
	j := &Job{About: about, box: b, input: make(chan []byte), noInput: make(chan struct{}), ended: make(chan struct{})}
	if j.closeInput = sync.OnceFunc(func() { close(j.noInput) }); !input {
		j.closeInput()
	}
	c.Env, c.Stdin = slices.Concat(b.Env, c.Env), jobInput{j}
	c.Stdout, c.Stderr = backlogWriter{&j.output, false}, backlogWriter{&j.output, true}
	if err := c.Check(); err != nil {
		return nil, nil, Invalid("%v", err)
	}
	b.mu.Lock()
	full := b.running >= maxJobs
	if !full {
		b.running++
	}
	b.mu.Unlock()
	if full {
		return nil, nil, Busy{fmt.Sprintf("the sandbox is running %d commands already", maxJobs), true}
	}
	l := j.Listen()
	j.Process, err = b.Start(context.Background(), c)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.running--
		return nil, nil, err
	}
	b.jobs[j.Pid()] = j
	go j.finish()
	return j, l, nil
}

func (j *Job) finish() {
	<-j.Done()
	b := j.box
	b.mu.Lock()
	if b.running--; b.jobs[j.Pid()] == j {
		delete(b.jobs, j.Pid())
	}
	b.unheard = append(slices.Delete(b.unheard, 0, max(0, len(b.unheard)+1-maxUnheard)), j)
	b.mu.Unlock()
	close(j.ended)
	j.output.end()
}

// Jobs lists those that run, by their pids.
func (b *Box) Jobs() []*Job {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.jobs), func(a, b *Job) int { return a.Pid() - b.Pid() })
}

// Unheard lists the jobs that have ended with nobody listening, newest first.
func (b *Box) Unheard() []*Job {
	b.mu.Lock()
	defer b.mu.Unlock()
	jobs := slices.Clone(b.unheard)
	slices.Reverse(jobs)
	return jobs
}

// Listen returns a listener that goes on from where the furthest one got to.
func (j *Job) Listen() *Listener {
	return j.output.listen(func() {
		j.box.mu.Lock()
		defer j.box.mu.Unlock()
		j.box.unheard = slices.DeleteFunc(j.box.unheard, func(other *Job) bool { return other == j })
	})
}

// Send gives the job some input, and waits while it has much that it hasn't read.
func (j *Job) Send(ctx context.Context, data []byte) error {
	closed := Invalid("the stdin of the process %d is closed: start it with stdin on, and don't close it", j.Pid())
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
		return Missing("the process %d has ended", j.Pid())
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
