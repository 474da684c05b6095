// Package volume stores the folders that outlive sandboxes, each for one tenant and within a quota.
//
// It trusts the state folder, and that one server uses it. It trusts no name, path or content: every
// path is confined to its volume, no link is followed out of it, and nothing that is stored has a special bit or another owner.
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
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/berm-sandbox/berm/internal/base/atomicfile"
	"github.com/berm-sandbox/berm/internal/base/errcode"
	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// The store has a folder for each volume, named by its id. That holds a label, and the
// content in a folder that is named by a number: each save makes the next.
const (
	// Folder is the store's, in a state folder.
	Folder    = "volumes"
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

func missing(name string) error { return errcode.NotFound.Errorf("there is no volume %.100q", name) }

func scratchName() string { return scratch + rand.Text() }

// Open reads the store of a state folder. It refuses one with a damaged label, as that volume's tenant and name
// are then unknown, and could be given away. A volume that can't be used for another reason is logged. Both are left as they are.
func Open(home string, q Quota, log *slog.Logger) (*Store, error) {
	s := &Store{dir: filepath.Join(home, Folder), volumes: map[string]*Volume{},
		quota: Quota{cmp.Or(q.Bytes, DefaultQuota.Bytes), cmp.Or(q.Files, DefaultQuota.Files), cmp.Or(q.Volumes, DefaultQuota.Volumes)}}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	return s, inside(s.dir, func(root *os.Root) (err error) {
		if s.secret, err = loadSecret(filepath.Join(s.dir, secretFile)); err != nil {
			return err
		}
		entries, err := fs.ReadDir(root.FS(), ".")
		for _, e := range entries {
			if strings.HasPrefix(e.Name(), scratch) {
				_ = root.RemoveAll(e.Name()) // the next start tries again
			} else if e.IsDir() && e.Name() != "lost+found" {
				err = errors.Join(err, s.load(e.Name(), log))
			}
		}
		go func(all []*Volume) {
			for _, v := range all {
				_ = v.count() // so that its first write needn't wait; that meets the same error
			}
		}(slices.Collect(maps.Values(s.volumes)))
		return err
	})
}

func (s *Store) load(id string, log *slog.Logger) error {
	var l label
	name := filepath.Join(s.dir, id, labelFile)
	text, err := os.ReadFile(name)
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	if err == nil && (l.Tenant == "" || l.Name == "") {
		err = errors.New("it lacks the tenant or the name")
	}
	if err != nil {
		return errhint.With(fmt.Errorf("%s is damaged, and has been left as it is: %w", name, filetree.Cause(err)),
			`Restore it, or write it again as {"format": 1, "tenant": "TENANT", "name": "NAME"}, or move its folder away.`)
	}
	v := s.add(id, l) // a broken one too, so that its name isn't given away
	if l.Format != format {
		v.broken = fmt.Errorf("the volume %s has format %d, and this berm reads %d: use the berm that wrote it", l.Name, l.Format, format)
	} else {
		v.broken = inside(v.dir, v.recover)
	}
	if v.broken != nil {
		log.Error("a volume can't be read", "volume", id, "error", v.broken)
	}
	return nil
}

func (s *Store) add(id string, l label) *Volume {
	s.volumes[id] = &Volume{ID: id, Name: l.Name, Tenant: l.Tenant, dir: filepath.Join(s.dir, id), quota: s.quota, generation: 1}
	return s.volumes[id]
}

var goodName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,100}$`)

// Create makes an empty volume.
func (s *Store) Create(tenant, name string) (*Volume, error) {
	if !goodName.MatchString(name) {
		return nil, errcode.Invalid.Errorf("%.100q can't be a volume's name: use 1 to 100 letters, digits, hyphens and underscores", name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	own := 0
	for _, v := range s.volumes {
		if v.Tenant != tenant {
			continue
		}
		if own++; v.Name == name {
			return nil, errcode.Conflict.Errorf("there is a volume %s already, with the id %s", name, v.ID)
		}
	}
	if own >= s.quota.Volumes {
		return nil, errcode.NoSpace.Errorf("the tenant %s is at its quota of %d volumes: delete one, or raise the server's --max-volumes", tenant, s.quota.Volumes)
	}
	id, l := strings.ToLower(rand.Text()), label{format, tenant, name}
	if err := s.makeFolder(id, l); err != nil {
		return nil, explain(".", err)
	}
	return s.add(id, l), nil
}

func (s *Store) makeFolder(id string, l label) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	tmp := filepath.Join(s.dir, scratchName())
	defer os.RemoveAll(tmp) // the next start tries again
	if err := os.MkdirAll(tmp+"/1", 0o755); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(tmp, labelFile), text, 0o600); err != nil {
		return err
	}
	return atomicfile.Rename(tmp, filepath.Join(s.dir, id))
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
		f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		err = f.Sync()
		err = errors.Join(err, f.Close())
		if err != nil {
			return err
		}
	}
	return nil
}
