package filelock

import (
	"os"

	"golang.org/x/sys/unix"
)

// HoldVisibleLock takes a lock that [HasVisibleLock] can see without taking it, which no flock allows. It doesn't wait, and lasts until f is closed.
func HoldVisibleLock(f *os.File) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// HasVisibleLock reports whether another open of the file has that lock.
func HasVisibleLock(f *os.File) (bool, error) {
	held := unix.Flock_t{Type: unix.F_RDLCK}
	err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &held)
	return held.Type != unix.F_UNLCK, err
}
