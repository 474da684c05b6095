package hostcopy

import (
	"io/fs"
	"path"
	"strings"
)

// A pendingLink waits until all else is in place, in a folder that wasn't empty.
type pendingLink struct {
	*node
	at     string
	wentIn bool
}

// placeLinks makes the links that lead straight to something that the sandbox has too. Any other could lead
// through a link of the user's to outside the folder, or to a file that never went in, such as .env.
func (m *merger) placeLinks() {
	for _, link := range m.links {
		if here, _ := m.root.Readlink(link.at); here != link.Target && !m.isShared(path.Join(path.Dir(link.at), link.Target)) {
			m.skip(link.node, "it is a link to "+link.Target+", which is no plain file or folder of this copy, and the destination wasn't empty")
		} else if err := m.placeFile(link.node, link.at, link.wentIn); err != nil {
			m.keep(link.node, link.at, err)
		}
	}
}

// isShared reports whether a path has no link in it, and is on both sides with no conflict.
func (m *merger) isShared(target string) bool {
	n, at := m.top, "."
	for name := range strings.SplitSeq(target, "/") {
		at = path.Join(at, name)
		info, err := m.root.Lstat(at)
		if n = n.child(name); n == nil || n.conflicted || err != nil || info.Mode().Type()&^fs.ModeDir != 0 || m.isGitDir(n, at) {
			return false
		}
	}
	return true
}
