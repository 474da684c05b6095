package hostcopy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// A merger moves a staged tree to its destination. What it may not or can't put there goes
// into a folder of conflicts, so that neither side's work is lost.
//
// Its paths are relative to the staging's root. It has checked that each folder above one is a real folder.
type merger struct {
	*staging
	ctx    context.Context // stops the checks of git's objects
	base   *Baseline       // locked
	source string          // in the sandbox
	// cut says that the tree didn't all arrive.
	cut bool
	// fresh says that nothing was at the destination, so that all of the tree is wanted.
	fresh bool
	links []pendingLink
	// executed are the folded host paths that git runs or takes settings from.
	executed []string
	// newGitDirs are the submodules' git folders that this copy has made, and no .git file points to yet.
	newGitDirs map[string]bool

	kept      string // the folder of conflicts, once there is one
	conflicts []Skip
	skipped   []Skip
	failure   error
}

func (m *merger) merge() ([]Skip, error) {
	dest := m.host(m.at)
	if m.fresh {
		m.base.forget(dest)
	}
	m.protect(m.host(".")) // with the user's own settings, whether or not it is a repository
	for _, worktree := range gitdir.Enclosing(filepath.Dir(dest)) {
		m.protect(worktree)
	}
	wentIn := false
	for dir := dest; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		wentIn = wentIn || m.base.Files[filepath.Dir(dir)].Kind == filetree.Dir
	}
	m.markTouched(m.top, m.at)
	m.place(m.top, m.at, wentIn)
	m.placeLinks()
	if m.conflicts == nil || m.kept == "" {
		return m.skipped, m.failure
	}
	return m.skipped, errors.Join(m.failure, &ConflictError{m.conflicts, termsafe.Line(m.host(m.keptAt(".")))})
}

func (m *merger) host(at string) string { return filepath.Join(m.root.Name(), at) }

func (m *merger) markTouched(n *node, at string) {
	was, known := m.base.Files[m.host(at)]
	n.touched = !known || was != n.Version
	for _, c := range n.children {
		m.markTouched(c, path.Join(at, c.name()))
		n.touched = n.touched || c.touched
	}
}

// place takes wentIn to mean that a folder above went into the sandbox, so that a file here
// which the baseline lacks is one that the sandbox never saw.
func (m *merger) place(n *node, at string, wentIn bool) {
	if !n.touched && !m.isKept(at) {
		return
	}
	wentIn = !m.isKept(at) && (wentIn || m.base.Files[m.host(at)].Kind == filetree.Dir)
	var err error
	switch {
	case m.isGitDir(n, at):
		err = m.placeRepository(n, at, nil)
	case gitdir.IsDotGit(filepath.Base(m.host(at))):
		m.placeGitFile(n, at)
	case n.Kind == filetree.Dir:
		err = m.placeFolder(n, at, wentIn)
	case n.Kind == filetree.Symlink && !m.fresh && !m.isKept(at):
		m.links = append(m.links, pendingLink{n, at, wentIn})
	default:
		err = m.placeFile(n, at, wentIn)
	}
	if err != nil {
		m.keep(n, at, filetree.Cause(err))
	}
}

func (m *merger) placeFolder(n *node, at string, wentIn bool) error {
	_, err := m.root.Lstat(at)
	deleted := errors.Is(err, fs.ErrNotExist) && m.base.Files[m.host(at)].Kind == filetree.Dir
	if err := m.makeFolder(at, n.DirMode()); err != nil {
		return err
	}
	dotGit := n.child(".git")
	if _, err := m.root.Lstat(path.Join(at, ".git")); err == nil || dotGit != nil {
		m.protect(m.host(at))
	}
	if dotGit == nil || dotGit.Kind != filetree.Dir {
		dotGit = nil
	} else if dotGit.touched || m.isKept(at) {
		before := checkout{at, m.readIndex(path.Join(at, ".git"))}
		// Commits and the working tree that goes with them come out together, or not at all.
		if err := m.placeRepository(dotGit, path.Join(at, ".git"), func() error { return m.firstConflict(before, n, ".", wentIn) }); err != nil {
			return err
		}
		m.removeUntracked(n, before)
	}
	for _, c := range n.children {
		if c != dotGit {
			m.place(c, path.Join(at, c.name()), wentIn)
		}
	}
	if deleted {
		_ = m.root.Remove(at) // unless the sandbox put something new in it
	} else if wentIn {
		m.base.Files[m.host(at)] = n.Version
	}
	return nil
}

func (m *merger) makeFolder(at string, mode fs.FileMode) error {
	info, err := m.root.Lstat(at)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := m.checkNoNewGitDir(at); err != nil {
			return err
		}
		return m.root.Mkdir(at, mode)
	case err == nil && !info.IsDir():
		return errors.New("it is a folder, and something else is in its place")
	}
	return err
}

func (m *merger) placeFile(n *node, at string, wentIn bool) error {
	write, err := m.judge(n, at, wentIn)
	if err == nil && write {
		err = m.move(n, at)
	}
	if _, known := m.base.Files[m.host(at)]; err == nil && (known || wentIn) {
		m.base.Files[m.host(at)] = n.Version
	}
	return err
}

