// Package volume stores the folders that outlive sandboxes, each for one tenant and within a quota.
//
// It trusts the state folder, and that one server uses it. It trusts no name, path or content: every
// path goes through an [os.Root], and nothing that is stored has a special bit or another owner.
package volume

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/wire"
)

// The store has a folder for each volume, named by its id. That holds a label, and the
// content in a folder that is named by a number: each save makes the next.
const (
	format    = 1
	labelFile = "volume.json"
	// scratch starts the name of whatever isn't whole. A crash leaves nothing else to clear up.
	scratch = "tmp-"
)

// A Quota is the operator's. A zero field is the default's.
type Quota struct {
	// Bytes and Files bound each volume. A folder or a link counts as a file.
	Bytes policy.Size
	Files int64
	// Volumes bounds those of each tenant.
	Volumes int
}

// DefaultQuota is for an operator who sets none.
var DefaultQuota = Quota{Bytes: 1024 * policy.MiB, Files: 100_000, Volumes: 20}

// A Store is safe for concurrent use.
type Store struct {
	dir    string
	quota  Quota
	secret []byte

	mu      sync.Mutex
	volumes map[string]*Volume
}

type label struct {
	Format int    `json:"format"`
	Tenant string `json:"tenant"`
	Name   string `json:"name"`
}

func refuse(code wire.Code, format string, args ...any) error {
	return &wire.Status{Code: code, Message: fmt.Sprintf(format, args...)}
}

func missing(name string) error { return refuse(wire.NotFound, "there is no volume %.100q", name) }

func scratchName() string { return scratch + rand.Text() }

// Open reads the store of a state folder. A volume that can't be read is logged, and left as it is.
func Open(home string, q Quota, log *slog.Logger) (*Store, error) {
	s := &Store{dir: filepath.Join(home, "volumes"), volumes: map[string]*Volume{},
		quota: Quota{cmp.Or(q.Bytes, DefaultQuota.Bytes), cmp.Or(q.Files, DefaultQuota.Files), cmp.Or(q.Volumes, DefaultQuota.Volumes)}}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	return s, inside(s.dir, func(root *os.Root) (err error) {
		if s.secret, err = loadSecret(root); err != nil {
			return err
		}
		entries, err := fs.ReadDir(root.FS(), ".")
		for _, e := range entries {
			var err error
			if strings.HasPrefix(e.Name(), scratch) {
				err = root.RemoveAll(e.Name())
			} else if e.IsDir() {
				err = s.load(root, e.Name())
			}
			if err != nil {
				log.Error("a volume can't be read", "volume", e.Name(), "error", err)
			}
		}
		return err
	})
}

func (s *Store) load(root *os.Root, id string) error {
	var l label
	text, err := root.ReadFile(path.Join(id, labelFile))
	if err = cmp.Or(err, json.Unmarshal(text, &l)); err != nil {
		return err
	}
	v := s.add(id, l) // a broken one too, so that its name isn't given away
	if l.Format != format {
		v.broken = fmt.Errorf("the volume %s has format %d, and this berm reads %d: use the berm that wrote it", l.Name, l.Format, format)
	} else {
		v.broken = inside(v.dir, v.recover)
	}
	return v.broken
}

func (s *Store) add(id string, l label) *Volume {
	s.volumes[id] = &Volume{ID: id, Name: l.Name, Tenant: l.Tenant, dir: filepath.Join(s.dir, id), quota: s.quota, generation: 1}
	return s.volumes[id]
}

var goodName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,100}$`)

// Create makes an empty volume.
func (s *Store) Create(tenant, name string) (*Volume, error) {
	if !goodName.MatchString(name) {
		return nil, refuse(wire.Invalid, "%.100q can't be a volume's name: use 1 to 100 letters, digits, hyphens and underscores", name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	own := 0
	for _, v := range s.volumes {
		if v.Tenant != tenant {
			continue
		}
		if own++; v.Name == name {
			return nil, refuse(wire.Exists, "there is a volume %s already, with the id %s", name, v.ID)
		}
	}
	if own >= s.quota.Volumes {
		return nil, refuse(wire.NoSpace, "the tenant %s is at its quota of %d volumes: delete one, or raise the server's --max-volumes", tenant, s.quota.Volumes)
	}
	id, l, tmp := strings.ToLower(rand.Text()), label{format, tenant, name}, scratchName()
	text, err := json.Marshal(l)
	if err = cmp.Or(err, inside(s.dir, func(root *os.Root) error {
		defer root.RemoveAll(tmp) //nolint:errcheck // the next start tries again
		if err := cmp.Or(root.MkdirAll(tmp+"/1", 0o755), root.WriteFile(path.Join(tmp, labelFile), text, 0o600), flush(root, path.Join(tmp, labelFile), tmp)); err != nil {
			return err
		}
		return cmp.Or(root.Rename(tmp, id), flush(root, "."))
	})); err != nil {
		return nil, err
	}
	return s.add(id, l), nil
}

// List returns, by name, the volumes of the tenants that sees accepts.
func (s *Store) List(sees func(tenant string) bool) []*Volume {
	s.mu.Lock()
	all := slices.Collect(maps.Values(s.volumes))
	s.mu.Unlock()
	all = slices.DeleteFunc(all, func(v *Volume) bool { return !sees(v.Tenant) })
	slices.SortFunc(all, func(a, b *Volume) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return all
}

// Get returns a volume by its id, if sees accepts its tenant.
func (s *Store) Get(sees func(tenant string) bool, id string) (*Volume, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.volumes[id]; v != nil && sees(v.Tenant) {
		return v, nil
	}
	return nil, missing(id)
}

// Named returns one of a tenant's volumes.
func (s *Store) Named(tenant, name string) (*Volume, error) {
	for _, v := range s.List(func(t string) bool { return t == tenant }) {
		if v.Name == name {
			return v, nil
		}
	}
	return nil, missing(name)
}

// Delete removes a volume that no sandbox has.
func (s *Store) Delete(v *Volume) error {
	return inside(s.dir, func(root *os.Root) error {
		tmp := scratchName()
		v.mu.Lock()
		err := v.free()
		if err == nil {
			err = root.Rename(v.ID, tmp)
		}
		if err == nil {
			v.broken = missing(v.ID)
		}
		v.mu.Unlock()
		if err != nil {
			return err
		}
		s.mu.Lock()
		delete(s.volumes, v.ID)
		s.mu.Unlock()
		return errors.Join(flush(root, "."), root.RemoveAll(tmp))
	})
}

func inside(dir string, use func(*os.Root) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return use(root)
}

// flush makes files and folders outlast a power cut.
func flush(root *os.Root, names ...string) error {
	for _, name := range names {
		f, err := root.Open(name)
		if err != nil {
			return err
		}
		if err := cmp.Or(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
