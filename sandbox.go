package berm

import (
	"context"
	"io"
	"io/fs"

	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
)

// ErrClosed is what using a sandbox gives after [Sandbox.Close].
var ErrClosed = sandbox.ErrClosed

// A Sandbox belongs to one task. It is safe for concurrent use. Paths in it are
// relative to /home/user.
type Sandbox struct {
	id        string
	plan      *Plan
	files     sandbox.Copier
	start     func(context.Context, sandbox.Command) (sandbox.Running, error)
	close     func() error
	lifecycle lifecycle
}

// Start plans a task and starts its sandbox, or says why it can't. ctx bounds the
// start alone. The caller must call [Sandbox.Close].
func Start(ctx context.Context, o Options) (*Sandbox, error) {
	if o.Server != "" {
		return startOnServer(ctx, o)
	}
	resolved, err := o.resolve()
	if err != nil {
		return nil, err
	}
	return startHere(ctx, resolved)
}

func startHere(ctx context.Context, o sandbox.Options) (*Sandbox, error) {
	s, err := sandbox.Start(ctx, o)
	if err != nil {
		return nil, err
	}
	return &Sandbox{id: s.ID(), plan: newPlan(s.Plan()), files: s.Copier, close: s.Close, lifecycle: here{s, o},
		start: func(ctx context.Context, c sandbox.Command) (sandbox.Running, error) { return s.Start(ctx, c) }}, nil
}

// ID names the sandbox, and its record for `berm audit show`.
func (s *Sandbox) ID() string { return s.id }

// Plan is the plan that the sandbox was started on.
func (s *Sandbox) Plan() *Plan { return new(*s.plan) }

// WriteFile makes or replaces a file in the sandbox, and makes its folders.
func (s *Sandbox) WriteFile(ctx context.Context, name string, content io.Reader, mode fs.FileMode) error {
	return s.files.WriteFile(ctx, name, content, mode)
}

// ReadFile writes a regular file of the sandbox to w. If there is none, the error
// matches [fs.ErrNotExist].
func (s *Sandbox) ReadFile(ctx context.Context, name string, w io.Writer) error {
	return s.files.ReadFile(ctx, name, w)
}

// A Skip is an entry of a tree that a copy left out: a device, a FIFO, a socket,
// what can't be read; on the way in, a credential; on the way out, a link that could
// lead outside the tree, or a hook or a setting of git's.
type Skip struct{ Path, Why string }

// A ConflictError is in the error of a [Sandbox.CopyOut] that left some of the host's files as they
// were. Its field Conflicts has the Path and the Why of each, and Kept is the folder
// that holds the sandbox's versions.
type ConflictError = hostcopy.ConflictError

// CopyIn copies a file or tree from the host to dest, which defaults to its base
// name. From a tree it leaves out the credential files that git ignores, such as .env.
func (s *Sandbox) CopyIn(ctx context.Context, source, dest string) ([]Skip, error) {
	return skips(s.files.CopyIn(ctx, source, dest))
}

// CopyOut copies a file or tree to dest on the host, which defaults to its base
// name. It writes nothing outside dest, and no more than the disk limit. It replaces
// nothing that has changed on the host since [Sandbox.CopyIn] read it: see [ConflictError].
func (s *Sandbox) CopyOut(ctx context.Context, source, dest string) ([]Skip, error) {
	return skips(s.files.CopyOut(ctx, source, dest))
}

func skips(inner []sandbox.Skip, err error) (list []Skip, _ error) {
	for _, skip := range inner {
		list = append(list, Skip(skip))
	}
	return list, err
}

// Close kills whatever still runs, destroys the sandbox and seals its record.
func (s *Sandbox) Close() error { return s.close() }
