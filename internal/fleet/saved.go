package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"time"

	"github.com/berm-sandbox/berm/internal/interp"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/snapshot"
)

// The state folder has these, and in each a folder for each tenant.
const (
	pausedDir    = "paused"
	snapshotsDir = "snapshots"
	forksDir     = "forks" // which last only while their clones start
)

// A note is the fleet's part of a snapshot.
type note struct {
	Name string `json:"name,omitempty"`
	// Sealed is an estate, in which a client's variables, headers and tokens may be.
	Sealed []byte `json:"sealed"`
}

// An estate is what a sandbox that starts from a snapshot takes over.
type estate struct {
	Request  Request        `json:"request"`
	Contexts []interp.Saved `json:"contexts,omitempty"`
	Jobs     []savedJob     `json:"jobs,omitempty"`
	// Self is there if the sandbox is to go on as itself.
	Self *self `json:"self,omitempty"`
}

type self struct {
	Key    string            `json:"key"`
	Grants map[string]Tokens `json:"grants"`
	Began  time.Time         `json:"began"`
	Ends   time.Time         `json:"ends"`
	// Volumes has the stamp of each, by its name, as the sandbox left it.
	Volumes map[string]string `json:"volumes,omitempty"`
	// Stopped says that it was running when the server stopped, so any call resumes it, until it ends.
	Stopped bool `json:"stopped,omitempty"`
	// Forgot says that it was paused with its memory, which could not be saved.
	Forgot bool `json:"forgot,omitempty"`
}

// An origin is a snapshot that has been opened.
type origin struct {
	*sandbox.Saved
	estate
	name string
	// cold leaves its memory unused.
	cold bool
	// of is the sandbox that it resumes, if it does.
	of *Box
}

func (f *Fleet) path(kind, tenant string, id ...string) string {
	return filepath.Join(append([]string{f.Home, kind, tenant}, id...)...)
}

func (f *Fleet) open(dir string) (*origin, error) {
	saved, err := sandbox.OpenSaved(dir)
	if err != nil {
		return nil, err
	}
	sealer, err := f.sealer()
	if err != nil {
		return nil, err
	}
	o := &origin{Saved: saved}
	var n note
	if json.Unmarshal(saved.Note, &n) == nil {
		// The tenant's name is under the seal, so that a folder that was moved doesn't open.
		text, err := sealer.Open(nil, nil, n.Sealed, []byte(filepath.Base(filepath.Dir(dir))))
		if o.name = n.Name; err == nil && json.Unmarshal(text, &o.estate) == nil {
			return o, nil
		}
	}
	return nil, snapshot.Refuse("it was made for another tenant, or under another server.seed")
}

// saveTo must be called with the box's turn. self is nil unless the sandbox is to end, and go on from there.
func (b *Box) saveTo(ctx context.Context, kind, id, name string, memory bool, self *self) (*origin, error) {
	f, dir := b.fleet, b.fleet.path(kind, b.Tenant, id)
	sealer, err := f.sealer()
	release, roomErr := f.reserveRoom(kind, b, memory)
	defer release()
	if err = cmp.Or(err, roomErr); err != nil {
		return nil, err
	}
	e := estate{Request: b.request, Self: self}
	b.narrowMu.Lock()
	e.Request.Network = b.narrowing
	b.narrowMu.Unlock()
	if kind == snapshotsDir {
		e.Request.Network.Headers = nil // its sandboxes ask for their own
	}
	var kept []*sandbox.Process
	if memory && b.Paused() {
		e.Contexts, kept = b.contexts, b.kernels
	} else if memory {
		var release func()
		e.Contexts, kept, release = b.Interpreter.Hold(ctx)
		defer release()
	}
	if err := b.Snapshot(ctx, dir, sandbox.Saving{Memory: memory, Last: self != nil, Fleeting: kind == forksDir, Keep: func() ([]*sandbox.Process, any) {
		if memory {
			jobs, processes := b.describeJobs(self != nil)
			e.Jobs, kept = jobs, append(kept, processes...)
		}
		text, _ := json.Marshal(e) // it is made of strings and numbers
		return kept, note{name, sealer.Seal(nil, nil, text, []byte(b.Tenant))}
	}}); errors.Is(err, sandbox.ErrDiskOnly) {
		return nil, Invalid("%v", err)
	} else if err != nil {
		return nil, err
	}
	return f.open(dir)
}

// resumes reports whether the request brings a sandbox back from the disk.
func (r Request) resumes() bool { return r.from != nil && r.from.of != nil }

// inherit fills in what a request leaves to its snapshot.
func (r Request) inherit(o *origin) Request {
	was, env := o.Limits, maps.Clone(o.Request.Env)
	r.Limits.CPUs, r.Limits.Memory = cmp.Or(r.Limits.CPUs, was.CPUs), cmp.Or(r.Limits.Memory, was.Memory)
	r.Limits.Disk, r.Limits.Pids = cmp.Or(r.Limits.Disk, was.Disk), cmp.Or(r.Limits.Pids, was.Pids)
	if env != nil {
		maps.Copy(env, r.Env)
		r.Env = env
	}
	r.User, r.Dir, r.from = cmp.Or(r.User, o.Request.User), o.Request.Dir, o
	return r
}

// takeOver gives a new sandbox the interpreter and the jobs that its memory has.
func (b *Box) takeOver(o *origin) error {
	if o.cold || o.Memory == nil {
		return nil
	}
	err := b.Interpreter.Adopt(o.Contexts)
	for _, j := range o.Jobs {
		err = cmp.Or(err, b.adoptJob(j))
	}
	return err
}
