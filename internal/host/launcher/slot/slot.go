// Package slot numbers the sandboxes that are alive, across processes, and
// remembers what each would leave behind if its berm were killed.
//
// A slot is a file. Its lock, which dies with the process, says that it is in
// use; its content lists the remains. The package trusts the folder's owner.
package slot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/filelock"
)

// Max is how many slots there are.
const Max = 4000

// kept is how many files stay when free. They are quicker to reuse than to make,
// and every one slows a sweep.
const kept = 2

// A Slot is held by one sandbox.
type Slot struct {
	// Number is the lowest that was free.
	Number int
	file   *os.File
	taken  *atomic.Bool
}

var held sync.Map

// ours returns which of a folder's slots this process holds.
func ours(dir string) *[Max]atomic.Bool {
	taken, ok := held.Load(dir)
	if !ok {
		taken, _ = held.LoadOrStore(dir, new([Max]atomic.Bool))
	}
	return taken.(*[Max]atomic.Bool)
}

// Take holds a free slot in dir. One that has remains isn't free until [Sweep]
// has cleared them.
func Take(dir string) (*Slot, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	taken := ours(dir)
	for n := range Max {
		if taken[n].Load() { // so that a server's thousandth costs no more than its first
			continue
		}
		f, err := lock(filepath.Join(dir, strconv.Itoa(n)))
		if errors.Is(err, filelock.ErrLocked) {
			continue
		} else if err != nil {
			return nil, err
		}
		if size, err := f.Seek(0, io.SeekEnd); err == nil && size == 0 {
			taken[n].Store(true)
			return &Slot{n, f, &taken[n]}, nil
		}
		f.Close()
	}
	return nil, fmt.Errorf("%d sandboxes are running already", Max)
}

func lock(name string) (*os.File, error) {
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	f := os.NewFile(uintptr(fd), name)
	if err := filelock.LockFile(f, filelock.Exclusive|filelock.NoWait); err != nil {
		f.Close()
		return nil, err
	}
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err == nil && info.Nlink == 0 { // its last holder removed it
		f.Close()
		return lock(name)
	}
	return f, nil
}

// Note records things that are about to be made.
func (s *Slot) Note(remains ...string) error {
	_, err := s.file.WriteString(strings.Join(remains, "\x00") + "\x00")
	return err
}

// Release frees the slot. Unless cleared is true, its remains are left to [Sweep].
func (s *Slot) Release(cleared bool) {
	// Should either fail, a sweep finds nothing to do.
	if cleared && s.Number < kept {
		_ = s.file.Truncate(0)
	} else if cleared {
		_ = os.Remove(s.file.Name())
	}
	s.file.Close()
	s.taken.Store(false)
}

// Sweep calls remove on the remains of every sandbox whose berm has died. What
// it fails on is tried again by the next sweep.
func Sweep(dir string, remove func(remain string) error) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || info.Size() == 0 {
			continue
		}
		f, err := lock(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		content, err := io.ReadAll(f)
		for remain := range strings.SplitSeq(string(content), "\x00") {
			if remain != "" {
				err = errors.Join(err, remove(remain))
			}
		}
		n, _ := strconv.Atoi(entry.Name())
		(&Slot{n, f, new(atomic.Bool)}).Release(err == nil)
	}
}
