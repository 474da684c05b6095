package hostcopy

import (
	"path"
	"path/filepath"
	"strings"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
)

// readIndex returns nil if the host's git folder has none that can be read.
func (m *merger) readIndex(dir string) *gitdir.ParsedIndex {
	data, _ := m.root.ReadFile(path.Join(dir, "index"))
	index, _ := gitdir.ParseIndex(data, gitdir.FolderHashSize(m.host(dir)))
	return index
}

// sandboxIndex returns nil for one that can't be read, which cleanIndex refuses.
func (m *merger) sandboxIndex(r *repository) *gitdir.ParsedIndex {
	data, _ := m.read(r.files["index"])
	index, _ := gitdir.ParseIndex(data, gitdir.HashSize(r.settings))
	return index
}

// cleanIndex lets the sandbox's index hide a file from `git status` only if the user's did,
// or if the file is outside a sparse checkout, and so on neither side.
func (m *merger) cleanIndex(r *repository) ([]byte, error) {
	data, err := m.read(r.files["index"])
	if err != nil {
		return nil, err
	}
	var hiddenHere map[string]bool
	if here := m.readIndex(r.at); here != nil {
		hiddenHere = here.Hidden()
	}
	worktrees, isNew := gitdir.Worktrees(m.host(r.at)), !gitdir.IsFolder(m.host(r.at))
	mayBeSparse := len(worktrees) > 0 && (isNew || len(hiddenHere) > 0)
	return gitdir.CleanIndex(data, gitdir.HashSize(r.settings), func(name string) bool {
		if hiddenHere[name] || !mayBeSparse {
			return hiddenHere[name]
		}
		file := filepath.Join(worktrees[0], name)
		at, err := filepath.Rel(m.host(m.at), file)
		if at = filepath.ToSlash(at); m.isKept(at) {
			at = strings.TrimPrefix(at, m.keptAt(".")+"/")
		}
		return err == nil && !exists(file) && m.top.find(at) == nil
	})
}
