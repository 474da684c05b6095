package audit

import (
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Summary is a log in brief. Its text is untrusted.
type Summary struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	// Status is what the log alone shows. Only [Store.Verify] checks it
	// against the key and the ledger.
	Status Status `json:"status"`
	Tier   string `json:"tier"`
	Tenant string `json:"tenant,omitempty"`
	// Argv and ExitCode are those of the first command.
	Argv     []string `json:"argv"`
	ExitCode *int     `json:"exit_code"`
	Commands int      `json:"commands"`
}

// List sums up the newest limit logs, or all if limit is 0, newest first. It
// opens only those, and also returns how many there are in all.
func (s *Store) List(limit int) (summaries []Summary, total int, err error) {
	ids, err := s.IDs()
	return s.filterInParallel(ids, Filter{}, nil, limit), len(ids), err
}

// Find is List for the tasks that have one of the statuses, if any are given,
// and an event that f selects. It reads the logs that neither their time nor
// the index rules out, and stops when it has enough.
func (s *Store) Find(f Filter, statuses []Status, limit int) ([]Summary, error) {
	ids, err := s.IDs()
	if err != nil {
		return nil, err
	}
	if !f.Until.IsZero() {
		ids = slices.DeleteFunc(ids, func(id string) bool { return idTime(id).After(f.Until) })
	}
	out := s.excludedByIndex(f, statuses)
	ids = slices.DeleteFunc(ids, func(id string) bool { return out[id] })
	if !f.Since.IsZero() {
		then, err := s.cursorAt(f.Since)
		if err != nil {
			return nil, err
		}
		ids = slices.DeleteFunc(ids, func(id string) bool { return then.logs[id] == nil && idTime(id).Before(then.reached) })
	}
	return s.filterInParallel(ids, f, statuses, limit), nil
}

// filterInParallel works through ids on every core, in rounds that start at the size of the limit and grow.
func (s *Store) filterInParallel(ids []string, f Filter, statuses []Status, limit int) (summaries []Summary) {
	const maxRound = 4096
	if limit == 0 {
		limit = len(ids)
	}
	for size := min(limit, maxRound); len(ids) > 0 && len(summaries) < limit; size = min(2*size, maxRound) {
		round := ids[:min(size, len(ids))]
		ids = ids[len(round):]
		found := make([]*Summary, len(round))
		var next atomic.Int64
		var workers sync.WaitGroup
		for range runtime.GOMAXPROCS(0) {
			workers.Go(func() {
				m, buffer := s.newMatcher(f), make([]byte, 16<<10)
				for i := next.Add(1) - 1; i < int64(len(round)); i = next.Add(1) - 1 {
					if id := round[i]; s.hasMatch(id, m, buffer) && s.hasStatus(id, statuses) {
						if sum, ok := s.Summarize(id); ok && among(statuses, sum.Status) {
							found[i] = &sum
						}
					}
				}
			})
		}
		workers.Wait()
		for _, sum := range found {
			if sum != nil && len(summaries) < limit {
				summaries = append(summaries, *sum)
			}
		}
	}
	return summaries
}

// hasMatch also holds for a log that can't be read, which is then listed as
// such: a search must not pass over it in silence.
func (s *Store) hasMatch(id string, m *matcher, buffer []byte) bool {
	if m.IsZero() {
		return true
	}
	f, err := openRegular(s.logPath(id))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	var labels Labels
	matched, requests := false, pendingRequests{}
	lines := scanLines(f)
	lines.Buffer(buffer, maxLine)
	for !m.excludes(labels) && lines.Scan() {
		line := lines.Bytes()
		labels.learn(line)
		if matched = matched || whole(line) && m.matches(line, requests); matched && m.admits(labels) {
			return true
		}
	}
	return lines.Err() != nil
}

// hasStatus spares most logs the decoding that a summary takes.
func (s *Store) hasStatus(id string, statuses []Status) bool {
	if len(statuses) == 0 {
		return true
	}
	r, err := s.readLog(id, func([]byte) error { return nil })
	return slices.Contains(statuses, r.status(id, err))
}

// Summarize sums up one log. It returns false if there is none, as after pruning.
func (s *Store) Summarize(id string) (Summary, bool) {
	sum := Summary{ID: id, Time: idTime(id)}
	var labels Labels
	var first int
	r, err := s.readLog(id, func(line []byte) error {
		labels.learn(line)
		switch field(line, "type") {
		case Command{}.Type(), Exit{}.Type():
		default:
			return nil // not worth decoding
		}
		switch e := decodeLine(line).(type) {
		case Command:
			if sum.Commands++; sum.Commands == 1 {
				first, sum.Argv = e.N, e.Argv
			}
		case Exit:
			if e.Command == first {
				sum.ExitCode = &e.ExitCode
			}
		}
		return nil
	})
	sum.Status, sum.Tier, sum.Tenant = r.status(id, err), labels.Tier, labels.Tenant
	return sum, !errors.Is(err, fs.ErrNotExist)
}

// status is what the reading of the log id shows, given the error that it ended with.
func (r logScan) status(id string, err error) Status {
	switch {
	case absent(err) || r.broken != "" || err == nil && r.lines > 0 && r.id != id:
		return Tampered
	case err != nil:
		return Unverifiable
	case r.seal != nil:
		return Sealed
	case r.running:
		return Running
	}
	return Interrupted
}
