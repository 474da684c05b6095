package audit

import (
	"errors"
	"slices"
)

// inUse returns the records that Prune must leave whatever their age: those that are running or
// that the caller keeps, and the earlier ones that their sandboxes were resumed or cloned from.
func (p *pruner) inUse(ids []string) (map[string]bool, error) {
	keep := p.opts.Keep
	if keep == nil {
		keep = func() ([]string, error) { return nil, nil }
	}
	// A sandbox may be paused or resumed meanwhile, so the caller is asked on both sides of the search.
	before, err := keep()
	running := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !p.isRunning(id) })
	after, afterErr := keep()
	used := map[string]bool{}
	for _, id := range slices.Concat(before, running, after) {
		for ; id != "" && !used[id]; id = p.store.parentOf(id) {
			used[id] = true
		}
	}
	return used, errors.Join(err, afterErr)
}

func (p *pruner) isRunning(id string) bool {
	if noted := p.tasks[id]; noted.seal != (digest{}) || noted.pruning != nil {
		return false
	}
	f, err := openRegular(p.store.logPath(id))
	if err != nil {
		return false
	}
	defer f.Close()
	running, _ := hasWriter(f) // prune asks again, and reports the error
	return running
}

// parentOf returns the record that a task's origin names, or "".
func (s *Store) parentOf(id string) (parent string) {
	found := errors.New("there is no need to read on")
	_, _ = s.readLog(id, func(line []byte) error { // a log that can't be read names none
		switch e := decodeLine(line).(type) {
		case Origin:
			parent = e.Parent
			return found
		case Command: // an origin comes before the first
			return found
		}
		return nil
	})
	return parent
}
