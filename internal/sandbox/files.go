package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/tree"
)

// WriteFile makes a file in the sandbox, and its folders, from r.
func (s *Sandbox) WriteFile(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	_, err := s.put(ctx, "(stream)", name, ".", func(sink tree.Sink) error { return sink(tree.Entry{Path: ".", Mode: mode}, r) })
	return err
}

// ReadFile writes a regular file of the sandbox to w.
func (s *Sandbox) ReadFile(ctx context.Context, name string, w io.Writer) error {
	_, err := s.get(ctx, name, "(stream)", func(e tree.Entry, content io.Reader) error {
		if e.Kind != tree.File || e.Path != "." {
			return errors.New("it is not a regular file")
		}
		_, err := io.Copy(w, content)
		return err
	})
	return err
}

// CopyIn copies a host file or tree into the sandbox. An empty dest means the
// same base name, in the home.
func (s *Sandbox) CopyIn(ctx context.Context, source, dest string) ([]Skip, error) {
	name := baseName(source)
	return s.put(ctx, source, cmp.Or(dest, name), name, func(sink tree.Sink) error {
		info, err := os.Stat(source)
		if err != nil {
			return tree.Cause(err)
		}
		if info.Mode().Type() == fs.ModeNamedPipe { // as in <(command)
			pipe, err := os.Open(source)
			if err != nil {
				return tree.Cause(err)
			}
			defer pipe.Close()
			return sink(tree.Entry{Path: ".", Mode: 0o644}, pipe)
		}
		resolved := resolve(source)
		if err := s.private.checkOutside(resolved, reallyWithin); err != nil {
			return err
		}
		dir, top := resolved, "."
		if !info.IsDir() {
			dir, top = filepath.Split(resolved)
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			return tree.Cause(err)
		}
		defer root.Close()
		return tree.Cause(tree.Walk(root, top, s.private.checkFile, sink))
	})
}

// CopyOut copies a file or tree from the sandbox to the host. An empty dest means
// the same base name, in the working directory.
func (s *Sandbox) CopyOut(ctx context.Context, source, dest string) ([]Skip, error) {
	// A guest that trickles can't hold the caller until the sandbox's lifetime is up.
	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Minute+time.Duration(s.limits.Disk>>20)*time.Second,
		errors.New("the sandbox was too slow in sending it"))
	defer cancel()

	var top string
	x := tree.NewExtractor(func(e tree.Entry) (*os.Root, string, error) {
		var err error
		if top, err = destination(source, dest, e.Kind); err == nil {
			err = s.private.checkOutside(top, reallyWithin)
		}
		if err != nil {
			return nil, "", fmt.Errorf("%s: %w", top, err)
		}
		dir, base := filepath.Split(top)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, "", err
		}
		root, err := os.OpenRoot(dir)
		return root, cmp.Or(base, "."), err
	})
	defer x.Close()
	return s.get(ctx, source, cmp.Or(dest, baseName(source)), func(e tree.Entry, content io.Reader) error {
		if target := filepath.Join(top, e.Path); top != "" {
			if err := s.private.checkOutside(target, within); err != nil {
				return fmt.Errorf("%s: %w", target, err)
			}
		}
		return x.Add(e, content)
	})
}

// destination returns the host path, with no link in it, for a copy out.
//
// The sandbox chooses whether it sends a file or a tree. If that decided between
// going into a folder and merging with it, `plot.png:.` could replace any file
// there. So a tree merges only where the user must have meant it to.
func destination(source, dest string, kind tree.Kind) (string, error) {
	name := baseName(source)
	dest = cmp.Or(dest, name)
	info, err := os.Stat(dest)
	if strings.HasSuffix(dest, "/") || err == nil && info.IsDir() && (kind != tree.Dir || baseName(dest) != name && !empty(dest)) {
		dest = filepath.Join(resolve(dest), name)
	}
	// Replacing a link such as /dev/stdout would be as wrong as writing through it.
	if info, err := os.Lstat(dest); err == nil && info.Mode().Type() == fs.ModeSymlink {
		if target, err := os.Stat(dest); err != nil || !target.IsDir() {
			return dest, errors.New("it is a link; name a file or a folder")
		}
	}
	return resolve(dest), nil
}

func empty(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// CheckDestination reports why nothing could be copied out to dest, so that a
// caller can learn it before the work is done.
func CheckDestination(source, dest string) error {
	top, err := destination(source, dest, tree.File)
	dest = cmp.Or(dest, baseName(source))
	if err != nil {
		return fmt.Errorf("can't copy out to %s: %w", plain.Line(top), err)
	}
	for dir := top; ; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && dir == top {
			continue
		}
		if err == nil && !info.IsDir() {
			err = errors.New("it is not a folder or a regular file")
		} else if err == nil {
			err = unix.Access(dir, unix.W_OK)
		}
		if err != nil {
			return fmt.Errorf("can't copy out to %s: %s: %w", plain.Line(dest), plain.Line(dir), tree.Cause(err))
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
