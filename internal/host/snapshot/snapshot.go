// Package snapshot keeps a sandbox's memory and disk in a folder. A snapshot appears whole
// or not at all, and never changes. One that is damaged is refused, and is left alone.
//
// It trusts the state folder. The files' content comes from a sandbox, and it only sums that.
package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errcode"
)

// Format is the version of a snapshot's folder. The second may have live volumes, and a file for each.
const Format = 2

// A snapshot's folder has a manifest, and perhaps a Disk and a folder of the tier's own.
const (
	manifestFile = "snapshot.json"
	Disk         = "disk"
	Memory       = "memory"
	// partial ends the name of a folder that is being written or removed.
	partial = ".partial"
)

// Unusable is the error for a snapshot that is damaged, or doesn't fit where it is wanted.
type Unusable struct{ Why string }

// ErrorCode implements [errcode.Coded].
func (Unusable) ErrorCode() errcode.Code { return errcode.Conflict }

func (u Unusable) Error() string { return "the snapshot can't be used: " + u.Why }

// Refuse returns an [Unusable].
func Refuse(format string, args ...any) error { return Unusable{fmt.Sprintf(format, args...)} }

type manifest struct {
	Format int             `json:"format"`
	Files  map[string]sum  `json:"files"`
	About  json.RawMessage `json:"about"`
	// Check covers About.
	Check uint32 `json:"check"`
}

type sum struct {
	Size  int64  `json:"size"`
	CRC32 uint32 `json:"crc32c"`
}

// A Snapshot is safe for concurrent use.
type Snapshot struct {
	Dir string
	manifest
	// Verify reads all of it, once.
	Verify func() error

	mu     sync.Mutex
	sealed map[string]*os.File
}

// Open reads the manifest alone, and decodes what its writer said into about.
func Open(dir string, about any) (*Snapshot, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	s := &Snapshot{Dir: dir, sealed: map[string]*os.File{}}
	s.Verify = sync.OnceValue(s.verify)
	text, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err == nil {
		err = json.Unmarshal(text, &s.manifest)
	}
	if err == nil && s.Format > Format {
		return nil, Refuse("it has format %d, which is newer than this berm's %d: upgrade berm", s.Format, Format)
	}
	if err != nil || s.Format < 1 || s.Check != crc32.Checksum(s.About, castagnoli()) || json.Unmarshal(s.About, about) != nil {
		return nil, Refuse("its %s is damaged", manifestFile)
	}
	return s, nil
}

// Has reports whether it has a file.
func (s *Snapshot) Has(name string) bool { _, ok := s.Files[name]; return ok }

// Path returns that of one of its files or folders.
func (s *Snapshot) Path(name string) string { return filepath.Join(s.Dir, name) }

func (s *Snapshot) verify() error {
	for name, want := range s.Files {
		if got, err := sumOf(s.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if got != want || err != nil {
			return Refuse("its file %s is damaged or missing", name)
		}
	}
	return nil
}

// SealedCopy returns a copy of a file, in memory, that nobody can change. All who map it share
// its pages, though they open it for writing. It stays the snapshot's.
func (s *Snapshot) SealedCopy(name string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.sealed[name]; f != nil {
		return f, nil
	}
	fd, err := unix.MemfdCreate("snapshot", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	if err = s.CopyTo(f, name); err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	s.sealed[name] = f
	return f, nil
}

// CopyTo copies one of its files to an empty one.
func (s *Snapshot) CopyTo(to *os.File, name string) error {
	from, err := os.Open(s.Path(name))
	if err != nil {
		return err
	}
	defer from.Close()
	return copySparse(to, from)
}

// Close frees what [Snapshot.SealedCopy] made, but for the pages that are still mapped.
func (s *Snapshot) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.sealed {
		f.Close()
	}
	clear(s.sealed)
}

// Remove deletes the snapshot in a folder, damaged or not. A crash leaves no half of one.
func Remove(dir string) error {
	if err := os.RemoveAll(dir + partial); err != nil {
		return err
	}
	if err := atomicfile.Rename(dir, dir+partial); err != nil {
		return err
	}
	return os.RemoveAll(dir + partial)
}

// List returns the names of the snapshots in a folder, which need not exist.
func List(parent string) (names []string, _ error) {
	entries, err := os.ReadDir(parent)
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), partial) {
			names = append(names, e.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return names, err
}

// Sweep deletes what a crash left in a folder. Nobody may be writing there.
func Sweep(parent string) {
	entries, _ := os.ReadDir(parent) // it need not exist
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), partial) {
			_ = os.RemoveAll(filepath.Join(parent, e.Name())) // or else the next sweep does
		}
	}
}
