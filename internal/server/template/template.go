// Package template stores each tenant's templates, and builds them from the steps that E2B's SDKs send.
//
// It trusts that a key was authenticated. It trusts no definition and no upload: each step runs in a sandbox.
package template

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/server/tenant"
)

// Bounds for each tenant.
const (
	maxTemplates     = 100
	maxTemplateBytes = 32 * policy.GiB
)

const templateVersion = 1

// A Template is one tenant's. Its exported fields are its file.
type Template struct {
	Version          int
	ID, Name, Tenant string
	Created          time.Time
	Builds           int
	// Recipe is nil until a build has succeeded, and till then the template is only in memory.
	Recipe *Recipe

	recent []*Build // oldest first
}

// Latest returns the last build since the server started, or nil.
func (t *Template) Latest() *Build {
	if len(t.recent) == 0 {
		return nil
	}
	return t.recent[len(t.recent)-1]
}

// A Store has the templates. Each tenant's folder holds ID.json, ID.BUILD.disk, and a cache. It is safe for concurrent use.
type Store struct {
	dir      string
	log      *slog.Logger
	loadOnce sync.Once

	mu        sync.Mutex
	all       []*Template
	uploading map[string]chan struct{} // places, by tenant
}

// NewStore returns the store of a state folder. It reads the folder at its first use.
func NewStore(home string, log *slog.Logger) *Store {
	return &Store{dir: filepath.Join(home, "templates"), log: log, uploading: map[string]chan struct{}{}}
}

// lock takes s.mu, having read the folder if this is the first use.
func (s *Store) lock() {
	s.loadOnce.Do(func() {
		tenants, _ := os.ReadDir(s.dir)
		for _, t := range tenants {
			s.load(filepath.Join(s.dir, t.Name()))
		}
	})
	s.mu.Lock()
}

func (s *Store) path(tenant, name string) string {
	return filepath.Join(s.dir, "of-"+url.PathEscape(tenant), name)
}

func (s *Store) diskOf(t *Template, r *Recipe) string {
	if r.Size == 0 {
		return ""
	}
	return s.path(t.Tenant, t.ID+"."+r.Build+".disk")
}

// load reads a tenant's folder, and clears what a crash has left. What it can't read, it leaves alone.
func (s *Store) load(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		name := filepath.Join(dir, e.Name())
		id, _, _ := strings.Cut(e.Name(), ".")
		t := &Template{}
		text, err := os.ReadFile(filepath.Join(dir, id+".json"))
		if err == nil {
			err = json.Unmarshal(text, t)
		}
		if err == nil && (t.Version != templateVersion || t.Recipe == nil) {
			err = errors.New("another version of berm wrote it")
		}
		switch isRecord := e.Name() == id+".json"; {
		case e.IsDir():
		case isRecord && err != nil:
			s.log.Error("a template can't be read", "file", name, "error", err)
		case isRecord:
			t.Recipe.Disk = s.diskOf(t, t.Recipe)
			s.all = append(s.all, t)
		case errors.Is(err, fs.ErrNotExist) || err == nil && name != s.diskOf(t, t.Recipe):
			os.Remove(name)
		}
	}
}

// find needs the lock. A name is looked up among the key's own tenant's.
func (s *Store) find(key tenant.Key, name string) (*Template, error) {
	short := strings.ToLower(strings.TrimSuffix(name, ":default"))
	for _, t := range s.all {
		if t.ID == short && key.Sees(t.Tenant) || t.Name == short && t.Tenant == key.Tenant {
			return t, nil
		}
	}
	return nil, errcode.NotFound.Errorf("there is no template %.100q", name)
}

// Hold returns a template's recipe, or nil, whose disk stays until release is called.
func (s *Store) Hold(owner, name string) (r *Recipe, release func()) {
	s.lock()
	defer s.mu.Unlock()
	t, err := s.find(tenant.Key{Tenant: owner}, name)
	if err != nil || t.Recipe == nil {
		return nil, func() {}
	}
	r = t.Recipe
	r.holds++
	return r, func() {
		s.lock()
		defer s.mu.Unlock()
		if r.holds--; r.dropped {
			r.drop()
		}
	}
}

// publish makes a build's result the template's, unless the build has been stopped.
func (s *Store) publish(b *Build, r *Recipe) error {
	s.lock()
	defer s.mu.Unlock()
	if err := b.stopped(); err != nil {
		return err
	}
	t, made := b.template, r.Disk
	if made != "" {
		info, err := os.Stat(made)
		if err != nil {
			return err
		}
		r.Size = info.Size()
	}
	total := r.Size
	for _, other := range s.all {
		if other.Tenant == t.Tenant && other != t && other.Recipe != nil {
			total += other.Recipe.Size
		}
	}
	if total > int64(maxTemplateBytes) {
		return errcode.Forbidden.Errorf("the tenant's templates would take more than %s; delete some", maxTemplateBytes)
	}
	if r.Disk = s.diskOf(t, r); made != "" {
		if err := os.Link(made, r.Disk); err != nil {
			return err
		}
	}
	next := *t
	next.Recipe = r
	if err := atomicfile.Stream(s.path(t.Tenant, t.ID+".json"), 0o600, func(w io.Writer) error { return json.NewEncoder(w).Encode(next) }); err != nil {
		r.drop()
		return fmt.Errorf("storing the template: %w", err)
	}
	t.Recipe.drop()
	t.Recipe = r
	return nil
}

// Get returns a copy of one that a key may see, by its id or name.
func (s *Store) Get(key tenant.Key, name string) (Template, error) {
	s.lock()
	defer s.mu.Unlock()
	t, err := s.find(key, name)
	if err != nil {
		return Template{}, err
	}
	return *t, nil
}

// List returns copies of those that a key may see, by their ids.
func (s *Store) List(key tenant.Key) (list []Template) {
	s.lock()
	defer s.mu.Unlock()
	for _, t := range s.all {
		if key.Sees(t.Tenant) {
			list = append(list, *t)
		}
	}
	slices.SortFunc(list, func(a, b Template) int { return strings.Compare(a.ID, b.ID) })
	return list
}

// Delete removes a template, and stops its build. Sandboxes that were made from it go on.
func (s *Store) Delete(key tenant.Key, name string) error {
	s.lock()
	defer s.mu.Unlock()
	t, err := s.find(key, name)
	if err != nil {
		return err
	}
	if err := os.Remove(s.path(t.Tenant, t.ID+".json")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	t.Recipe.drop()
	t.Latest().stop(errors.New("the template was deleted"))
	s.all = slices.DeleteFunc(s.all, func(other *Template) bool { return other == t })
	return nil
}
