package build_test

import (
	"os"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestTheCacheDropsWhatIsLongestUnusedAndWhatACrashLeft(t *testing.T) {
	t.Parallel()
	cache := t.TempDir()
	testenv.Check(t, os.Mkdir(cache+"/partial-left", 0o700))
	w, err := build.OpenWorkspace(cache, 10)
	testenv.Check(t, err)
	defer w.Close()
	for i, key := range []string{"used", "unused", "new"} {
		testenv.Write(t, w.Path(key), "12345")
		testenv.Check(t, os.Chtimes(w.Path(key), time.Unix(int64(1+i), 0), time.Time{}))
		testenv.Check(t, w.Store(key, w.Path(key)))
		w.Fetch("used", w.Path("after "+key))
	}
	other, err := build.OpenWorkspace(cache, 10)
	testenv.Check(t, err)
	defer other.Close()
	for key, want := range map[string]bool{"used": true, "unused": false, "new": true} {
		if other.Fetch(key, other.Path(key)) != want {
			t.Errorf("%s is kept: %v", key, !want)
		}
	}
	if _, err := os.Stat(cache + "/partial-left"); err == nil || testenv.Read(t, w.Path("unused")) != "12345" {
		t.Error("a dead build's folder was kept, or a live one's file was lost")
	}
}
