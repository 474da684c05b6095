package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func wantOnly(t *testing.T, dir string, want ...string) {
	t.Helper()
	got, err := fs.Glob(os.DirFS(dir), "*")
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("the folder has %q (%v), want %q", got, err, want)
	}
}

func TestAFailedWriteLeavesTheOldContent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	name := filepath.Join(dir, "file")
	testenv.Check(t, Write(name, []byte("first"), 0o600))
	testenv.Check(t, Write(name, []byte("second"), 0o666))
	cut := errors.New("cut")
	err := Stream(name, 0o600, func(w io.Writer) error {
		_, _ = io.WriteString(w, "thi")
		return cut
	})
	if got := testenv.Read(t, name); !errors.Is(err, cut) || got != "second" {
		t.Errorf("got %q, %v", got, err)
	}
	if info, err := os.Stat(name); err != nil || info.Mode() != 0o666 {
		t.Errorf("got %v, %v", info, err)
	}
	wantOnly(t, dir, "file")
}

func TestCreateNeverReplaces(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	name := filepath.Join(dir, "key")
	testenv.Check(t, Create(name, []byte("first"), 0o600))
	err := Create(name, []byte("second"), 0o600)
	if got := testenv.Read(t, name); !errors.Is(err, fs.ErrExist) || got != "first" {
		t.Errorf("got %q, %v", got, err)
	}
	wantOnly(t, dir, "key")
}

func TestRemoveStaleRemovesOnlyTemporaryFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, name := range []string{"file", ".file", ".file.bak", ".other1"} {
		testenv.Check(t, Write(filepath.Join(dir, name), nil, 0o600))
	}
	left, err := pending(filepath.Join(dir, "file"), 0o600)
	testenv.Check(t, err)
	testenv.Check(t, left.File.Close())
	RemoveStale(filepath.Join(dir, "file"))
	wantOnly(t, dir, ".file", ".file.bak", ".other1", "file")
}
