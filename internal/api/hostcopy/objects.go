package hostcopy

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// checkObjects checks the files of objects that the host's git folder lacks, and lists them in
// r.newObjects. A pack comes before the .idx file through which git finds it.
func (m *merger) checkObjects(r *repository) error {
	r.objects = gitdir.OpenObjects(m.ctx, m.host(r.at), gitdir.HashSize(r.settings))
	// locate returns the file that git will find under a name, if any.
	locate := func(name string) (file string, isNew bool) {
		if here := m.host(path.Join(r.at, name)); exists(here) {
			return here, false
		} else if n := r.files[name]; n != nil {
			return m.host(n.staged), true
		}
		return "", false
	}
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		if gitdir.RoleOf(name) != gitdir.Object {
			continue
		}
		file, isNew := locate(name)
		var err error
		switch stem, ext, _ := strings.Cut(name, "."); {
		case ext == "idx":
			data, isNewData := locate(stem + ".pack")
			if data == "" || !isNew && !isNewData {
				continue
			}
			if err = r.objects.AddPack(data, file); isNewData {
				r.newObjects = append(r.newObjects, stem+".pack")
			}
		case ext != "" || !isNew: // a pack goes with its .idx file, and git does without .mtimes
			continue
		case strings.HasPrefix(name, "lfs/"):
			if hex.EncodeToString(r.files[name].Version.Sum[:]) != path.Base(name) {
				err = errors.New("its content doesn't match its name")
			}
		default:
			err = r.objects.AddLoose(path.Base(path.Dir(name))+path.Base(name), file)
		}
		if err != nil {
			return fmt.Errorf("the sandbox's %s was refused: %w", name, filetree.Cause(err))
		} else if isNew {
			r.newObjects = append(r.newObjects, name)
		}
	}
	return nil
}

// addObjects puts the files that checkObjects has listed in their places.
func (m *merger) addObjects(r *repository) error {
	for _, name := range r.newObjects {
		if to := path.Join(r.at, name); !exists(m.host(to)) {
			if err := m.addGitFile(r.files[name], to); err != nil {
				return err
			}
		}
	}
	return nil
}
