package volume

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/tree"
	"github.com/berm-sandbox/berm/internal/wire"
)

// fewFiles is how many are flushed one by one. For more it is quicker to flush their whole filesystem.
const fewFiles = 64

// A Lease is one sandbox's sole right to change a volume. It is not for concurrent use.
type Lease struct {
	*Volume
	sandbox string
	refresh func(context.Context) error
}

// Lease gives the volume to a sandbox. refresh must save what that has changed.
func (v *Volume) Lease(sandbox string, refresh func(context.Context) error) (l *Lease, err error) {
	err = v.change(func(*os.Root) error {
		l = &Lease{v, sandbox, refresh}
		v.lease = l
		return nil
	})
	return l, err
}

// Refresh brings the volume up to date with the sandbox that has it, if one does.
func (v *Volume) Refresh(ctx context.Context) error {
	v.mu.Lock()
	l := v.lease
	v.mu.Unlock()
	if l == nil {
		return nil
	}
	return l.refresh(ctx)
}

// Release frees the volume.
func (l *Lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lease == l {
		l.lease = nil
	}
}

// Usage returns what is stored.
func (l *Lease) Usage() Usage { return *l.used }

// Send gives sink what is stored.
func (l *Lease) Send(sink tree.Sink) error {
	return inside(l.content(), func(root *os.Root) error { return tree.Walk(root, ".", nil, sink) })
}

// Stamp sums up what is stored. Any save changes it, and so does any write through the API.
func (l *Lease) Stamp() (string, error) {
	sum := sha256.New()
	err := l.Send(func(e tree.Entry, _ io.Reader) error {
		_, err := sum.Write(wire.Encode(&e))
		return err
	})
	return fmt.Sprintf("%s %d %x", l.ID, l.generation, sum.Sum(nil)), err
}

// Save replaces the content with the tree that produce makes, or else changes nothing.
// Where an entry was skipped, what is stored under its path stays.
func (l *Lease) Save(produce func(tree.Sink) error) error {
	return inside(l.dir, func(root *os.Root) error {
		d := &draft{Lease: l, root: root, name: scratchName()}
		defer root.RemoveAll(d.name) //nolint:errcheck // the next start tries again
		d.x = tree.NewExtractor(func(tree.Entry) (*os.Root, string, error) {
			parent, err := root.OpenRoot(".")
			return parent, d.name, err
		})
		defer d.x.Close()
		if err := produce(d.add); err != nil {
			return err
		}
		if err := d.flush(); err != nil {
			return err
		}
		if err := root.Rename(d.name, strconv.Itoa(l.generation+1)); err != nil {
			return err
		}
		l.mu.Lock()
		l.generation, l.used = l.generation+1, &d.total
		l.mu.Unlock()
		if err := flush(root, "."); err != nil {
			return err
		}
		_ = root.RemoveAll(strconv.Itoa(l.generation - 1)) // as above
		return nil
	})
}

// A draft is the next content, on its way.
type draft struct {
	*Lease
	root      *os.Root
	name      string
	x         *tree.Extractor
	total     Usage
	unflushed []string
}

func (d *draft) add(e tree.Entry, content io.Reader) error {
	switch {
	case e.Path == "." && e.Kind != tree.Dir:
		return refuse(wire.Invalid, "it is no longer a folder")
	case e.Kind == tree.Skipped:
		return d.keep(e.Path)
	case e.Kind == tree.Symlink && !tree.StaysInside(e):
		return nil
	case e.Path != ".":
		d.total.Files++
	}
	if err := cmp.Or(checkPath(e.Path), d.fits(d.total)); err != nil {
		return err
	}
	if err := d.x.Add(e, metered{content, func(n int64) error { d.total.Bytes += n; return d.fits(d.total) }}); err != nil || e.Kind == tree.Symlink {
		return err
	}
	name := filepath.Join(d.name, e.Path)
	if len(d.unflushed) <= fewFiles {
		d.unflushed = append(d.unflushed, name)
	}
	return d.root.Chmod(name, tame(e.Mode, e.Kind == tree.Dir)) // whatever the server's umask is
}

// keep carries over what is stored under a path, so that a file that can't be read isn't taken for deleted.
func (d *draft) keep(name string) error {
	return inside(d.content(), func(old *os.Root) error {
		if _, err := old.Lstat(name); err != nil {
			return nil //nolint:nilerr // nothing is stored there
		}
		return tree.Walk(old, name, nil, func(e tree.Entry, content io.Reader) error {
			if e.Path = path.Join(name, e.Path); e.Kind == tree.Skipped {
				return errors.New(e.Target)
			}
			return d.add(e, content)
		})
	})
}

func (d *draft) flush() error {
	if len(d.unflushed) <= fewFiles {
		return flush(d.root, d.unflushed...)
	}
	f, err := d.root.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

// metered counts what really comes, as a declared size may be a lie.
type metered struct {
	r      io.Reader
	charge func(int64) error
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if over := m.charge(int64(n)); over != nil {
		return 0, over
	}
	return n, err
}
