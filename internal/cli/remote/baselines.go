package remote

import (
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/cli"
)

// A baselineStore is a folder that carries one sandbox's [hostcopy.Baseline] from each `berm cp` to the
// next. Every copy adds a file of its own, so copies that run together need no lock.
type baselineStore string

const (
	baselineExtension = ".v1"
	// baselineLife is how long a store lasts with no copy, if its sandbox isn't ended by `berm kill`.
	baselineLife = 365 * 24 * time.Hour
)

func (r *server) baselines(id string) (baselineStore, error) {
	home := r.host.Home
	if home == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("there is no folder in which to note what is copied: %w", err)
		}
		home = filepath.Join(cache, "berm")
	}
	return baselineStore(filepath.Join(home, "copies", "sandbox-"+url.QueryEscape(id))), nil
}

// withBaseline runs a copy, and stores what that adds to b. A copy out first needs what is stored.
func (r *server) withBaseline(id string, b *hostcopy.Baseline, out bool, move func() error) error {
	store, err := r.baselines(id)
	if err != nil {
		cli.Say("%v. So a copy out can't tell which files you have changed, and replaces them.", err)
		return move()
	}
	var loaded []string
	if out {
		if loaded, err = store.load(b); err != nil {
			return err
		}
	}
	err = move()
	if saveErr := store.save(b, loaded); saveErr != nil {
		return errors.Join(err, fmt.Errorf("can't note what was copied, which the next copy out needs: %w", saveErr))
	}
	return err
}

// load adds the stored baselines to b, oldest first, and returns their files.
func (s baselineStore) load(b *hostcopy.Baseline) (files []string, _ error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		name := filepath.Join(string(s), e.Name())
		if filepath.Ext(name) != baselineExtension {
			continue
		}
		f, err := os.Open(name)
		if errors.Is(err, fs.ErrNotExist) { // another copy has replaced it with a newer one
			return s.load(b)
		} else if err != nil {
			return nil, err
		}
		stored := hostcopy.NewBaseline()
		err = gob.NewDecoder(f).Decode(stored)
		err = errors.Join(err, f.Close())
		if err != nil {
			return nil, errhint.With(fmt.Errorf("%s, which says what went into the sandbox, is damaged: %w", name, err),
				"Delete it, and copy out to a new folder, since berm can no longer tell which files you have changed.")
		}
		b.Add(stored)
		files = append(files, name)
	}
	return files, nil
}

// save stores b in place of the files that it was loaded from.
func (s baselineStore) save(b *hostcopy.Baseline, replaced []string) error {
	if len(b.Files)+len(b.Repositories)+len(replaced) == 0 {
		return nil
	} else if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(string(s), "new") // package atomicfile doesn't build for Windows
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	err = gob.NewEncoder(f).Encode(b)
	if err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err != nil {
		return err
	}
	if err := os.Rename(f.Name(), filepath.Join(string(s), fmt.Sprintf("%020d-%.8s%s", time.Now().UnixNano(), rand.Text(), baselineExtension))); err != nil {
		return err
	}
	for _, name := range replaced {
		_ = os.Remove(name) // the new one has the last word anyway
	}
	s.pruneOthers()
	return nil
}

func (s baselineStore) pruneOthers() {
	all := filepath.Dir(string(s))
	entries, _ := os.ReadDir(all) // they only take room
	for _, e := range entries {
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > baselineLife {
			_ = os.RemoveAll(filepath.Join(all, e.Name()))
		}
	}
}

// inheritBaseline gives a sandbox's baseline to its forks.
func (r *server) inheritBaseline(source string, clones ...string) error {
	from, err := r.baselines(source)
	if err != nil {
		return nil //nolint:nilerr // with no such folder, nothing was ever noted
	}
	b := hostcopy.NewBaseline()
	if _, err = from.load(b); err != nil {
		return err
	}
	for _, id := range clones {
		to, _ := r.baselines(id) // as above
		err = errors.Join(err, to.save(b, nil))
	}
	return err
}

func (r *server) dropBaseline(id string) {
	if s, err := r.baselines(id); err == nil {
		_ = os.RemoveAll(string(s)) // it only takes room
	}
}
