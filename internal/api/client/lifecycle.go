package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

type object = map[string]any

// Pause pauses the sandbox. Without memory, its processes end.
func (s *Sandbox) Pause(ctx context.Context, memory bool) error {
	return s.c.call(ctx, http.MethodPost, s.path+"/pause", object{"memory": memory}, nil)
}

// Resume ends a pause, if there is one, and gives the sandbox at least that long to live.
func (s *Sandbox) Resume(ctx context.Context, timeout time.Duration, memory bool) error {
	return s.c.call(ctx, http.MethodPost, s.path+"/connect", object{"timeout": timeout.Seconds(), "memory": memory}, nil)
}

// Fork returns the ids of the clones that started, and why any didn't.
func (s *Sandbox) Fork(ctx context.Context, count int, timeout time.Duration, memory bool) (ids []string, _ error) {
	var clones []struct {
		Sandbox struct{ SandboxID string }
		Error   *api.Error
	}
	err := s.c.call(ctx, http.MethodPost, s.path+"/fork", object{"count": count, "timeout": timeout.Seconds(), "memory": memory}, &clones)
	for _, c := range clones {
		if c.Error != nil {
			err = errors.Join(err, &Refusal{c.Error.Code, termsafe.Text(c.Error.Message)})
		} else {
			ids = append(ids, termsafe.Line(c.Sandbox.SandboxID))
		}
	}
	if err == nil && len(ids) != count {
		err = errors.New("the server's answer lacks a fork")
	}
	return ids, err
}

// Snapshot makes one, which may have a name, and returns its id.
func (s *Sandbox) Snapshot(ctx context.Context, name string, memory bool) (string, error) {
	var made api.Snapshot
	err := s.c.call(ctx, http.MethodPost, s.path+"/snapshots", object{"name": name, "memory": memory}, &made)
	return termsafe.Line(made.ID), err
}

// Snapshots lists the tenant's, newest first.
func (c *Client) Snapshots(ctx context.Context) (list []api.Snapshot, err error) {
	err = c.call(ctx, http.MethodGet, "/snapshots?limit=1000", nil, &list)
	return list, err
}

// DeleteSnapshot takes an id or a name.
func (c *Client) DeleteSnapshot(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, "/templates/"+segment(name), nil, nil)
}

// MCP returns the address of the server's MCP endpoint, and a client that has the key.
func (c *Client) MCP() (string, *http.Client) {
	return c.base + "/mcp", &http.Client{Transport: keyTransport{c.key}, CheckRedirect: httpClient.CheckRedirect}
}

type keyTransport struct{ key string }

func (k keyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(api.KeyHeader, k.key)
	return httpClient.Transport.RoundTrip(r)
}
