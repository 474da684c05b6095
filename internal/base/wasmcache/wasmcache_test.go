package wasmcache

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestTheCacheGoesByContentAndEvictsTheOldest(t *testing.T) {
	t.Parallel()
	home, compiled := t.TempDir(), ""
	cache := &Cache{dir: home + "/cache", runtime: "1"}
	get := func(content string) string {
		testenv.Write(t, home+"/m.wasm", strings.Repeat(content, 100))
		dir, err := cache.Get(home+"/m.wasm", func(source io.Reader, dir string) error {
			// The user's file may change meanwhile.
			testenv.Write(t, home+"/m.wasm", "changed")
			text, err := io.ReadAll(source)
			compiled += string(text[:1])
			return errors.Join(err, os.Mkdir(dir, 0o700))
		})
		testenv.Check(t, err)
		if got := testenv.Read(t, filepath.Join(dir, SourceFile)); got[:1] != content {
			t.Errorf("%s is filed as %s", got, content)
		}
		return dir
	}
	age := func(dir string, by time.Duration) {
		testenv.Check(t, os.Chtimes(dir, time.Time{}, time.Now().Add(-by)))
	}
	cache.size = 2 * sizeOf(get("a"))
	age(get("a"), 3*time.Hour)
	age(get("b"), 2*time.Hour)
	age(get("c"), time.Hour)
	for _, content := range []string{"a", "d", "a", "c", "b"} { // a was oldest, until this use
		get(content)
	}
	cache.runtime = "2"
	if get("b"); compiled != "abcdbb" {
		t.Errorf("compiled %s", compiled)
	}

	testenv.Check(t, os.Remove(filepath.Join(get("b"), SourceFile)))
	if get("b"); compiled != "abcdbbb" {
		t.Errorf("after damage, compiled %s", compiled)
	}
	inUse, other := get("b"), &Cache{dir: cache.dir}
	other.evict()
	testenv.Read(t, filepath.Join(inUse, SourceFile))
	cache.Release()
	other.evict()
	if left, err := os.ReadDir(cache.dir); err != nil || len(left) > 0 {
		t.Errorf("a cache of no size has %v, %v", left, err)
	}
}

func TestAFailedCompileLeavesNothingAndAHugeModuleIsRefused(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	cache, file := &Cache{dir: home + "/cache"}, home+"/m.wasm"
	fail := func(io.Reader, string) error { return errors.New("no good") }
	testenv.Write(t, file, "x")
	_, err := cache.Get(file, fail)
	testenv.Refused(t, err, "no good")
	if left, err := os.ReadDir(cache.dir); err != nil || len(left) > 0 {
		t.Errorf("the cache has %v, %v", left, err)
	}
	testenv.Check(t, os.Truncate(file, MaxSize+1))
	_, err = cache.Get(file, fail)
	testenv.Refused(t, err, "limit of 256 MiB")
}
