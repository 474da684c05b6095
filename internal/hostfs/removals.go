package hostfs

import (
	"path"

	"github.com/berm-sandbox/berm/internal/gitdir"
)

// removeUntracked deletes the files that the sandbox's commits have deleted or renamed, as a merge
// would. It deletes only a file that is exactly what git has stored, so git can bring it back.
func (m *merger) removeUntracked(worktree *node, at string, before *gitdir.Staging) {
	after := m.readIndex(path.Join(at, ".git"))
	if before == nil || after == nil {
		return
	}
	for name := range before.Objects {
		file := path.Join(at, name)
		if _, tracked := after.Objects[name]; tracked || worktree.find(name) != nil || m.checkNotExecuted(file) != nil {
			continue
		} else if _, wentIn := m.base.Files[m.host(file)]; !wentIn {
			continue
		}
		if info, err := m.root.Lstat(file); err != nil || !info.Mode().IsRegular() || info.Size() > maxParsed {
			continue
		}
		if content, err := m.root.ReadFile(file); err == nil && before.Holds(name, content) {
			// Its folders go too, once they are empty.
			for ; worktree.find(name) == nil && name != "." && m.root.Remove(path.Join(at, name)) == nil; name = path.Dir(name) {
				delete(m.base.Files, m.host(path.Join(at, name)))
			}
		}
	}
}
