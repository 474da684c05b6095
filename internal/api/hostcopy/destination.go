package hostcopy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// destination returns the host path, with no link in it, for a copy out.
//
// The sandbox chooses whether it sends a file or a tree. If that decided between
// going into a folder and merging with it, `plot.png:.` could replace any file
// there. So where the user must have meant "into", a tree goes inside too.
func destination(source, dest string, kind filetree.Kind) (string, error) {
	name := baseName(source)
	into := strings.HasSuffix(filepath.ToSlash(dest), "/")
	if info, err := os.Stat(cmp.Or(dest, name)); err == nil && info.IsDir() {
		home, _ := os.UserHomeDir()
		holdsOurs := Within(Resolve("."), Resolve(dest)) || Within(Resolve(home), Resolve(dest))
		into = into || kind != filetree.Dir || dest != "" && (holdsOurs || strings.LastIndex(name, ".") > 0 && baseName(filepath.ToSlash(dest)) != name)
	}
	if dest = cmp.Or(dest, name); into {
		dest = filepath.Join(Resolve(dest), name)
	}
	// Replacing a link such as /dev/stdout would be as wrong as writing through it.
	if info, err := os.Lstat(dest); err == nil && info.Mode().Type() == fs.ModeSymlink {
		if target, err := os.Stat(dest); err != nil || !target.IsDir() {
			return dest, errors.New("it is a link; name a file or a folder")
		}
	}
	return Resolve(dest), nil
}

// empty reports whether there is nothing at dir, or nothing in it.
func empty(dir string) bool {
	f, err := os.OpenFile(dir, openFolder, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// checkOutsideGit refuses a destination inside a git folder, but for a text such as COMMIT_EDITMSG.
func checkOutsideGit(dest string, kind filetree.Kind) error {
	for dir := filepath.Dir(dest); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if gitdir.IsDotGit(filepath.Base(dir)) || gitdir.IsFolder(dir) {
			if kind == filetree.File && gitdir.RoleOf(filepath.ToSlash(dest[len(dir)+1:])) == gitdir.Note {
				return nil
			}
			// Some people keep a repository's working trees inside its bare folder.
			if worktrees := gitdir.Enclosing(dest); len(worktrees) > 0 && len(worktrees[0]) > len(dir) {
				return nil
			}
			return errors.New("it is inside a git folder, where it could become a hook or a setting; name the whole repository, or a place outside it")
		}
	}
	return nil
}

// CheckDestination reports why nothing could be copied out to dest, so that a
// caller can learn it before the work is done.
func CheckDestination(source, dest string) error {
	top, err := destination(source, dest, filetree.File)
	dest = cmp.Or(dest, baseName(source))
	if err != nil {
		return fmt.Errorf("can't copy out to %s: %w", termsafe.Line(top), err)
	}
	for dir := top; ; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && dir == top {
			continue
		}
		if err == nil && !info.IsDir() {
			err = errors.New("it is not a folder or a regular file")
		} else if err == nil {
			err = writable(dir)
		}
		if err != nil {
			return fmt.Errorf("can't copy out to %s: %s: %w", termsafe.Line(dest), termsafe.Line(dir), filetree.Cause(err))
		}
		return nil
	}
}

// baseName is the last part of a path, or "." where that wouldn't be a name.
func baseName(name string) string {
	if base := path.Base(name); base != ".." && base != "/" {
		return base
	}
	return "."
}
