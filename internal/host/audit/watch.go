package audit

import (
	"context"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// sweepEvery is how often every log is looked at, notice or none. The death
	// of a writer gives none, nor does a write from another host.
	sweepEvery = 3 * time.Second
	// pollEvery is for a folder that can't be watched: it isn't there yet, or
	// the user has run out of watches.
	pollEvery = 250 * time.Millisecond
	// gather is how long notices are collected after the first, so that a burst is one look.
	gather = 20 * time.Millisecond
)

// A watcher says when to look at a folder's files, and at which.
type watcher struct {
	dir     string
	notices *fsnotify.Watcher
	sweep   time.Time
	// changed is nil when any file may have.
	changed map[string]bool
}

// take returns the names of the files that the last wait saw change, and whether it is sure of the others.
func (w *watcher) take() (map[string]bool, bool) {
	changed := w.changed
	w.changed = nil
	return changed, changed != nil
}

func (w *watcher) wait(ctx context.Context) error {
	w.changed = nil
	if w.notices == nil {
		if w.start() {
			return ctx.Err() // for what was written before the watch began
		}
		select {
		case <-ctx.Done():
		case <-time.After(pollEvery):
		}
		return ctx.Err()
	}
	changed := map[string]bool{}
	timer := time.NewTimer(time.Until(w.sweep))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.notices.Errors: //nolint:errcheck // the queue overflowed, and a look at every file makes up for it
			return nil
		case notice := <-w.notices.Events:
			if len(changed) == 0 {
				timer.Reset(gather)
			}
			changed[filepath.Base(notice.Name)] = true
		case <-timer.C:
			if now := time.Now(); now.Before(w.sweep) {
				w.changed = changed
			} else {
				w.sweep = now.Add(sweepEvery)
			}
			return nil
		}
	}
}

func (w *watcher) start() bool {
	notices, err := fsnotify.NewWatcher()
	if err != nil {
		return false
	}
	if notices.Add(w.dir) != nil {
		_ = notices.Close() // it watches nothing
		return false
	}
	w.notices, w.sweep = notices, time.Now().Add(sweepEvery)
	return true
}

func (w *watcher) close() error {
	if w.notices == nil {
		return nil
	}
	return w.notices.Close()
}
