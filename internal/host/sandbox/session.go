package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A session is what the parts of a sandbox share: its machine, its record and its life.
type session struct {
	machine *machine
	log     *audit.Log
	plan    *plan.Plan
	limits  policy.Limits
	user    string

	expires  time.Time // by the clock of [session.now]
	stopped  stopwatch
	activity activity

	// life ends with the sandbox, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc
	gone chan struct{} // closed when no process is left

	admitting sync.Mutex     // held to end the life, and to add to busy
	busy      sync.WaitGroup // operations that have more to record
}

// record adds an event that is no part of a longer operation.
func (s *session) record(e audit.Event) error {
	if err := s.begin(); err != nil {
		return err
	}
	defer s.busy.Done()
	return s.log.Record(e)
}

func (s *session) whyLost() error {
	if why := s.machine.Explain(); why != nil {
		return fmt.Errorf("%w: %w", guestwire.ErrLost, why)
	}
	if s.machine.Usage().OOMKills > 0 {
		return errOuterCap
	}
	return s.machine.conn.Err()
}

// cause turns an error of the stream into the reason why the sandbox ended.
func (s *session) cause(err error) error {
	if !errors.Is(err, guestwire.ErrLost) {
		return untrusted{err}
	}
	// Whoever closed it chooses whether to wait for its processes.
	if <-s.life.Done(); !errors.Is(context.Cause(s.life), ErrClosed) {
		<-s.gone
	}
	return context.Cause(s.life)
}

// begin admits an operation, which must call s.busy.Done after its last record.
func (s *session) begin() error {
	s.admitting.Lock()
	defer s.admitting.Unlock()
	if err := context.Cause(s.life); err != nil {
		return err
	}
	s.busy.Add(1)
	return nil
}

// fail records err, and returns it.
func (s *session) fail(err error) error {
	_ = s.log.Record(audit.Failure{Message: err.Error()}) // a broken log shows when it is sealed
	return err
}

func (s *session) isFrozen() bool { return s.machine.conn.Held() }

// Life ends when the sandbox does, and its cause says why. Close must still be called.
func (s *session) Life() context.Context { return s.life }
