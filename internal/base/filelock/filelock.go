// Package filelock takes advisory locks on files and folders, with flock(2). A
// lock ends when its process dies. The package trusts whoever can open the file.
package filelock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// A Mode is Shared or Exclusive, with or without NoWait.
type Mode int

// The modes of a lock.
const (
	Shared    Mode = unix.LOCK_SH
	Exclusive Mode = unix.LOCK_EX
	// NoWait fails with [ErrLocked] where the call would wait.
	NoWait Mode = unix.LOCK_NB
)

// ErrLocked means that another holder has the lock.
var ErrLocked error = unix.EWOULDBLOCK

// A Lock is a held lock on a path.
type Lock struct{ held *flock.Flock }

// Acquire locks a file or folder that exists. If the last holder has moved or
// removed it meanwhile, the error matches [fs.ErrNotExist].
func Acquire(path string, mode Mode) (*Lock, error) {
	// O_NONBLOCK keeps a FIFO in the path's place from hanging the open.
	l := flock.New(path, flock.SetFlag(os.O_RDONLY|unix.O_NONBLOCK))
	var err error
	taken := true
	switch mode {
	case Shared:
		err = retryOnEINTR(l.RLock)
	case Exclusive:
		err = retryOnEINTR(l.Lock)
	case Shared | NoWait:
		taken, err = l.TryRLock()
	default:
		taken, err = l.TryLock()
	}
	if err != nil {
		return nil, err
	} else if !taken {
		return nil, &fs.PathError{Op: "lock", Path: path, Err: ErrLocked}
	}
	if err := stillAt(path, l.Stat); err != nil {
		return nil, errors.Join(err, l.Unlock())
	}
	return &Lock{l}, nil
}

// Wait takes an exclusive lock on a file, which it makes if need be. It gives up when ctx ends.
func Wait(ctx context.Context, path string) (*Lock, error) {
	l := flock.New(path)
	if _, err := l.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return nil, err
	}
	return &Lock{l}, nil
}

// Release ends the lock. It does nothing to a nil or a released one.
func (l *Lock) Release() {
	if l != nil {
		_ = l.held.Unlock() // which fails only on a bad descriptor
	}
}

// Open is like [Acquire], for a caller that needs the descriptor. The lock ends
// when the last copy of that is closed.
func Open(path string, mode Mode) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err = LockFile(f, mode); err == nil {
		err = stillAt(path, f.Stat)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// LockFile locks a file that is already open.
func LockFile(f *os.File, mode Mode) error {
	if err := retryOnEINTR(func() error { return unix.Flock(int(f.Fd()), int(mode)) }); err != nil {
		return &fs.PathError{Op: "lock", Path: f.Name(), Err: err}
	}
	return nil
}

// UnlockFile ends the lock on an open file. Closing alone would leave the lock
// with any child that has been forked and has not yet called exec.
func UnlockFile(f *os.File) error { return LockFile(f, unix.LOCK_UN) }

// stillAt checks that path names the file that was locked.
func stillAt(path string, stat func() (fs.FileInfo, error)) error {
	locked, _ := stat()
	if now, _ := os.Stat(path); !os.SameFile(locked, now) {
		return &fs.PathError{Op: "lock", Path: path, Err: fs.ErrNotExist}
	}
	return nil
}

func retryOnEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
