package hostcopy

import (
	"bytes"
	"crypto/sha256"
	"io"
	"path/filepath"
	"strings"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// An inboundFilter stands between a tree on the host and the sandbox. It holds back credentials
// before the record sees them, and notes what went in.
type inboundFilter struct {
	top     string // resolved
	next    filetree.Sink
	ignorer *gitdir.Ignorer // nil if the user named a folder of credentials
	sent    *Baseline       // nil if nothing will be copied out
	// gitDirs are the git folders that hold the current entry, outermost first.
	gitDirs []gitFolder
}

const isCredential = "it looks like a credential; to copy it in, name the file itself"

type gitFolder struct {
	path     string
	hashSize int
}

func newInboundFilter(top string, next filetree.Sink, track bool) *inboundFilter {
	in := &inboundFilter{top: top, next: next}
	if !isCredentialFolder(filepath.Base(top)) {
		in.ignorer = gitdir.NewIgnorer(top)
	}
	if track {
		in.sent = NewBaseline()
	}
	return in
}

// add is a [filetree.Sink].
func (in *inboundFilter) add(e filetree.Entry, content io.Reader) error {
	host := filepath.Join(in.top, e.Path)
	for len(in.gitDirs) > 0 && !Within(host, in.gitDirs[len(in.gitDirs)-1].path) {
		in.gitDirs = in.gitDirs[:len(in.gitDirs)-1]
	}
	switch {
	case e.Kind == filetree.Dir && gitdir.IsFolder(host):
		in.gitDirs = append(in.gitDirs, gitFolder{host, gitdir.FolderHashSize(host)})
		if in.sent != nil {
			in.sent.Repositories[host] = gitdir.State{}
		}
	case e.Kind != filetree.File || e.Path == ".":
	case len(in.gitDirs) > 0:
		return in.addGitFile(in.gitDirs[len(in.gitDirs)-1], e, content)
	case in.ignorer != nil && looksLikeCredential(e, content) && in.ignorer.Ignored(host):
		return in.leaveOut(e, "git ignores it, and "+isCredential)
	}
	return in.send(e, content)
}

func (in *inboundFilter) leaveOut(e filetree.Entry, why string) error {
	return in.next(filetree.Entry{Path: e.Path, Kind: filetree.Skipped, Target: why}, strings.NewReader(""))
}

func (in *inboundFilter) send(e filetree.Entry, content io.Reader) error {
	if in.sent == nil || e.Kind == filetree.Skipped {
		return in.next(e, content)
	}
	sum := sha256.New()
	err := in.next(e, io.TeeReader(content, sum))
	if err == nil {
		in.sent.Files[filepath.Join(in.top, e.Path)] = versionOf(e, sum.Sum(nil))
	}
	return err
}

func (in *inboundFilter) addGitFile(dir gitFolder, e filetree.Entry, content io.Reader) error {
	name := filepath.ToSlash(strings.TrimPrefix(filepath.Join(in.top, e.Path), dir.path)[1:])
	role := gitdir.RoleOf(name)
	isConfig := role == gitdir.Config || name == "config.worktree"
	quotesURLs := role == gitdir.Log || name == "FETCH_HEAD" // as after `git pull https://TOKEN@…`
	isState := role.InState() && in.sent != nil
	if role == gitdir.Unknown && looksLikeCredential(e, content) { // as from `credential.helper store --file`
		return in.leaveOut(e, isCredential)
	} else if !isConfig && !quotesURLs && !isState {
		return in.send(e, content)
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	var found []string
	switch {
	case isState:
		in.sent.Repositories[dir.path].Add(name, data, dir.hashSize)
	case quotesURLs:
		data = gitdir.WithoutURLCredentials(data)
	default:
		if data, found, err = gitdir.WithoutCredentials(data); err != nil {
			return in.leaveOut(e, "it can't be checked for credentials: "+err.Error())
		}
	}
	e.Size = int64(len(data))
	if err := in.send(e, bytes.NewReader(data)); err != nil || found == nil {
		return err
	}
	return in.leaveOut(e, "only its credentials, in "+strings.Join(found, ", "))
}
