// Package atomicfile writes files so that a crash or a power failure leaves
// either the old content or all of the new. When a call returns nil, the
// content and its name are on the disk.
//
// A write goes to a temporary file beside the target, named with a dot, the
// target's name and a number. The package trusts the folder's owner.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Write makes or replaces a file. The umask does not apply to perm.
func Write(path string, data []byte, perm fs.FileMode) error {
	return Stream(path, perm, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Stream makes or replaces a file with what write produces. If write fails,
// the file stays as it was.
func Stream(path string, perm fs.FileMode, write func(io.Writer) error) error {
	f, err := pending(path, perm)
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // at worst it leaves a temporary file
	if err := write(f.File); err != nil {
		return err
	}
	if err := f.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Create is like [Write], but never replaces a file. If the name is taken, the
// error matches [fs.ErrExist].
func Create(path string, data []byte, perm fs.FileMode) error {
	f, err := pending(path, perm)
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // at worst it leaves a temporary file
	if _, err := f.Write(data); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

func pending(path string, perm fs.FileMode) (*renameio.PendingFile, error) {
	// Without WithTempDir the content could pass through $TMPDIR.
	return renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(perm), renameio.IgnoreUmask())
}

// Rename moves a file or a folder whose content is already on the disk, and
// waits until the new name is too.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// SyncDir waits until the names in a folder are on the disk.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// RemoveStale removes the temporary files that killed writers of path left. The
// caller must be the only writer. What can't be removed is left for the next call.
func RemoveStale(path string) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		number, ok := strings.CutPrefix(e.Name(), "."+filepath.Base(path))
		if ok && number != "" && strings.Trim(number, "0123456789") == "" {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
