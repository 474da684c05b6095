package hostcopy

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// A repository is a git folder that has come out of a sandbox. Only the files that are known
// to hold data leave it, so it needs no list of the ways to make git run a command.
type repository struct {
	*node
	at       string
	files    map[string]*node // the regular ones, by their names in it
	others   map[string]*node // links, and folders that berm doesn't look into
	settings []gitdir.Setting
	state    gitdir.State
	// isModule says that it is a submodule's, inside another.
	isModule bool
	// checkObjects sets these.
	objects    *gitdir.Objects
	newObjects []string
}

func (m *merger) isGitDir(n *node, at string) bool {
	if n.Kind != filetree.Dir {
		return false
	} else if host := m.host(at); gitdir.IsDotGit(filepath.Base(host)) || gitdir.IsFolder(host) {
		return true
	}
	if !gitdir.LooksLikeRepository(n.has) || n.child("HEAD").Kind != filetree.File {
		return false
	}
	head, _ := m.read(n.child("HEAD")) // one that can't be read is malformed
	return gitdir.State{"HEAD": string(bytes.TrimSpace(head))}.WellFormed("HEAD")
}

// readRepositories returns a git folder, and then those of its submodules.
func (m *merger) readRepositories(n *node, at string) ([]*repository, error) {
	r := &repository{node: n, at: at, files: map[string]*node{}, others: map[string]*node{}, state: gitdir.State{}}
	var modules []*repository
	var visit func(dir *node, prefix string) error
	visit = func(dir *node, prefix string) (err error) {
		for _, c := range dir.children {
			switch name := prefix + c.name(); {
			case c.Kind == filetree.File:
				r.files[name] = c
			case c.Kind != filetree.Dir || name == "worktrees" || gitdir.IsDotGit(c.name()):
				r.others[name] = c
			case strings.HasPrefix(name, "modules/") && m.isGitDir(c, path.Join(at, name)):
				var found []*repository
				if found, err = m.readRepositories(c, path.Join(at, name)); err == nil {
					found[0].isModule, modules = true, append(modules, found...)
				}
			case gitdir.LooksLikeRepository(c.has): // refs and logs with the right names would make one
				r.others[name] = c
			default:
				err = visit(c, name+"/")
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	if err := visit(n, ""); err != nil {
		return nil, err
	}
	if config := r.files["config"]; config != nil {
		data, err := m.read(config)
		if err != nil {
			return nil, err
		}
		if r.settings, err = gitdir.ParseConfig(data); err != nil {
			m.skip(config, "the rest of it, as "+err.Error())
		}
	}
	for name, file := range r.files {
		if gitdir.RoleOf(name).InState() {
			data, err := m.read(file)
			if err != nil {
				return nil, err
			}
			r.state.Add(name, data, gitdir.HashSize(r.settings))
		}
	}
	return append([]*repository{r}, modules...), nil
}

// placeRepository makes or updates a git folder, with its submodules'. If it returns an error, no
// ref has moved. checkWorktree, if not nil, can refuse a change to what is checked out.
func (m *merger) placeRepository(n *node, at string, checkWorktree func() error) error {
	if m.cut {
		m.skip(n, "it is a git folder, and may not have arrived whole")
		return nil
	}
	all, err := m.readRepositories(n, at)
	if err != nil {
		return err
	}
	var updates []*update
	var fresh []*repository
	defer func() {
		for _, u := range updates {
			u.unlock()
		}
		for _, r := range all {
			if r.objects != nil {
				r.objects.Close()
			}
		}
	}()
	for _, r := range all {
		base, wentIn := m.base.Repositories[m.host(r.at)]
		info, err := m.root.Lstat(r.at)
		switch {
		case err == nil && info.IsDir() && gitdir.IsFolder(m.host(r.at)):
			u := &update{merger: m, repository: r, base: base}
			updates = append(updates, u)
			if err := u.prepare(); err != nil {
				return err
			} else if u.change.Checkout && checkWorktree != nil {
				if err := checkWorktree(); err != nil {
					return err
				}
			}
		case !r.state.WellFormed("HEAD"):
			m.skip(r.node, "it is a git folder with no valid HEAD")
			if !r.isModule {
				return nil
			}
		case wentIn && maps.Equal(base, r.state):
		case wentIn:
			return errors.New("the repository was deleted here, and changed in the sandbox")
		case err == nil && !m.isEmptyFolder(r.at, info):
			return errors.New("the sandbox made a git folder, and something else is in its place")
		default:
			if err := m.checkNewRepository(r); err != nil {
				return err
			}
			fresh = append(fresh, r)
		}
	}
	for _, r := range fresh {
		if err := m.createRepository(r); err != nil {
			return err
		}
	}
	for _, u := range updates {
		if err := u.write(); err != nil {
			return err
		}
	}
	for _, u := range slices.Backward(updates) {
		u.commit()
	}
	return nil
}

func (m *merger) isEmptyFolder(at string, info fs.FileInfo) bool {
	entries, err := fs.ReadDir(m.root.FS(), at)
	return info.IsDir() && err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return path.Join(at, e.Name()) != m.dir })
}

// reportUnsafe names what the sandbox wrote in a git folder that stays behind.
func (m *merger) reportUnsafe(r *repository, roles ...gitdir.Role) {
	left := maps.Clone(r.others)
	for name, file := range r.files {
		if slices.Contains(roles, gitdir.RoleOf(name)) {
			left[name] = file
		}
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if n := left[name]; n.touched {
			m.skip(n, "git's hooks, settings and pointers to other folders don't come out, since git here would act on them")
		}
	}
}

// checkNewRepository lets anything into the folder of conflicts, so that nothing is lost. git checks what it pulls from there.
func (m *merger) checkNewRepository(r *repository) error {
	if m.isKept(r.at) {
		r.newObjects = slices.DeleteFunc(slices.Collect(maps.Keys(r.files)), func(name string) bool { return gitdir.RoleOf(name) != gitdir.Object })
		return nil
	} else if err := m.checkObjects(r); err != nil {
		return err
	}
	return m.checkTracked(r, nil, r.state, r.files["index"] != nil)
}

func (m *merger) createRepository(r *repository) error {
	files := maps.Clone(r.files)
	maps.DeleteFunc(files, func(name string, _ *node) bool {
		return !slices.Contains([]gitdir.Role{gitdir.Ref, gitdir.Log, gitdir.Layout, gitdir.Note}, gitdir.RoleOf(name)) || name == "HEAD" || name == "packed-refs"
	})
	for _, dir := range []string{"objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks", "info"} {
		if err := m.root.MkdirAll(path.Join(r.at, dir), 0o755); err != nil {
			return err
		}
	}
	if err := m.addObjects(r); err != nil {
		return err
	}
	for name, file := range files {
		if err := m.addGitFile(file, path.Join(r.at, name)); err != nil {
			return err
		}
	}
	if r.files["packed-refs"] != nil {
		packed := r.state.Pack(func(ref string) bool { return r.files[ref] == nil })
		if err := m.root.WriteFile(path.Join(r.at, "packed-refs"), packed, 0o644); err != nil {
			return err
		}
	}
	if index := r.files["index"]; index != nil {
		if data, err := m.cleanIndex(r); err != nil {
			m.skip(index, err.Error())
		} else if err := m.root.WriteFile(path.Join(r.at, "index"), data, 0o644); err != nil {
			return err
		}
	}
	var dropped []string
	settings := slices.DeleteFunc(slices.Clone(r.settings), func(s gitdir.Setting) bool {
		if !s.Harmless() && (!r.isModule || s.Name() != "core.worktree") { // its .git file brings that back
			dropped = append(dropped, s.Name())
		}
		return !s.Harmless()
	})
	if dropped != nil {
		m.skip(r.files["config"], fmt.Sprintf("these settings, since git here could act on them: %.300s", strings.Join(dropped, ", ")))
	}
	m.reportUnsafe(r, gitdir.Unknown, gitdir.Operation)
	if err := m.root.WriteFile(path.Join(r.at, "config"), gitdir.FormatConfig(settings), 0o644); err != nil {
		return err
	}
	m.newGitDirs[r.at] = r.isModule
	if !m.isKept(r.at) {
		m.base.Repositories[m.host(r.at)] = r.state
		if config := r.files["config"]; config != nil {
			m.base.Files[m.host(path.Join(r.at, "config"))] = config.Version
		}
	}
	return m.addGitFile(r.files["HEAD"], path.Join(r.at, "HEAD")) // git doesn't use the folder before it has this
}

// addGitFile leaves the staged file in place, as the repository may yet go to the folder of conflicts.
func (m *merger) addGitFile(n *node, to string) error {
	if err := m.root.MkdirAll(path.Dir(to), 0o755); err != nil {
		return err
	} else if m.root.Link(n.staged, to) == nil {
		return nil
	}
	return m.copy(n, to)
}

// placeGitFile lets out only the .git file of a submodule that this copy has made. Any other could
// lead git to a folder that wasn't screened, or run a real repository's hooks on the sandbox's files.
func (m *merger) placeGitFile(n *node, at string) {
	var data []byte
	if n.Kind == filetree.File {
		data, _ = m.read(n) // one that can't be read points nowhere
	}
	target, _ := gitdir.ParseGitFile(data)
	dir := path.Join(path.Dir(at), target)
	if here, _ := m.root.ReadFile(at); len(data) > 0 && bytes.Equal(here, data) {
		return
	} else if target != path.Clean(target) || path.IsAbs(target) || !m.newGitDirs[dir] || exists(m.host(at)) {
		m.skip(n, "it would point git here at another folder")
		return
	} else if len(m.executedIn(m.host(path.Dir(at)))) > 0 {
		m.skip(n, "a checkout in that submodule could write what git here runs")
		return
	}
	delete(m.newGitDirs, dir)
	back, err := filepath.Rel(dir, path.Dir(at))
	var config *os.File
	if err == nil {
		config, err = m.root.OpenFile(path.Join(dir, "config"), os.O_WRONLY|os.O_APPEND, 0)
	}
	if err == nil {
		_, err = config.Write(gitdir.FormatConfig([]gitdir.Setting{{Section: "core", Key: "worktree", Value: filepath.ToSlash(back)}}))
		err = errors.Join(err, config.Close())
		if err == nil {
			err = m.move(n, at)
		}
	}
	if err != nil {
		m.skip(n, filetree.Cause(err).Error())
	}
}
