// Package imagetest gives tests stored images. Only tests import it, and their
// TestMain must be testenv's, which builds berm-image.
package imagetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/filelock"
	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/image/base"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// BaseVariable names a tarball for [Base] to return, for those who can't build one.
const BaseVariable = "BERM_TEST_BASE"

// Base returns a tarball of the standard image, which any account can read until the
// test ends. It is built once for each recipe, in the user's cache.
func Base(t *testing.T) string {
	t.Helper()
	if given := os.Getenv(BaseVariable); given != "" {
		return given
	}
	cache, unlock := lockCache(t, "base")
	defer unlock()
	var recipe base.Recipe
	tarball := filepath.Join(cache, fmt.Sprintf("base-%s-%s.tar", runtime.GOARCH, recipe.Key()))
	if _, err := os.Stat(tarball); err != nil {
		if err := recipe.Check(idmap.Map{OneUser: !idmap.Privileged() && idmap.Subordinate().OneUser}); err != nil {
			t.Skipf("%s is not set, and %v", BaseVariable, err)
		}
		home := t.TempDir()
		do(t, image.Request{Verb: image.Build, Home: home, Name: image.BaseName, Path: tarball})
		do(t, image.Request{Verb: image.Remove, Home: home, Name: image.BaseName})
	}
	return publish(t, tarball)
}

// BaseHome returns a state folder that holds the standard image until the test ends. It is
// in memory if there is room: on some disks, deleting the image takes longer than the test.
func BaseHome(t *testing.T) string {
	t.Helper()
	home, tarball := t.TempDir(), Base(t)
	var shm unix.Statfs_t
	if unix.Statfs("/dev/shm", &shm) == nil && shm.Flags&unix.ST_NOEXEC == 0 && int64(shm.Bavail)*shm.Bsize > 6<<30 {
		var err error
		home, err = os.MkdirTemp("/dev/shm", "berm-test-") //nolint:usetesting // t.TempDir is on the disk
		testenv.Check(t, err)
		t.Cleanup(func() { testenv.Check(t, os.RemoveAll(home)) })
	}
	Import(t, home, tarball, image.BaseName)
	return home
}

// lockCache returns the folder for what is slow to make, with the lock on one such thing.
func lockCache(t *testing.T, name string) (cache string, unlock func()) {
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Skipf("there is nowhere to keep the %s: %v", name, err)
	}
	cache = filepath.Join(cache, "berm-dev")
	testenv.Check(t, os.MkdirAll(cache, 0o755))
	lock, err := filelock.Wait(t.Context(), filepath.Join(cache, name+".lock"))
	testenv.Check(t, err)
	return cache, lock.Release
}

// publish gives a file a second name, outside a home that others may not enter.
func publish(t *testing.T, file string) string {
	dir := t.TempDir()
	testenv.Check(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755)))
	name := filepath.Join(dir, "base.tar")
	if os.Link(file, name) == nil {
		return name
	}
	from, err := os.Open(file)
	testenv.Check(t, err)
	defer from.Close()
	to, err := os.Create(name)
	testenv.Check(t, err)
	_, err = io.Copy(to, from)
	testenv.Check(t, errors.Join(err, to.Chmod(0o644), to.Close()))
	return name
}

// Import stores an image in a state folder until the test ends. It has to be removed
// by berm then, since its files may belong to subordinate ids.
func Import(t *testing.T, home, path, name string) {
	t.Helper()
	do(t, image.Request{Verb: image.Import, Home: home, Name: name, Path: path})
	t.Cleanup(func() { Clear(home, name) })
}

// Clear removes names, if they are stored, and all trees that have none.
func Clear(home string, names ...string) {
	for _, name := range names {
		_, _ = image.Do(context.Background(), image.Request{Verb: image.Remove, Home: home, Name: name}, nil, nil)
	}
	_, _ = image.Do(context.Background(), image.Request{Verb: image.Prune, Home: home}, nil, nil)
}

func do(t *testing.T, r image.Request) {
	t.Helper()
	_, err := image.Do(t.Context(), r, nil, t.Output())
	testenv.Check(t, err)
}
