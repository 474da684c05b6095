package audit

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/berm-sandbox/berm/internal/base/filelock"
)

var errNotRegular = errors.New("not a regular file")

// create opens a private file for writing, and makes its folder if need be.
func create(path string, flag int) (*os.File, error) {
	// O_NONBLOCK means nothing to a regular file, and saves package os four
	// system calls.
	flag |= os.O_CREATE | syscall.O_NOFOLLOW | syscall.O_NONBLOCK
	f, err := os.OpenFile(path, flag, 0o600)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, flag, 0o600)
}

// openRegular opens a file for reading. In a doctored folder, a link could
// make berm print the reader's own files, and a FIFO could make it hang.
func openRegular(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.ELOOP) {
		err = &fs.PathError{Op: "open", Path: path, Err: errNotRegular}
	}
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, &fs.PathError{Op: "open", Path: path, Err: errNotRegular}
	}
	return f, nil
}

// absent reports whether err from openRegular means that the file is gone.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotRegular)
}

// readAtMost returns the first limit bytes of a regular file.
func readAtMost(path string, limit int64) ([]byte, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

// names lists a folder, unsorted. A missing folder is an empty one.
func names(dir string) ([]string, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// release unlocks and closes f.
func release(f *os.File) error {
	return errors.Join(filelock.UnlockFile(f), f.Close())
}

// withLock runs do while it holds a lock on the folder dir.
func withLock(dir string, mode filelock.Mode, do func() error) error {
	held, err := filelock.Acquire(dir, mode)
	if err != nil {
		return err
	}
	defer held.Release()
	return do()
}

// hasWriter reports whether a live process holds the log f.
func hasWriter(f *os.File) (bool, error) {
	err := filelock.LockFile(f, filelock.Shared|filelock.NoWait)
	if errors.Is(err, filelock.ErrLocked) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, filelock.UnlockFile(f)
}
