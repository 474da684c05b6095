package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/berm-sandbox/berm/internal/tree"
)

// WriteFile makes a file in the sandbox, and its folders, from r.
func (s *Sandbox) WriteFile(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	_, err := s.put(ctx, "(stream)", name, ".", func(sink tree.Sink) error {
		return s.readDetached(ctx, func(w io.Writer) error { return copyAll(w, r) },
			func(r io.Reader) error { return sink(tree.Entry{Path: ".", Mode: mode}, r) })
	})
	return err
}

// ReadFile writes a regular file of the sandbox to w.
func (s *Sandbox) ReadFile(ctx context.Context, name string, w io.Writer) error {
	_, err := s.get(ctx, name, "(stream)", nil, func(e tree.Entry, content io.Reader) error {
		if e.Kind != tree.File || e.Path != "." {
			return errors.New("it is not a regular file")
		}
		return s.writeDetached(ctx, w, content)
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
			return s.readDetached(ctx, func(w io.Writer) error {
				pipe, err := os.Open(source)
				if err != nil {
					return tree.Cause(err)
				}
				defer pipe.Close()
				return copyAll(w, pipe)
			}, func(r io.Reader) error { return sink(tree.Entry{Path: ".", Mode: 0o644}, r) })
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
	var merging bool
	x := tree.NewExtractor(func(e tree.Entry) (*os.Root, string, error) {
		var err error
		if top, err = destination(source, dest, e.Kind); err == nil {
			merging, err = !empty(top), s.private.checkOutside(top, reallyWithin)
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
	// In a folder that has links of the user's, a link could lead out through those.
	keepLink := func(e tree.Entry) bool {
		there, _ := os.Readlink(filepath.Join(top, e.Path))
		return !merging || there == e.Target
	}
	return s.get(ctx, source, cmp.Or(dest, baseName(source)), keepLink, func(e tree.Entry, content io.Reader) error {
		if target := filepath.Join(top, e.Path); top != "" {
			if err := s.private.checkOutside(target, within); err != nil {
				return fmt.Errorf("%s: %w", target, err)
			}
		}
		return x.Add(e, content)
	})
}
