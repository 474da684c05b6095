// Package hostcopy is the host's end of copies to and from a sandbox, which may be on a server.
// It builds on every system. It trusts the paths that its caller names, and nothing in a tree.
package hostcopy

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

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// A Transport moves trees to and from a sandbox, which may be on a server.
type Transport interface {
	// PutTree sends the tree that produce makes to a path. from is for the record, and name
	// is the tree's, should it go into a folder.
	PutTree(ctx context.Context, from, to, name string, produce func(filetree.Sink) error) ([]Skip, error)
	// GetTree gives sink a tree, as far as it is within bounds and passes [SkipUnsafeLink].
	GetTree(ctx context.Context, from, to string, sink filetree.Sink) ([]Skip, error)
	// Life ends when the sandbox is known to have.
	Life() context.Context
}

// A Copier is the host's end of copies. It keeps them away from what is private here.
type Copier struct {
	carrier  Transport
	private  Private
	disk     policy.Size
	baseline *Baseline
	inOnly   bool
}

// NewCopier takes the sandbox's limit on its disk.
func NewCopier(carrier Transport, private Private, disk policy.Size) Copier {
	return Copier{carrier: carrier, private: private, disk: disk, baseline: NewBaseline()}
}

// Baseline returns what the copies so far have left in common. A fork, or another process, adds it to its own.
func (c Copier) Baseline() *Baseline { return c.baseline }

// WithoutBaseline returns a Copier for a caller that will copy nothing out, which saves hashing what goes in.
func (c Copier) WithoutBaseline() Copier {
	c.inOnly = true
	return c
}

// WriteFile makes a file in the sandbox, and its folders, from r.
func (c Copier) WriteFile(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	_, err := c.carrier.PutTree(ctx, "(stream)", name, ".", func(sink filetree.Sink) error {
		return c.readDetached(ctx, func(w io.Writer) error { return CopyAll(w, r) },
			func(r io.Reader) error { return sink(filetree.Entry{Path: ".", Mode: mode}, r) })
	})
	return err
}

// ReadFile writes a regular file of the sandbox to w.
func (c Copier) ReadFile(ctx context.Context, name string, w io.Writer) error {
	_, err := c.carrier.GetTree(ctx, name, "(stream)", func(e filetree.Entry, content io.Reader) error {
		if e.Kind != filetree.File || e.Path != "." {
			return errors.New("it is not a regular file")
		}
		return c.WriteDetached(ctx, w, content)
	})
	return err
}

// CopyIn copies a host file or tree into the sandbox. An empty dest means the
// same base name, in the home. From a tree it leaves out the credential files that
// git ignores, and the credentials in git's settings.
func (c Copier) CopyIn(ctx context.Context, source, dest string) ([]Skip, error) {
	name := baseName(filepath.ToSlash(source))
	return c.carrier.PutTree(ctx, source, cmp.Or(dest, name), name, func(sink filetree.Sink) error {
		info, err := os.Stat(source)
		if err != nil {
			return filetree.Cause(err)
		}
		if info.Mode().Type() == fs.ModeNamedPipe { // as in <(command)
			return c.readDetached(ctx, func(w io.Writer) error {
				pipe, err := os.Open(source)
				if err != nil {
					return filetree.Cause(err)
				}
				defer pipe.Close()
				return CopyAll(w, pipe)
			}, func(r io.Reader) error { return sink(filetree.Entry{Path: ".", Mode: 0o644}, r) })
		}
		resolved := Resolve(source)
		if err := c.private.CheckOutside(resolved, WithinByInode); err != nil {
			return err
		}
		dir, top := resolved, "."
		if !info.IsDir() {
			dir, top = filepath.Split(resolved)
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			return filetree.Cause(err)
		}
		defer root.Close()
		in := newInboundFilter(resolved, sink, !c.inOnly)
		if in.sent != nil {
			defer c.baseline.Add(in.sent)
		}
		return filetree.Cause(filetree.Walk(root, top, c.private.CheckFile, in.add))
	})
}

// CopyOut copies a file or tree from the sandbox to the host. An empty dest means
// the same base name, in the working directory. It replaces nothing that has changed
// here since it went in: the error is then a [*ConflictError]. Nothing that git would
// run comes out.
func (c Copier) CopyOut(ctx context.Context, source, dest string) ([]Skip, error) {
	// A guest that trickles can't hold the caller until the sandbox's lifetime is up.
	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Minute+time.Duration(c.disk>>20)*time.Second,
		errors.New("the sandbox was too slow in sending it"))
	defer cancel()

	var top string
	var fresh bool
	var staged *staging
	skipped, err := c.carrier.GetTree(ctx, source, cmp.Or(dest, baseName(source)), func(e filetree.Entry, content io.Reader) (err error) {
		if staged == nil {
			if top, err = destination(source, dest, e.Kind); err == nil {
				fresh, err = empty(top), c.private.CheckOutside(top, WithinByInode)
			}
			if err == nil {
				err = checkOutsideGit(top, e.Kind)
			}
			if err == nil {
				staged, err = newStaging(top, e)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", top, err)
			}
		}
		target := filepath.Join(top, e.Path)
		if err := c.private.CheckOutside(target, Within); err != nil {
			return fmt.Errorf("%s: %w", target, err)
		} else if err := checkName(e.Path); err != nil {
			return err
		}
		return staged.add(e, content)
	})
	if staged == nil {
		return skipped, err
	} else if staged.top == nil {
		return skipped, errors.Join(err, staged.close())
	}
	// The files that arrived before a failure are whole, and may be the only copies.
	c.baseline.mu.Lock()
	defer c.baseline.mu.Unlock()
	m := &merger{staging: staged, ctx: ctx, base: c.baseline, source: source, cut: err != nil, fresh: fresh, newGitDirs: map[string]bool{}}
	unsafe, mergeErr := m.merge()
	if mergeErr != nil {
		mergeErr = fmt.Errorf("copying %s out: %w", termsafe.Line(source), mergeErr)
	}
	return append(unsafe, skipped...), errors.Join(err, mergeErr, staged.close())
}