// judge says whether to write a file or a link, or why it conflicts.
func (m *merger) judge(n *node, at string, wentIn bool) (write bool, _ error) {
	was, known := m.base.Files[m.host(at)]
	info, err := m.root.Lstat(at)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return false, err
	} else if !missing && info.Mode().Type()&^fs.ModeSymlink != 0 {
		return false, filetree.ErrInTheWay
	}
	refusal := m.checkNotExecuted(at)
	if missing {
		if refusal == nil {
			refusal = m.checkNoNewGitDir(at)
		}
	}
	if !known && (missing || !wentIn && refusal == nil) {
		return refusal == nil, refusal
	}
	here := Version{Kind: filetree.Skipped}
	if !missing {
		if here, err = m.versionHere(at, info); err != nil {
			return false, err
		}
	}
	switch {
	case known && here.sameContent(was) && refusal == nil:
		return true, nil
	case here.sameContent(n.Version) || known && was.sameContent(n.Version):
		return false, nil
	case refusal != nil:
		return false, refusal
	case missing:
		return false, errors.New("it was deleted here, and changed in the sandbox")
	case known:
		return false, errors.New("it changed both here and in the sandbox")
	}
	return false, errors.New("the sandbox made it, and the one here never went in")
}

func (m *merger) versionHere(at string, info fs.FileInfo) (Version, error) {
	if info.Mode().Type() == fs.ModeSymlink {
		target, err := m.root.Readlink(at)
		return versionOf(filetree.Entry{Kind: filetree.Symlink, Target: target}, nil), err
	}
	f, err := m.root.Open(at)
	if err != nil {
		return Version{}, err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return versionOf(filetree.Entry{Mode: info.Mode()}, sum.Sum(nil)), err
}

// firstConflict looks through a working tree, and changes nothing.
func (m *merger) firstConflict(c checkout, dir *node, dirName string, wentIn bool) error {
	for _, n := range dir.children {
		var err error
		name := path.Join(dirName, n.name())
		switch at := path.Join(c.at, name); {
		case !n.touched || gitdir.IsDotGit(n.name()) || m.isGitDir(n, at):
		case m.changesKind(n, at) && m.isRestorable(c, name): // removeUntracked makes way for it
		case n.Kind == filetree.Dir:
			err = m.firstConflict(c, n, name, wentIn)
		default:
			if _, err = m.judge(n, at, wentIn); err != nil {
				err = fmt.Errorf("the sandbox committed or staged work, and %s conflicts: %w", at, filetree.Cause(err))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// changesKind reports whether a folder is to replace a file, or a file a folder.
func (m *merger) changesKind(n *node, at string) bool {
	info, err := m.root.Lstat(at)
	return err == nil && info.IsDir() != (n.Kind == filetree.Dir)
}

// checkNoNewGitDir refuses the last piece of a git folder that arrives in pieces, over several
// copies or under several spellings, since its settings and hooks would not have been screened.
func (m *merger) checkNoNewGitDir(at string) error {
	dir, name := filepath.Split(m.host(at))
	if gitdir.IsMarker(name) && gitdir.LooksLikeRepository(func(marker string) bool {
		return gitdir.Fold(marker) == gitdir.Fold(name) || exists(filepath.Join(dir, marker))
	}) {
		return errors.New("with it, git would take the folder for a repository")
	}
	return nil
}

func (m *merger) skip(n *node, why string) {
	m.skipped = append(m.skipped, Skip{Path: termsafe.Line(path.Join(m.source, n.Path)), Why: termsafe.Line(why)})
}

func (m *merger) isKept(at string) bool { return m.kept != "" && strings.HasPrefix(at, m.kept+"/") }

// keptAt is a path's counterpart in the folder of conflicts.
func (m *merger) keptAt(at string) string { return path.Join(m.kept, "sandbox", at) }

// keep puts a node in the folder of conflicts, under the same rules as anywhere else.
func (m *merger) keep(n *node, at string, why error) {
	if m.isKept(at) {
		m.failure = errors.Join(m.failure, fmt.Errorf("%s could not be kept: %s", termsafe.Line(path.Join(m.source, n.Path)), termsafe.Line(why.Error())))
		return
	}
	n.conflicted = true
	m.conflicts = append(m.conflicts, Skip{Path: termsafe.Line(m.host(at)), Why: termsafe.Line(why.Error())})
	var err error
	if m.kept == "" {
		m.kept = ".berm-conflict-" + randomName()
		if err = m.root.Mkdir(m.kept, 0o755); err == nil {
			err = m.root.WriteFile(path.Join(m.kept, ".gitignore"), []byte("*\n"), 0o644)
		}
	}
	to := m.keptAt(at)
	for i := len(m.kept) + 1; i < len(to) && err == nil; i++ {
		if to[i] == '/' {
			if err = m.makeFolder(to[:i], 0o755); err == nil && gitdir.IsFolder(m.host(to[:i])) {
				err = errors.New("it would be in a git folder")
			}
		}
	}
	if err != nil {
		m.keep(n, to, filetree.Cause(err))
		return
	}
	m.place(n, to, false)
}
