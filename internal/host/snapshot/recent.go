package snapshot

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// So many snapshots are kept open, for so long after their last use.
const (
	maxRecent = 4
	recentFor = time.Minute
)

// Cache keeps snapshots open, so that each is verified once and its clones share its memory. The zero value is ready.
type Cache struct {
	mu   sync.Mutex
	open map[string]*cacheEntry // by stamp
}

type cacheEntry struct {
	*Snapshot
	users int
}

// stamp changes when any of its files does.
func (s *Snapshot) stamp() string {
	stamp := s.Dir
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		var info unix.Stat_t
		_ = unix.Stat(s.Path(name), &info) // Verify says if it has gone
		stamp += fmt.Sprint(" ", info.Ino, info.Size, info.Ctim)
	}
	return stamp
}

// Share takes over a snapshot that has just been opened, and returns the one to use. done must be called, in place of Close.
func (r *Cache) Share(s *Snapshot) (_ *Snapshot, done func()) {
	stamp := s.stamp()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == nil {
		r.open = map[string]*cacheEntry{}
	}
	if r.open[stamp] == nil && len(r.open) >= maxRecent {
		return s, s.Close
	} else if r.open[stamp] == nil {
		r.open[stamp] = &cacheEntry{Snapshot: s}
	}
	shared := r.open[stamp]
	shared.users++
	return shared.Snapshot, func() {
		time.AfterFunc(recentFor, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if shared.users--; shared.users == 0 {
				delete(r.open, stamp)
				shared.Close()
			}
		})
	}
}
