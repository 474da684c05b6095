package sandbox

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// withChannel opens a channel and lends it to talk. When ctx ends, closing the channel
// stops that, unless the guest has stopped reading: then the sandbox is ended.
func (s *session) withChannel(ctx context.Context, op guestwire.Op, request guestwire.Message, talk func(*guestwire.Channel) error) error {
	switch op {
	case guestwire.OpWatch: // nothing changes in an idle sandbox
	case guestwire.OpMeasure, guestwire.OpStopWorkload, guestwire.OpSaveFolder, guestwire.OpFlushFolder:
		defer s.activity.housekeeping()()
	default:
		defer s.activity.work()()
	}
	var open atomic.Pointer[guestwire.Channel]
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() {
		closed := returned
		if ch := open.Load(); ch != nil { // talk may be waiting for its caller, which is no fault of the guest's
			closed = make(chan struct{})
			go func() { ch.Close(); close(closed) }()
		}
		for waited := time.Duration(0); waited < grace; {
			select {
			case <-closed:
				return
			case <-time.After(time.Second):
			}
			if !s.isFrozen() {
				waited += time.Second
			}
		}
		s.end(errUnresponsive)
	})()
	ch, err := s.machine.conn.Open(op, request)
	if err == nil {
		open.Store(ch)
		if err = context.Cause(ctx); err == nil {
			err = talk(ch)
		}
		ch.Close()
	}
	if err != nil {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return s.cause(err)
	}
	return nil
}

// acquire waits for a place, which the caller must give back by receiving from places.
func (s *session) acquire(ctx context.Context, places chan struct{}) error {
	select {
	case places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.life.Done():
		return context.Cause(s.life)
	}
}

// A Load is what a sandbox uses. Memory and Disk are the workload's now, on the guest's word.
type Load struct {
	Memory, Disk int64
	CPU          time.Duration // since the start
}

// Load measures the sandbox.
func (s *Sandbox) Load(ctx context.Context) (Load, error) {
	m, err := s.measure(ctx)
	return Load{max(m.Memory, 0), max(m.Disk, 0), cmp.Or(s.machine.Usage().CPU, max(m.CPU, 0))}, err
}

func (s *session) measure(ctx context.Context) (m guestwire.Measure, err error) {
	err = s.withChannel(ctx, guestwire.OpMeasure, &m, func(ch *guestwire.Channel) error { return ch.RecvMessage(&m) })
	return m, err
}
