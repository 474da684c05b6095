package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A Freezer stops a sandbox and lets it go on. There are two ways to stop one: the guest can stop the workload and
// go on serving, and the host can freeze all of it and hold its stream. A pause is both. The caller decides when to do each.
type Freezer struct {
	*session
	workload *workload
	volumes  *Volumes
	network  *Network

	freezing sync.Mutex   // held through a freeze, a thaw, a pause, a resume or a snapshot
	unfreeze func() error // nil unless it is frozen
	paused   bool
	halted   bool // by Freeze
}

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

// Frozen reports whether the sandbox is frozen or being saved, so that what is asked of it has to wait.
func (fr *Freezer) Frozen() bool { return fr.isFrozen() }

// freeze and thaw must be called with fr.freezing held, and freeze with the workload stopped.
func (fr *Freezer) freeze() error {
	fr.stopped.set(true)
	fr.machine.conn.Hold(nil)
	fr.unfreeze = fr.machine.thaw
	if instance, ok := fr.machine.Instance.(tier.GuestThawer); ok {
		fr.unfreeze = instance.ThawGuest
	}
	return cmp.Or(fr.machine.freeze(), context.Cause(fr.life))
}

func (fr *Freezer) thaw() {
	if fr.unfreeze != nil {
		if err := fr.unfreeze(); err != nil {
			fr.end(errors.Join(guestwire.ErrLost, err))
		}
	}
	fr.unfreeze = nil
	fr.stopped.set(fr.paused)
	fr.machine.conn.Release()
}

// Freeze stops the workload for good, and freezes the sandbox and its clocks until it is saved or closed. It is for one
// that may run no longer and can't yet be stored. It only takes something away, so unlike a pause it needs no line in the record.
func (fr *Freezer) Freeze() error {
	fr.freezing.Lock()
	defer fr.freezing.Unlock()
	if fr.thaw(); !fr.halted {
		fr.halted = true
		_ = fr.workload.stop() // so that it stays stopped through each try at a save; a guest that won't is ended
	}
	return fr.freeze()
}

// Thaw undoes [Freezer.FreezeIdle]. It leaves a pause as it is.
func (fr *Freezer) Thaw() {
	fr.freezing.Lock()
	defer fr.freezing.Unlock()
	if !fr.paused {
		fr.thaw()
	}
}

// Pause stops the sandbox where it is, with its memory, and stores its volumes. What is asked of it then waits
// for [Freezer.Resume]. If that fails, the sandbox runs on.
func (fr *Freezer) Pause() error {
	fr.freezing.Lock()
	defer fr.freezing.Unlock()
	if fr.paused {
		return nil
	} else if err := fr.record(audit.Lifecycle{Verb: "pause"}); err != nil {
		return err
	}
	fr.thaw()
	err := fr.workload.stop()
	if err == nil {
		err = fr.volumes.store(true)
	}
	if err == nil {
		err = fr.freeze()
	}
	if fr.paused = err == nil; err != nil {
		fr.undoPause()
	}
	return err
}

// undoPause undoes a pause that could not be finished. It must be called with fr.freezing held.
func (fr *Freezer) undoPause() {
	fr.paused = false
	fr.thaw()
	_ = fr.workload.resume()                       // if the sandbox has ended, that shows at its next use
	_ = fr.record(audit.Lifecycle{Verb: "resume"}) // the pause may have failed for want of room
}

// CancelPause is like [Freezer.Resume], for a pause whose snapshot could not be stored. It works on a full disk too.
func (fr *Freezer) CancelPause() {
	fr.freezing.Lock()
	defer fr.freezing.Unlock()
	if fr.paused {
		fr.undoPause()
	}
}

// Resume ends a pause.
func (fr *Freezer) Resume() error {
	fr.freezing.Lock()
	defer fr.freezing.Unlock()
	if !fr.paused {
		return nil
	} else if err := fr.record(audit.Lifecycle{Verb: "resume"}); err != nil {
		return err
	}
	fr.paused = false
	fr.thaw()
	return fr.workload.resume()
}

// FinishCopies stops the workload for good, and stores the volumes that are copies. It comes before a close, which stores the others.
func (fr *Freezer) FinishCopies() error {
	if !fr.volumes.HasCopies() {
		return nil
	}
	fr.Thaw()
	if err := fr.workload.stop(); err != nil {
		return err
	}
	return fr.volumes.store(true)
}
