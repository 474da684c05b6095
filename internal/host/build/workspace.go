package build

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berm-sandbox/berm/internal/base/filelock"
)

// maxKept bounds the number of files in a cache.
const maxKept = 2000

// A Workspace is one build's folder, in a cache that builds share. What a build uses
// is linked into its folder, so the cache may drop anything at any time.
type Workspace struct {
	cache string
	size  int64
	own   *os.File // locked, to tell it from what a crash has left
}

// OpenWorkspace makes one in a cache that is kept within size bytes.
func OpenWorkspace(cache string, size int64) (*Workspace, error) {
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return nil, err
	}
	all, err := filelock.Acquire(cache, filelock.Exclusive) // so that no folder is seen before its own lock
	if err != nil {
		return nil, err
	}
	defer all.Release()
	entries, _ := os.ReadDir(cache)
	for _, e := range entries {
		if !e.IsDir() {
			continue
		}
		dir := filepath.Join(cache, e.Name())
		if left, err := filelock.Acquire(dir, filelock.Exclusive|filelock.NoWait); err == nil {
			os.RemoveAll(dir)
			left.Release()
		}
	}
	dir, err := os.MkdirTemp(cache, partial)
	if err != nil {
		return nil, err
	}
	own, err := filelock.Open(dir, filelock.Exclusive)
	return &Workspace{cache, size, own}, err
}

// Close deletes the build's folder.
func (w *Workspace) Close() {
	os.RemoveAll(w.own.Name())
	w.own.Close()
}

// Path returns that of a file in the build's folder.
func (w *Workspace) Path(name string) string { return filepath.Join(w.own.Name(), name) }

// Fetch gives what is kept under a key a second name, and reports whether there was any.
func (w *Workspace) Fetch(key, as string) bool {
	if os.Link(filepath.Join(w.cache, key), as) != nil {
		return false
	}
	_ = os.Chtimes(as, time.Now(), time.Time{}) // else it is dropped a little sooner
	return true
}

// Store puts a file of the build's in the cache, and drops what has gone longest unused.
func (w *Workspace) Store(key, file string) error {
	second := w.Path(rand.Text())
	if err := os.Link(file, second); err != nil {
		return err
	}
	if err := os.Rename(second, filepath.Join(w.cache, key)); err != nil {
		return err
	}
	entries, err := os.ReadDir(w.cache)
	var kept []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && !strings.HasPrefix(e.Name(), partial) {
			kept = append(kept, info)
		}
	}
	used := func(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Atim.Nano() }
	slices.SortFunc(kept, func(a, b fs.FileInfo) int { return cmp.Compare(used(b), used(a)) })
	room := w.size
	for i, info := range kept {
		if room -= info.Size(); room < 0 || i >= maxKept {
			if gone := os.Remove(filepath.Join(w.cache, info.Name())); !errors.Is(gone, fs.ErrNotExist) {
				err = errors.Join(err, gone)
			}
		}
	}
	return err
}
