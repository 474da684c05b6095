package hostcopy

import (
	"crypto/sha256"
	"io/fs"
	"maps"
	"runtime"
	"sync"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// A Baseline is what the host and one sandbox last had in common, by resolved host path. A copy
// out compares both sides with it, to tell the sandbox's changes from the user's.
type Baseline struct {
	mu           sync.Mutex
	Files        map[string]Version
	Repositories map[string]gitdir.State
}

// NewBaseline returns that of a sandbox into which nothing has been copied.
func NewBaseline() *Baseline {
	return &Baseline{Files: map[string]Version{}, Repositories: map[string]gitdir.State{}}
}

// Add takes all that another has, as a fork does from its source.
func (b *Baseline) Add(other *Baseline) {
	other.mu.Lock()
	files, repositories := maps.Clone(other.Files), maps.Clone(other.Repositories) // a State is never changed once it is here
	other.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.Copy(b.Files, files)
	maps.Copy(b.Repositories, repositories)
}

// forget drops what was at or below a path. The caller holds the lock.
func (b *Baseline) forget(top string) {
	maps.DeleteFunc(b.Files, func(name string, _ Version) bool { return Within(name, top) })
	maps.DeleteFunc(b.Repositories, func(name string, _ gitdir.State) bool { return Within(name, top) })
}

// A Version identifies a file, a link or a folder as it was copied.
type Version struct {
	Kind    filetree.Kind
	Sum     [sha256.Size]byte // of a file's content or a link's target
	Mode    fs.FileMode
	ModTime int64
}

func versionOf(e filetree.Entry, contentSum []byte) Version {
	switch e.Kind {
	case filetree.File:
		return Version{e.Kind, [sha256.Size]byte(contentSum), e.FileMode(), e.ModTime}
	case filetree.Symlink:
		return Version{Kind: e.Kind, Sum: sha256.Sum256([]byte(e.Target))}
	}
	return Version{Kind: e.Kind}
}

// sameContent compares what git would: the bytes, and whether the owner may run them.
func (v Version) sameContent(other Version) bool {
	return v.Kind == other.Kind && v.Sum == other.Sum && (v.Mode&0o100 == other.Mode&0o100 || runtime.GOOS == "windows")
}
