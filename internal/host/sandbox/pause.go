package sandbox

import (
	"cmp"
	"context"
	"errors"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A sandbox is stopped in two ways. The guest can stop the workload and go on serving, and the host can freeze
// all of it and hold its stream. A pause is both. When each is done is for the caller to decide.

func (m *machine) freeze() error {
	if f, ok := m.Instance.(tier.Freezer); ok {
		return f.Freeze()
	}
	return nil
}

func (m *machine) thaw() error {
	if f, ok := m.Instance.(tier.Freezer); ok {
		return f.Thaw()
	}
	return nil
}

// Resting reports whether the sandbox is frozen or being saved, so that what is asked of it has to wait.
func (s *Sandbox) Resting() bool { return s.machine.conn.Held() }

// freeze and thaw must be called with s.freezing held, and freeze with the workload stopped.
func (s *Sandbox) freeze() error {
	s.stopped.set(true)
	s.machine.conn.Hold(nil)
	s.unfreeze = s.machine.thaw
	if instance, ok := s.machine.Instance.(tier.GuestThawer); ok {
		s.unfreeze = instance.ThawGuest
	}
	return cmp.Or(s.machine.freeze(), context.Cause(s.life))
}

func (s *Sandbox) thaw() {
	if s.unfreeze != nil {
		if err := s.unfreeze(); err != nil {
			s.end(errors.Join(guestwire.ErrLost, err))
		}
	}
	s.unfreeze = nil
	s.stopped.set(s.paused)
	s.machine.conn.Release()
}

// Freeze stops the workload for good, and freezes the sandbox and its clocks until it is saved or closed. It is for one
// that may run no longer and can't yet be stored. It only takes something away, so unlike a pause it needs no line in the record.
func (s *Sandbox) Freeze() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.thaw(); !s.halted {
		s.halted = true
		_ = s.stopWorkload() // so that it stays stopped through each try at a save; a guest that won't is ended
	}
	return s.freeze()
}

// Thaw undoes [Sandbox.FreezeIdle]. It leaves a pause as it is.
func (s *Sandbox) Thaw() {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if !s.paused {
		s.thaw()
	}
}

// stopWorkload has the guest stop the workload, until as many calls of continueWorkload have followed.
// A guest that doesn't answer is ended.
func (s *Sandbox) stopWorkload() error { return s.changeStops(1) }

func (s *Sandbox) continueWorkload() error { return s.changeStops(-1) }

func (s *Sandbox) changeStops(by int) error {
	s.stopping.Lock()
	defer s.stopping.Unlock()
	was := s.stops
	if s.stops += by; was > 0 && s.stops > 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.life, startTimeout)
	defer cancel()
	return s.converse(ctx, guestwire.OpStill, &guestwire.Still{On: s.stops > 0}, func(*guestwire.Channel) error { return nil })
}

// Pause stops the sandbox where it is, with its memory, and stores its volumes. What is asked of it then waits
// for [Sandbox.Resume]. If that fails, the sandbox runs on.
func (s *Sandbox) Pause() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.paused {
		return nil
	} else if err := s.Record(audit.Rest{Verb: "pause"}); err != nil {
		return err
	}
	s.thaw()
	err := s.stopWorkload()
	if err == nil {
		err = s.storeVolumes(true)
	}
	if err == nil {
		err = s.freeze()
	}
	if s.paused = err == nil; err != nil {
		s.goOn()
	}
	return err
}

// goOn undoes a pause that could not be finished. It must be called with s.freezing held.
func (s *Sandbox) goOn() {
	s.paused = false
	s.thaw()
	_ = s.continueWorkload()                 // if the sandbox has ended, that shows at its next use
	_ = s.Record(audit.Rest{Verb: "resume"}) // the pause may have failed for want of room
}

// CancelPause is like [Sandbox.Resume], for a pause whose snapshot could not be stored. It works on a full disk too.
func (s *Sandbox) CancelPause() {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.paused {
		s.goOn()
	}
}

// Resume ends a pause.
func (s *Sandbox) Resume() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if !s.paused {
		return nil
	} else if err := s.Record(audit.Rest{Verb: "resume"}); err != nil {
		return err
	}
	s.paused = false
	s.thaw()
	return s.continueWorkload()
}
