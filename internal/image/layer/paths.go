package layer

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A pathSet keeps hashes, so that long names cost no more memory than short ones.
type pathSet map[[sha256.Size]byte]struct{}

func (s pathSet) add(name string) { s[sha256.Sum256([]byte(name))] = struct{}{} }

func (s pathSet) has(name string) bool {
	_, ok := s[sha256.Sum256([]byte(name))]
	return ok
}

func (s pathSet) addWithParents(name string) {
	for ; !s.has(name); name = path.Dir(name) {
		s.add(name)
	}
}

// makeParents returns a folder's path with no links in it, and makes what is missing.
func (t *Tree) makeParents(dir string) (string, error) {
	if dir == t.last.given {
		return t.last.real, nil
	}
	found, err := resolve(dir, func(name string) error {
		if err := t.Budget.Charge(0); err != nil {
			return err
		}
		return t.change(path.Dir(name), func() error {
			return t.create(name, &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}, nil)
		})
	})
	if err == nil {
		t.last.given, t.last.real = dir, found
	}
	return found, err
}

// resolve follows the links in a folder's path. It calls mkdir, unless that is nil,
// for each part that is neither a folder nor a link.
func resolve(dir string, mkdir func(string) error) (string, error) {
	const mostLinks = 40
	at, links := "/", 0
	for rest := dir; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, part)
		info, err := os.Lstat(next)
		switch {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return "", err
		case err == nil && info.IsDir():
		case err == nil && info.Mode().Type() == fs.ModeSymlink:
			target, err := os.Readlink(next)
			if links++; err != nil || links > mostLinks {
				return "", unix.ELOOP
			}
			if rest, next = target+"/"+rest, at; path.IsAbs(target) {
				next = "/"
			}
		case mkdir == nil:
			return "", unix.ENOENT
		default:
			if err := mkdir(next); err != nil {
				return "", err
			}
		}
		at = next
	}
	return at, nil
}
