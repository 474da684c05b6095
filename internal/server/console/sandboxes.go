package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

const (
	// pageSize is for sandboxes and tasks. Only those on a page are measured, or read.
	pageSize = 50
	// measureWait is how long a page waits for its guests. One that is slower shows its last figures.
	measureWait = 250 * time.Millisecond
)

type liveSandbox struct {
	ID       string    `json:"id"`
	Record   string    `json:"record"`
	Tenant   string    `json:"tenant"`
	Template string    `json:"template"`
	Tier     plan.Tier `json:"tier"`
	State    string    `json:"state"`
	Started  time.Time `json:"started"`
	Ends     time.Time `json:"ends,omitzero"`
	// Labels are the first of its metadata.
	Labels []string `json:"labels"`
	Limits load     `json:"limits"`
	// Used is nil until it has been measured.
	Used *load `json:"used"`
}

type load struct {
	CPUs   float64 `json:"cpus"`
	Memory int64   `json:"memory"`
	Disk   int64   `json:"disk"`
}

func state(s fleet.State) string {
	switch {
	case s.OnDisk():
		return "on disk"
	case s == fleet.Overdue || s == fleet.Ending:
		return "frozen"
	}
	return string(s)
}

// listSandboxes gives a page of them, newest first.
func (c *Console) listSandboxes(w http.ResponseWriter, r *http.Request, key tenant.Key) error {
	var reply struct {
		Sandboxes []liveSandbox  `json:"sandboxes"`
		States    map[string]int `json:"states"`
		Next      string         `json:"next,omitempty"`
	}
	reply.Sandboxes, reply.States = []liveSandbox{}, map[string]int{}
	var boxes []*fleet.Entry
	last := before(r)
	for _, b := range slices.Backward(c.gate.List(key)) {
		if reply.States[state(b.State())]++; b.ID() >= last {
			continue
		} else if len(boxes) < pageSize {
			boxes = append(boxes, b)
		} else {
			reply.Next = boxes[pageSize-1].ID()
		}
	}
	c.measure(r.Context(), boxes)
	for _, b := range boxes {
		reply.Sandboxes = append(reply.Sandboxes, describe(b))
	}
	return middleware.Reply(w, http.StatusOK, reply)
}

// measure asks only those that are awake, and each once at a time. The question outlives the
// request, as a guest that is slow to drop one is ended, and looking must end nothing.
func (c *Console) measure(ctx context.Context, entries []*fleet.Entry) {
	var all sync.WaitGroup
	for _, e := range entries {
		b := e.Instance()
		if b == nil || e.State() != fleet.Running {
			continue
		}
		if _, asked := c.measuring.LoadOrStore(b, true); !asked {
			all.Go(func() {
				defer c.measuring.Delete(b)
				_, _ = b.Samples(b.Life()) // it has ended, and the next page won't have it
			})
		}
	}
	ctx, done := context.WithTimeout(ctx, measureWait)
	go func() { all.Wait(); done() }()
	<-ctx.Done()
}

func describe(e *fleet.Entry) liveSandbox {
	about := e.Describe()
	limits, metadata := about.Limits, about.Request.Metadata
	d := liveSandbox{ID: about.ID, Record: cmp.Or(about.Record, about.ID), Tenant: about.Tenant, Template: about.Request.Template, Tier: about.Tier,
		State: state(about.State), Started: about.Began.UTC(), Labels: []string{}, Limits: load{limits.CPUs, int64(limits.Memory), int64(limits.Disk)}}
	for _, name := range slices.Sorted(maps.Keys(metadata))[:min(len(metadata), 8)] {
		d.Labels = append(d.Labels, shorten(name+"="+metadata[name], 100))
	}
	if !about.State.IsPaused() {
		d.Ends = about.Ends.UTC()
	}
	b := e.Instance()
	if b == nil {
		return d
	}
	if s, ok := b.LastSample(); ok {
		if d.Used = (&load{Memory: s.Memory, Disk: s.Disk}); d.State == "running" {
			d.Used.CPUs = s.Busy * limits.CPUs
		}
	}
	return d
}
