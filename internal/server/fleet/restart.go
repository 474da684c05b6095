package fleet

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
)

// A pauseFolder is one snapshot of a paused sandbox. Of a sandbox's, that with the highest number is the newest.
type pauseFolder struct {
	tenant, id string
	number     int
}

func (p pauseFolder) name() string {
	if p.number == 0 {
		return p.id
	}
	return p.id + "." + strconv.Itoa(p.number)
}

func parsePauseFolder(tenant, name string) pauseFolder {
	id, suffix, _ := strings.Cut(name, ".")
	if number, err := strconv.Atoi(suffix); err == nil && number > 0 && strconv.Itoa(number) == suffix {
		return pauseFolder{tenant, id, number}
	}
	return pauseFolder{tenant, name, 0}
}

// recoverEntries lists each sandbox that an earlier server left a snapshot of, in its stored state. It needs no room on the disk.
func (r *registry) recoverEntries() error {
	stored, err := r.store.list()
	if err != nil {
		return err
	}
	folders, err := r.runtime.listPauses()
	if err != nil {
		return err
	}
	slices.SortFunc(folders, func(a, b pauseFolder) int { return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.id, b.id)) })
	found := map[string]*Entry{}
	for _, d := range stored {
		found[d.ID] = r.newEntry(d)
	}
	for _, folder := range folders {
		if found[folder.id] == nil {
			found[folder.id] = r.newEntry(Description{ID: folder.id, Tenant: folder.tenant})
		}
		if e := found[folder.id]; e.Tenant() == folder.tenant {
			e.snapshot, e.saves, e.folders = folder.name(), folder.number, append(e.folders, folder.name())
		}
	}
	for id, e := range found {
		if e.snapshot != "" {
			r.recoverEntry(e)
			continue
		}
		r.log.Warn("a sandbox had no snapshot when the last server died, so it has ended", "sandbox", id, "tenant", e.Tenant())
		_ = r.store.remove(id) // or else the next server does
	}
	return nil
}

func (r *registry) recoverEntry(e *Entry) {
	e.turn.Lock()
	defer e.turn.Unlock()
	id, tenant := e.ID(), e.Tenant()
	if e.State() == "" { // its snapshot is older than the table, or than a backup of the database
		d, err := r.runtime.readPause(tenant, e.snapshot)
		d.ID, d.Tenant, d.State, d.damage = id, tenant, cmp.Or(d.State, Saved), err
		e.about = d
	}
	if damage := e.about.damage; damage != nil {
		e.about.State = Saved // so that it never times out
		r.log.Error("a paused sandbox can't be resumed, and is kept until it is killed", "sandbox", id, "tenant", tenant, "error", damage)
	} else {
		_ = e.removeFolders(e.snapshot) // or else its next pause does
	}
	r.mu.Lock()
	r.entries[id] = e
	r.mu.Unlock()
	e.moveInMemory(machineGone, nil)
}

// shutDown leaves the sandbox with no machine: on the disk if it can come back from there, and else ended.
// If it can't be stored, it stays as it is, unless this is the last try.
func (e *Entry) shutDown(lastTry bool) error {
	done, err := e.lockState()
	defer done()
	if err != nil {
		return nil // it has ended already
	}
	const why = "the server stopped"
	switch d, m := e.Describe(), e.machine; {
	case m == nil:
	case d.State == Paused:
		e.release()
	case d.State == Ending || d.Request.Fleeting || !m.savesMemory() && !d.Request.Lifecycle.AutoPause && e.snapshot == "":
		err = e.end(why, false)
	default:
		happened := shutDown
		if d.State == Overdue {
			happened = paused
		}
		err = e.save(context.Background(), pauseOptions{memory: true, unbounded: true}, happened)
		if err != nil && lastTry && m.savesMemory() { // its disk alone takes less room
			err = e.save(context.Background(), pauseOptions{unbounded: true}, happened)
		}
		if err == nil {
			e.release()
		}
	}
	if e.machine != nil && lastTry {
		e.abandonMachine(why)
	}
	if e.machine == nil {
		e.setTimer(never)
	}
	return err
}
