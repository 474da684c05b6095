package storewriter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/filelock"
	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/image/confine"
	"github.com/berm-sandbox/berm/internal/image/layer"
	"github.com/berm-sandbox/berm/internal/image/source"
)

// staged is the folder in a stage that becomes, or was, a tree.
const staged = "tree"

// add gives the request's name to an image, which it unpacks unless the store has it.
func (c *operation) add(ctx context.Context, im *source.Image) (string, error) {
	tree := image.Tree{Kind: im.Kind, Digest: im.Digest, Owners: image.OwnersOf(c.mapped), Env: im.Env}
	// Those who want the same content want the same stage, so only the first unpacks it.
	name := tree.ID()
	if im.Digest == "" {
		name = rand.Text()
	}
	st, err := lockStagingDir(ctx, c.store, name, sync.OnceFunc(func() {
		fmt.Fprintln(c.progress, "berm: waiting for another berm that is unpacking the same image")
	}))
	if err != nil {
		return "", err
	}
	defer st.close()

	hold, err := c.hold(ctx, tree.ID())
	if errors.Is(err, fs.ErrNotExist) {
		if err = c.unpack(ctx, im, st, &tree); err == nil {
			hold, err = c.publish(ctx, st, tree)
		}
	}
	if err != nil {
		return "", err
	}
	defer hold.Close() // till it has a name, it is all that keeps the tree from prune
	if tree, err = c.store.Tree(tree.ID()); err != nil {
		return "", err
	}

	before, _ := c.store.Record(c.Name)
	record := image.Record{Name: c.Name, Tree: tree.ID(), Origin: c.Verb, Stored: time.Now().UTC().Truncate(time.Second)}
	if err := c.name(st, record); err != nil {
		return "", err
	}
	if before.Tree != "" && before.Tree != record.Tree {
		_, _ = c.collect(ctx, before.Tree) // or else prune will
	}
	if c.mapped.OneUser {
		fmt.Fprintf(c.progress, "berm: this account has one uid, so the image's owners and setuid bits are not kept.\n  For those, %s, then get the image again.\n", idmap.Remedy)
	}
	return fmt.Sprintf("%s is %s (%s)", c.Name, tree.Digest, layer.Size(tree.Bytes)), nil
}

// name writes a record. The lock keeps prune from removing it for the damaged one that
// it replaces.
func (c *operation) name(st *stagingDir, r image.Record) error {
	lock, err := filelock.Open(c.store.Path(image.NamesDir), filelock.Shared)
	if err != nil {
		return err
	}
	defer lock.Close()
	return st.install(c.store.RecordPath(r.Name), r)
}

// hold is like the store's Hold, but deletes a damaged tree, which then doesn't exist.
// Whatever took its description may have taken files too, so it is not mended in place.
func (c *operation) hold(ctx context.Context, id string) (*os.File, error) {
	for {
		hold, err := c.store.Hold(id)
		if err != nil || !c.damaged(id) {
			return hold, err
		}
		hold.Close()
		lock, err := filelock.Open(hold.Name(), filelock.Exclusive|filelock.NoWait)
		if errors.Is(err, filelock.ErrLocked) {
			return nil, errhint.With(errors.New("its stored copy is damaged, and is in use"), "End the sandboxes that run on it, and try again.")
		} else if err != nil {
			return nil, err
		}
		if c.damaged(id) { // still: another berm may have replaced it between the locks
			_, err = c.discard(ctx, lock)
		}
		lock.Close()
		if err != nil {
			return nil, err
		}
	}
}

func (c *operation) damaged(id string) bool {
	_, err := c.store.Tree(id)
	return errors.Is(err, image.ErrDamaged)
}

// unpack makes the tree in a stage, and completes its description.
func (c *operation) unpack(ctx context.Context, im *source.Image, st *stagingDir, tree *image.Tree) error {
	root := &confine.Tree{Stage: st.File, Dir: staged + "/" + image.RootDir, Budget: layer.NewBudget(c.Limits)}
	if err := os.MkdirAll(st.path(root.Dir), 0o700); err != nil {
		return err
	}
	// Sandboxes reach the root from the folder above, as accounts other than the caller's.
	if err := os.Chmod(st.path(staged), 0o755); err != nil {
		return err
	}
	bar := newProgressBar(c.progress, im.Layers)
	defer bar.close()
	for i, l := range im.Layers {
		bar.begin(i)
		digest, err := l.Read(root.Budget, bar, func(r io.Reader) error { return root.Apply(ctx, r) })
		switch {
		case err != nil && im.Digest == "":
			return err
		case err != nil:
			return fmt.Errorf("layer %d of %d: %w", i+1, len(im.Layers), err)
		case im.Digest == "":
			tree.Digest = digest
		}
	}
	env, err := root.Adapt(ctx)
	if im.Digest == "" {
		tree.Env = env
	}
	tree.Bytes = root.Budget.Used.Bytes
	return err
}

// publish moves a staged tree into the store, and holds it.
func (c *operation) publish(ctx context.Context, st *stagingDir, tree image.Tree) (*os.File, error) {
	if err := st.install(st.path(staged, image.TreeFile), tree); err != nil {
		return nil, err
	}
	if err := unix.Syncfs(int(st.Fd())); err != nil {
		return nil, fmt.Errorf("writing the image to disk: %w", err)
	}
	for {
		hold, err := filelock.Open(st.path(staged), filelock.Shared)
		if err != nil {
			return nil, err
		}
		if err = atomicfile.Rename(st.path(staged), c.store.Path(image.TreesDir, tree.ID())); err == nil {
			return hold, nil
		}
		hold.Close()
		if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		// A root filesystem's digest is known only now, and the store has it already.
		if hold, err = c.hold(ctx, tree.ID()); !errors.Is(err, fs.ErrNotExist) {
			return hold, err
		}
	}
}
