package storewriter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/filelock"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/image/layer"
)

// A removalResult is what became of a tree that was to be deleted.
type removalResult int

const (
	deleted removalResult = iota
	gone                  // already
	named
	inUse
)

func (c *operation) remove(ctx context.Context) (string, error) {
	record, _ := c.store.Record(c.Name) // a damaged one can be removed too
	if err := os.Remove(c.store.RecordPath(c.Name)); errors.Is(err, fs.ErrNotExist) {
		return "", c.store.Unknown(c.Name)
	} else if err != nil {
		return "", err
	}
	report := "removed " + c.Name
	if err := atomicfile.SyncDir(c.store.Path(image.NamesDir)); err != nil || record.Tree == "" {
		return report, err
	}
	f, err := c.collect(ctx, record.Tree)
	switch f {
	case named:
		report += "; another name has the same files"
	case inUse:
		report += "; its files are in use, and are left for `berm image prune`"
	}
	return report, err
}

func (c *operation) prune(ctx context.Context) (string, error) {
	remains, failures := c.sweep(ctx)
	names, err := c.dropDamagedNames()
	if err != nil {
		return "", err
	}
	trees, err := os.ReadDir(c.store.Path(image.TreesDir))
	if err != nil {
		return "", err
	}
	count := map[removalResult]int{}
	var freed int64
	for _, entry := range trees {
		tree, _ := c.store.Tree(entry.Name()) // only for its size
		f, err := c.collect(ctx, entry.Name())
		failures = errors.Join(failures, err)
		if count[f]++; f == deleted {
			freed += tree.Bytes
		}
	}
	report := fmt.Sprintf("removed %d unnamed (%s) and %d unfinished", count[deleted], layer.Size(freed), remains)
	if names > 0 {
		report += fmt.Sprintf("; damaged names removed: %d", names)
	}
	if count[inUse] > 0 {
		report += fmt.Sprintf("; kept %d unnamed but in use", count[inUse])
	}
	return report, failures
}

// dropDamagedNames removes the names that can't be read, and counts them.
func (c *operation) dropDamagedNames() (int, error) {
	lock, err := filelock.Open(c.store.Path(image.NamesDir), filelock.Exclusive)
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	_, damaged, err := c.store.Records()
	for _, file := range damaged {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	return len(damaged), err
}

// collect deletes a tree, unless it has a name or is in use.
func (c *operation) collect(ctx context.Context, id string) (removalResult, error) {
	lock, lockErr := filelock.Open(c.store.Path(image.TreesDir, id), filelock.Exclusive|filelock.NoWait)
	if lockErr == nil {
		defer lock.Close()
	}
	// Names are read under the lock, since a tree is held while it is given one.
	records, _, err := c.store.Records()
	switch {
	case err != nil || slices.ContainsFunc(records, func(r image.Record) bool { return r.Tree == id }):
		return named, err
	case errors.Is(lockErr, filelock.ErrLocked) || c.store.Pinned(id):
		return inUse, nil
	case errors.Is(lockErr, fs.ErrNotExist):
		return gone, nil
	case lockErr != nil:
		return gone, lockErr
	}
	return c.discard(ctx, lock)
}

// discard deletes a tree that the caller has locked for itself alone, and unlocks it.
func (c *operation) discard(ctx context.Context, lock *os.File) (removalResult, error) {
	st, err := newStagingDir(c.store)
	if err != nil {
		return gone, err
	}
	if err := atomicfile.Rename(lock.Name(), st.path(staged)); err != nil {
		st.close()
		return gone, err
	}
	lock.Close()
	return deleted, stuck(st, st.destroy(ctx))
}

// sweep destroys the stages that nobody holds, and counts them.
func (c *operation) sweep(ctx context.Context) (n int, failures error) {
	stages, failures := os.ReadDir(c.store.Path(image.StagesDir))
	for _, entry := range stages {
		if f, err := filelock.Open(c.store.Path(image.StagesDir, entry.Name()), filelock.Exclusive|filelock.NoWait); err == nil {
			st := &stagingDir{f}
			failures = errors.Join(failures, stuck(st, st.destroy(ctx)))
			n++
		}
	}
	return n, failures
}

func stuck(st *stagingDir, err error) error {
	if err == nil {
		return nil
	}
	return errhint.With(fmt.Errorf("can't delete %s: %.300w", st.Name(), err),
		"If its files belong to subordinate ids that this account no longer has, root must delete it.")
}
