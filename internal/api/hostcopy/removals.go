package hostcopy

import (
	"io/fs"
	"path"
	"slices"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// A checkout is a working tree on the host, with its index from before the sandbox's commits.
type checkout struct {
	at    string
	index *gitdir.ParsedIndex // nil if it can't be read
}

// removeUntracked deletes the files that the sandbox's commits have deleted or renamed, as a merge would.
func (m *merger) removeUntracked(worktree *node, before checkout) {
	after := m.readIndex(path.Join(before.at, ".git"))
	if before.index == nil || after == nil {
		return
	}
	for name := range before.index.Objects {
		if _, tracked := after.Objects[name]; tracked {
			continue
		} else if n := worktree.find(name); n != nil && n.Kind != filetree.Dir || !m.isRestorable(before, name) {
			continue
		}
		// Its folders go too, once they are empty.
		for m.root.Remove(path.Join(before.at, name)) == nil {
			delete(m.base.Files, m.host(path.Join(before.at, name)))
			name = path.Dir(name)
			if n := worktree.find(name); name == "." || n != nil && n.Kind == filetree.Dir {
				break
			}
		}
	}
}

// isRestorable reports whether a file went in and is exactly what git has stored, so that git can
// bring it back. For a folder, that must hold for all that is in it.
func (m *merger) isRestorable(c checkout, name string) bool {
	at := path.Join(c.at, name)
	_, wentIn := m.base.Files[m.host(at)]
	info, err := m.root.Lstat(at)
	switch {
	case c.index == nil || !wentIn || err != nil || m.checkNotExecuted(at) != nil:
		return false
	case info.IsDir():
		entries, _ := fs.ReadDir(m.root.FS(), at) // git has no empty folder, nor one that can't be read
		return len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !m.isRestorable(c, path.Join(name, e.Name())) })
	case !info.Mode().IsRegular() || info.Size() > maxParsed:
		return false
	}
	content, err := m.root.ReadFile(at)
	return err == nil && c.index.Holds(name, content)
}
