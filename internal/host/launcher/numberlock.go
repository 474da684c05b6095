package launcher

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

// Each live sandbox has a number, unique across processes, and a lock file of that name. The lock ends with its
// process. The file lists what the sandbox would leave behind if berm were killed, so that the next berm can remove it.

// maxSandboxes is how many numbers there are.
const maxSandboxes = 4000

// keptLockFiles is how many files stay when free. They are quicker to reuse than to make,
// and every one slows a sweep.
const keptLockFiles = 2

// A numberLock is held by one sandbox.
type numberLock struct {
	// number is the lowest that was free.
	number int
	file   *os.File
	taken  *atomic.Bool
}

var heldNumbers sync.Map

// numbersHeldIn returns which of a folder's numbers this process holds.
func numbersHeldIn(dir string) *[maxSandboxes]atomic.Bool {
	taken, ok := heldNumbers.Load(dir)
	if !ok {
		taken, _ = heldNumbers.LoadOrStore(dir, new([maxSandboxes]atomic.Bool))
	}
	return taken.(*[maxSandboxes]atomic.Bool)
}

// lockFreeNumber holds a free number in dir. One that has leftovers isn't free until [sweepLeftovers]
// has cleared them.
func lockFreeNumber(dir string) (*numberLock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	taken := numbersHeldIn(dir)
	for n := range maxSandboxes {
		if taken[n].Load() { // so that a server's thousandth costs no more than its first
			continue
		}
		f, err := openLocked(filepath.Join(dir, strconv.Itoa(n)))
		if errors.Is(err, filelock.ErrLocked) {
			continue
		} else if err != nil {
			return nil, err
		}
		if size, err := f.Seek(0, io.SeekEnd); err == nil && size == 0 {
			taken[n].Store(true)
			return &numberLock{n, f, &taken[n]}, nil
		}
		f.Close()
	}
	return nil, fmt.Errorf("%d sandboxes are running already", maxSandboxes)
}

func openLocked(name string) (*os.File, error) {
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
		return openLocked(name)
	}
	return f, nil
}

// recordLeftovers records things that are about to be made.
func (s *numberLock) recordLeftovers(leftovers ...string) error {
	_, err := s.file.WriteString(strings.Join(leftovers, "\x00") + "\x00")
	return err
}

// release frees the number. Unless cleared is true, its leftovers are left to [sweepLeftovers].
func (s *numberLock) release(cleared bool) {
	// Should either fail, a sweep finds nothing to do.
	if cleared && s.number < keptLockFiles {
		_ = s.file.Truncate(0)
	} else if cleared {
		_ = os.Remove(s.file.Name())
	}
	s.file.Close()
	s.taken.Store(false)
}

// sweepLeftovers calls remove on the leftovers of every sandbox whose berm has died. What
// it fails on is tried again by the next sweep.
func sweepLeftovers(dir string, remove func(leftover string) error) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || info.Size() == 0 {
			continue
		}
		f, err := openLocked(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		content, err := io.ReadAll(f)
		for leftover := range strings.SplitSeq(string(content), "\x00") {
			if leftover != "" {
				err = errors.Join(err, remove(leftover))
			}
		}
		n, _ := strconv.Atoi(entry.Name())
		(&numberLock{n, f, new(atomic.Bool)}).release(err == nil)
	}
}
