package fleet

import (
	"errors"
	"fmt"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
)

// Kill ends the sandbox, and returns when its volumes are stored, its record is sealed and its place is free.
//
// If the disk can't take a volume's last changes, the sandbox is frozen, and ends once it can. discard ends it without them.
func (e *Entry) Kill(why string, discard bool) error {
	done, err := e.lockState()
	defer done()
	if err != nil {
		return nil // it has ended already
	}
	return e.end(why, discard)
}

// end must be called in a turn. A workload can keep its own last changes from being stored, but not itself from ending.
func (e *Entry) end(why string, discard bool) error {
	e.ending = why
	working := e.machine != nil && e.State() != Paused // a pause has stored its volumes
	var unstored error
	if working {
		unstored = e.machine.finish()
	}
	err := unstored
	if discard {
		unstored = nil
	}
	if !sandbox.DiskFailed(unstored) {
		// A snapshot that outlived its row would be taken for a paused sandbox.
		if err = e.removeFolders(""); err == nil {
			if err = errors.Join(unstored, e.endWithoutSnapshot()); err != nil {
				err = fmt.Errorf("the sandbox has ended, but %w", err)
			}
			return err
		}
	}
	if working && discard { // its snapshot can't be removed, so that is what is left of it
		e.abandonMachine(why)
	} else if working {
		e.machine.freeze()
		e.moveInMemory(cantEnd, e.machine)
		err = fmt.Errorf("the sandbox is frozen, and will end once the server's disk allows, or with `berm kill --force`: %w", err)
	}
	return err
}

// endWithoutSnapshot ends a sandbox that has no snapshot.
func (e *Entry) endWithoutSnapshot() (err error) {
	m := e.machine
	e.snapshot = ""
	e.moveInMemory(ended, nil)
	if m != nil {
		err = m.close(e.ending)
	}
	e.forget(e)
	_ = e.store.remove(e.ID()) // or else the next server does, as it finds no snapshot
	e.log.Info("sandbox ended", "sandbox", e.ID(), "tenant", e.Tenant(), "reason", e.ending)
	return err
}

// abandonMachine gives up a machine that has died, or that the server must leave. The sandbox goes back to its snapshot, if it has one.
func (e *Entry) abandonMachine(why string) {
	if e.ending = why; e.snapshot == "" {
		_ = e.removeFolders("")    // any is of a pause that failed
		_ = e.endWithoutSnapshot() // the machine has logged it, and nobody waits for an answer
		return
	}
	_ = e.machine.close(why) // likewise
	e.moveInMemory(machineGone, nil)
	e.log.Warn("a sandbox is back at its last pause", "sandbox", e.ID(), "tenant", e.Tenant(), "reason", why)
}

// onMachineEnded is called when a machine has ended.
func (e *Entry) onMachineEnded() {
	done, _ := e.lockState()
	done()
}
