package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"

	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

const (
	maxWatchers = 32 // in one sandbox
	// maxUnread bounds the changes that wait in one, in bytes.
	maxUnread = 2 << 20
)

// A Watcher collects the changes in a folder, until it is stopped.
type Watcher struct {
	ID, Dir string
	// Detailed is its maker's to use.
	Detailed bool
	// Ready has a value when there may be something to take.
	Ready chan struct{}
	Stop  func()

	mu      sync.Mutex
	changes []guestwire.Info
	size    int
	err     error
}

// Watch returns once the watch has begun. ctx bounds that alone.
func (b *Instance) Watch(ctx context.Context, user, dir string, recursive, detailed bool) (*Watcher, error) {
	files := b.Files(user)
	life, end := context.WithCancel(b.Life())
	w := &Watcher{ID: rand.Text(), Dir: files.Path(dir), Detailed: detailed, Ready: make(chan struct{}, 1)}
	w.Stop = func() {
		end()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers, w.ID)
	}
	b.mu.Lock()
	full := len(b.watchers) >= maxWatchers
	if !full {
		b.watchers[w.ID] = w
	}
	b.mu.Unlock()
	if full {
		end()
		return nil, errcode.OverQuota.Errorf("the sandbox has %d watchers already", maxWatchers)
	}
	go func() {
		err := files.Watch(life, dir, recursive, w.add)
		w.mu.Lock()
		w.err = cmp.Or(err, errors.New("the watch has ended"))
		w.mu.Unlock()
		w.wake()
	}()
	var err error
	select {
	case <-w.Ready:
		w.mu.Lock()
		err = w.err
		w.mu.Unlock()
		w.wake()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		w.Stop()
		return nil, err
	}
	return w, nil
}

func (w *Watcher) wake() {
	select {
	case w.Ready <- struct{}{}:
	default:
	}
}

func (w *Watcher) add(change guestwire.Info) error {
	defer w.wake()
	w.mu.Lock()
	defer w.mu.Unlock()
	if change.Change == 0 {
		return nil
	}
	if w.size += 128 + len(guestwire.Encode(&change)) + 32*len(change.Labels); w.size > maxUnread {
		return errors.New("changes came faster than they were read, and some were lost")
	}
	w.changes = append(w.changes, change)
	return nil
}

// Take returns the changes so far. After the last, it returns why the watch has ended.
func (w *Watcher) Take() ([]guestwire.Info, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := w.changes
	if w.changes, w.size = nil, 0; changes == nil {
		return nil, w.err
	}
	if w.err != nil {
		w.wake()
	}
	return changes, nil
}

// Watcher finds one by its id.
func (b *Instance) Watcher(id string) (*Watcher, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w := b.watchers[id]; w != nil {
		return w, nil
	}
	return nil, errcode.NotFound.Errorf("there is no watcher %.64q", id)
}
