package filelock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestLocksByPathAndByDescriptorExcludeEachOther(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, held := range []Mode{Shared, Exclusive} {
		for _, wanted := range []Mode{Shared, Exclusive} {
			conflict := held == Exclusive || wanted == Exclusive
			first, err := Acquire(dir, held)
			testenv.Check(t, err)
			second, err := Acquire(dir, wanted|NoWait)
			if errors.Is(err, ErrLocked) != conflict {
				t.Errorf("Acquire %d while %d is held: %v", wanted, held, err)
			}
			second.Release()
			f, err := Open(dir, wanted|NoWait)
			if errors.Is(err, ErrLocked) != conflict {
				t.Errorf("Open %d while %d is held: %v", wanted, held, err)
			}
			f.Close()
			first.Release()
		}
	}
}

func TestAFolderThatWasReplacedIsNotLocked(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "entry")
	testenv.Check(t, os.Mkdir(dir, 0o700))
	f, err := Open(dir, Exclusive)
	testenv.Check(t, err)
	defer f.Close()
	testenv.Check(t, errors.Join(os.Rename(dir, dir+".old"), os.Mkdir(dir, 0o700)))
	if err := stillAt(dir, f.Stat); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	t.Parallel()
	name := filepath.Join(t.TempDir(), "lock")
	held, err := Wait(t.Context(), name)
	testenv.Check(t, err)
	defer held.Release()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := Wait(ctx, name); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
