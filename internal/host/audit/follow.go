package audit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// A Follower reads events as they are recorded, each of them once. Those of one
// task come in order, and a backlog comes task by task. It verifies nothing, and
// is for one goroutine.
//
// The ledger tells it of new tasks, and a log's lock of a task's end. The
// kernel's notices only say when to look, so a lost one can delay an event but
// not lose it.
type Follower struct {
	store *Store
	match *matcher
	at    cursor
	// single says that the ledger is not followed.
	single bool
	watch  watcher
}

// An Update is an event of a task or, if Lost is set, the end of a task that has no seal.
type Update struct {
	Task string
	Labels
	Entry
	// Offset is where the entry starts in its log.
	Offset int64
	// Lost is [Interrupted], or [Pruned] for a log that was removed, by whatever means, before it was read to its end.
	Lost Status
}

func (s *Store) newFollower(at cursor, filter Filter) *Follower {
	return &Follower{store: s, match: s.newMatcher(filter), at: at, watch: watcher{dir: s.dir}}
}

// Follow follows every task, from the first event that filter selects. The caller must close the follower.
func (s *Store) Follow(filter Filter) (*Follower, error) {
	at, err := s.cursorAt(filter.Since)
	return s.newFollower(at, filter), err
}

// FollowNew is Follow for the events that are recorded after it returns.
func (s *Store) FollowNew(filter Filter) (*Follower, error) {
	at, err := s.cursorAt(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)) // the end, whatever the clock has done
	if err != nil {
		return nil, err
	}
	f := s.newFollower(at, filter)
	for id := range at.logs {
		if err := f.readLog(id, func(Update) error { return nil }); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// FollowTask is Follow for one task.
func (s *Store) FollowTask(id string, filter Filter) (*Follower, error) {
	if !validID(id) {
		return nil, noSuchTask(id)
	}
	f := s.newFollower(cursor{logs: map[string]*logPosition{id: {}}}, filter)
	f.single = true
	return f, nil
}

// Done reports whether the one task that f follows can have no more news.
func (f *Follower) Done() bool { return f.single && len(f.at.logs) == 0 }

// Wait returns when there may be news, or with the error of ctx.
func (f *Follower) Wait(ctx context.Context) error { return f.watch.wait(ctx) }

// Close releases what Wait has set up.
func (f *Follower) Close() error { return f.watch.close() }

// Read passes the news so far to yield, and stops at its first error. What was
// passed is not passed again, whatever yield returned.
func (f *Follower) Read(yield func(Update) error) error {
	changed, sure := f.watch.take()
	for _, id := range slices.Sorted(maps.Keys(f.at.logs)) {
		if !sure || changed[id+logSuffix] {
			if err := f.readLog(id, yield); err != nil {
				return err
			}
		}
	}
	if f.single {
		return nil
	}
	if err := f.store.checkPlace(f.at.ledger); err != nil {
		return err
	}
	return f.store.scanLedger(f.at.ledger.size, func(line []byte, end int64) error {
		id := field(line, "id")
		if ok, err := f.at.pass(line, end); !ok || field(line, "type") != typeOpen || !validID(id) || f.at.logs[id] != nil {
			return err
		}
		f.at.logs[id] = &logPosition{}
		return f.readLog(id, yield)
	})
}

var (
	errExcluded = errors.New("the filter excludes the task")
	errAdmitted = errors.New("the filter admits the task, which it was too early to say before")
)

// readLog reads what a log has gained, and forgets the log if it can gain no more.
func (f *Follower) readLog(id string, yield func(Update) error) error {
	p := f.at.logs[id]
	file, err := openRegular(f.store.logPath(id))
	if absent(err) {
		return f.forget(id, Pruned, yield)
	} else if err != nil {
		return err
	}
	defer file.Close()
	// Asked first: if there is no writer now, the size that follows is final. A
	// writer has its lock before the ledger names its log.
	running, err := hasWriter(file)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if p.requests == nil {
		p.requests = pendingRequests{}
	}
	visit := func(line []byte, end int64) error { return f.visit(id, line, end, yield) }
	if err = scanWhole(file, p.Offset, info.Size(), visit); errors.Is(err, errAdmitted) {
		p.Offset = 0
		err = scanWhole(file, 0, info.Size(), visit)
	}
	switch {
	case errors.Is(err, errExcluded):
		delete(f.at.logs, id)
		return nil
	case err == nil && (p.Sealed || !running):
		return f.forget(id, Interrupted, yield)
	}
	p.early = false // it has been seen alive
	return err
}

// visit passes over a task's first lines until one of them says whose it is.
func (f *Follower) visit(id string, line []byte, end int64, yield func(Update) error) error {
	p := f.at.logs[id]
	wasAdmitted := f.match.admits(p.Labels)
	p.learn(line)
	p.Offset, p.Sealed = end, field(line, "type") == typeSeal
	p.early = !f.match.Since.IsZero() && timeOf(line).Before(f.match.Since)
	switch {
	case f.match.excludes(p.Labels):
		return errExcluded
	case !f.match.admits(p.Labels):
		return nil
	case !wasAdmitted:
		return errAdmitted
	case !f.match.matches(line, p.requests):
		return nil
	}
	return yield(Update{Task: id, Labels: p.Labels, Entry: newEntry(line), Offset: end - int64(len(line))})
}

func (f *Follower) forget(id string, unlessSealed Status, yield func(Update) error) error {
	p := f.at.logs[id]
	delete(f.at.logs, id)
	// Of a log that is gone nobody can say whether the filter would have admitted it.
	if p.Sealed || unlessSealed == Interrupted && (p.early || !f.match.admits(p.Labels)) {
		return nil
	}
	return yield(Update{Task: id, Labels: p.Labels, Lost: unlessSealed})
}
