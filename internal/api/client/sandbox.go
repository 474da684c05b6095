package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/api/command"
	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// Lease is how long a sandbox that is kept alive outlasts its keeper.
const Lease = time.Minute

// A Sandbox is one on a server. It is safe for concurrent use.
type Sandbox struct {
	api.Sandbox
	hostcopy.Copier

	c    *Client
	path string
	life context.Context
	end  context.CancelCauseFunc
}

// Create starts a sandbox. Copies keep out of what is private on this host.
func (c *Client) Create(ctx context.Context, private hostcopy.Private, request api.Create) (*Sandbox, error) {
	return c.open(ctx, private, http.MethodPost, "", request)
}

// Open finds a live sandbox.
func (c *Client) Open(ctx context.Context, private hostcopy.Private, id string) (*Sandbox, error) {
	return c.open(ctx, private, http.MethodGet, "/"+segment(id), nil)
}

func (c *Client) open(ctx context.Context, private hostcopy.Private, method, suffix string, request any) (*Sandbox, error) {
	s := &Sandbox{c: c}
	if err := c.call(ctx, method, api.Prefix+"/sandboxes"+suffix, request, &s.Sandbox); err != nil {
		return nil, err
	}
	s.ID = termsafe.Line(s.ID)
	s.path, s.Copier = "/sandboxes/"+segment(s.ID), hostcopy.NewCopier(s, private, s.Limits.Disk)
	s.life, s.end = context.WithCancelCause(context.Background())
	return s, nil
}

// Life implements [hostcopy.Transport].
func (s *Sandbox) Life() context.Context { return s.life }

// Plan returns the one that the sandbox was started on.
func (s *Sandbox) Plan(ctx context.Context) (p api.Plan, err error) {
	err = s.c.call(ctx, http.MethodGet, api.Prefix+s.path+"/plan", nil, &p)
	return p, err
}

// KeepAlive renews a timeout of [Lease] until the sandbox ends.
func (s *Sandbox) KeepAlive() {
	for {
		select {
		case <-s.life.Done():
			return
		case <-time.After(Lease / 4):
		}
		ctx, cancel := context.WithTimeout(s.life, Lease/4)
		err := s.c.call(ctx, http.MethodPost, s.path+"/refreshes", map[string]float64{"duration": Lease.Seconds()}, nil)
		if cancel(); errors.Is(err, fs.ErrNotExist) { // anything else may pass
			s.end(err)
		}
	}
}

// Kill ends the sandbox, and returns when its record is sealed.
func (s *Sandbox) Kill(ctx context.Context) error {
	s.end(command.ErrClosed)
	return s.c.call(ctx, http.MethodDelete, api.Prefix+s.path, nil, nil)
}

// Discard is like Kill, but ends the sandbox even if the server's disk can't take a volume's last changes.
func (s *Sandbox) Discard(ctx context.Context) error {
	s.end(command.ErrClosed)
	return s.c.call(ctx, http.MethodDelete, api.Prefix+s.path+"?force=true", nil, nil)
}

// Close is like Kill, but a sandbox that has ended already is no error.
func (s *Sandbox) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), Lease)
	defer cancel()
	if err := s.Kill(ctx); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// PutTree implements [hostcopy.Transport].
func (s *Sandbox) PutTree(ctx context.Context, from, to, name string, produce func(filetree.Sink) error) (skipped []hostcopy.Skip, err error) {
	body, w := io.Pipe()
	out, kind := api.NewTreeWriter(w)
	produced := make(chan error, 1)
	go func() {
		err := produce(out.Add)
		if err == nil {
			err = out.End(nil)
		}
		produced <- err
		w.CloseWithError(err)
	}()
	defer body.Close()
	reply, err := s.c.send(ctx, http.MethodPut, api.Prefix+s.path+"/tree?"+url.Values{"path": {to}, "name": {name}}.Encode(), kind, body)
	if err == nil {
		err = s.c.read(reply, &skipped)
	}
	select {
	case own := <-produced:
		if own != nil && !errors.Is(own, io.ErrClosedPipe) {
			err = fmt.Errorf("can't copy %s in: %w", termsafe.Line(from), own)
		}
	default:
	}
	for i, skip := range skipped {
		skipped[i] = hostcopy.Skip{Path: termsafe.Line(path.Join(from, skip.Path)), Why: termsafe.Line(skip.Why)}
	}
	return skipped, s.explainError(err)
}

// GetTree implements [hostcopy.Transport].
func (s *Sandbox) GetTree(ctx context.Context, from, _ string, sink filetree.Sink) (skipped []hostcopy.Skip, err error) {
	reply, err := s.c.send(ctx, http.MethodGet, api.Prefix+s.path+"/tree?"+url.Values{"path": {from}}.Encode(), "", nil)
	if err != nil {
		return nil, s.explainError(err)
	}
	defer reply.Body.Close()
	err = api.ReadTree(reply.Body, reply.Header.Get("Content-Type"), func(e filetree.Entry, content io.Reader) error {
		if err := hostcopy.SkipUnsafeLink(&e); err != nil {
			return err
		} else if e.Kind != filetree.Skipped {
			return sink(e, content)
		}
		skipped = append(skipped, hostcopy.Skip{Path: termsafe.Line(path.Join(from, e.Path)), Why: termsafe.Line(e.Target)})
		return nil
	})
	if err != nil {
		err = cmp.Or(context.Cause(ctx), fmt.Errorf("can't copy %s out: %s", termsafe.Line(from), termsafe.Text(err.Error())))
	}
	return skipped, s.explainError(err)
}

// explainError prefers the reason for the sandbox's end to what follows from it.
func (s *Sandbox) explainError(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(s.life), err)
}
