package hostcopy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/api/hostcopy/gitdir"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// An update brings a sandbox's commits into a repository on the host, much as a push would: it checks and adds
// objects, and then moves refs under git's own locks. It replaces no object, and never writes a setting.
type update struct {
	merger *merger
	*repository
	base, ours gitdir.State
	change     gitdir.Change
	locked     []string
}

func (u *update) path(name string) string { return path.Join(u.at, name) }

// prepare decides what to change, and locks it.
func (u *update) prepare() error {
	if err := u.decide(); err != nil || u.change.Set == nil {
		return err
	}
	if gitdir.HashSize(u.settings) != gitdir.FolderHashSize(u.merger.host(u.at)) {
		return errors.New("the sandbox's repository names its objects by another hash")
	} else if err := u.merger.checkObjects(u.repository); err != nil { // before the locks, as it can be slow
		return err
	}
	names := slices.Clone(u.change.Set)
	if u.change.Checkout {
		names = append(names, "HEAD", "index")
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := u.lock(name); err != nil {
			return err
		}
	}
	before := u.change.Set
	if err := u.decide(); err != nil {
		return err
	} else if !slices.Equal(before, u.change.Set) {
		return errors.New("git was changing the repository here")
	}
	after := maps.Clone(u.ours)
	for _, name := range u.change.Set {
		after[name] = u.state[name]
		// git leaves empty folders among the refs. A file there is another ref's, in another letter case.
		if info, err := u.merger.root.Lstat(u.path(name)); err == nil && u.ours[name] == "" && (!info.IsDir() || u.merger.root.Remove(u.path(name)) != nil) {
			return fmt.Errorf("another ref here is in the way of the sandbox's %s", name)
		}
		if object := u.state.Commit(name); name != "index" && object != "" && !u.objects.Has(object) {
			return fmt.Errorf("the sandbox's %s names an object that it doesn't have", name)
		}
	}
	return u.merger.checkTracked(u.repository, u.ours, after, slices.Contains(u.change.Set, "index"))
}

func (u *update) decide() error {
	u.ours = gitdir.State{}
	hashSize := gitdir.FolderHashSize(u.merger.host(u.at))
	// A link in the user's own git folder is followed, as git would follow it.
	dir := os.DirFS(u.merger.host(u.at))
	err := fs.WalkDir(dir, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && slices.Contains([]string{"objects", "lfs", "logs", "modules", "worktrees"}, name) {
			return fs.SkipDir
		} else if err != nil || d.IsDir() || !gitdir.RoleOf(name).InState() {
			return err
		}
		data, err := fs.ReadFile(dir, name)
		u.ours.Add(name, data, hashSize)
		return err
	})
	if err == nil {
		u.change, err = gitdir.Merge(u.base, u.ours, u.state)
	}
	return err
}

// lock waits a little, as an editor's `git status` holds the index's lock for a moment.
func (u *update) lock(name string) error {
	root, file := u.merger.root, u.path(name+".lock")
	if err := root.MkdirAll(path.Dir(file), 0o755); err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		f, err := root.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			u.locked = append(u.locked, name)
			return f.Close()
		}
		if !errors.Is(err, fs.ErrExist) {
			return err
		} else if time.Now().After(deadline) {
			return fmt.Errorf("git is at work here, and holds %s.lock", name)
		}
	}
}

func (u *update) unlock() {
	for _, name := range u.locked {
		_ = u.merger.root.Remove(u.path(name + ".lock")) // if it stays, git says how to remove it
	}
}

// write does all that can fail for want of room. git sees no change yet, but for objects that nothing names.
func (u *update) write() error {
	m := u.merger
	for _, name := range u.change.Set {
		data := []byte(u.state[name] + "\n")
		var err error
		if name == "index" {
			if data, err = m.cleanIndex(u.repository); err != nil {
				return fmt.Errorf("the sandbox's index can't be used: %w", err)
			}
		}
		if err := m.root.WriteFile(u.path(name+".lock"), data, 0o666); err != nil {
			return err
		}
	}
	if u.change.Set == nil {
		return nil
	}
	if err := m.addObjects(u.repository); err != nil {
		return err
	}
	for _, ref := range append([]string{"HEAD"}, slices.DeleteFunc(slices.Clone(u.change.Set), func(name string) bool { return name == "HEAD" })...) {
		if ref != "index" && (ref != "HEAD" || u.change.Checkout) {
			if err := u.extendLog(ref); err != nil {
				return err
			}
		}
	}
	return nil
}

// extendLog keeps a ref's old value within reach, even if the sandbox rewrote history and its own log.
func (u *update) extendLog(ref string) error {
	m, name := u.merger, "logs/"+ref
	from, to := u.ours.Commit(ref), u.state.Commit(ref)
	log, err := m.root.ReadFile(u.path(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var theirs []byte
	if file := u.files[name]; file != nil {
		theirs, _ = m.read(file) // the log can do without it
	}
	if added, ok := bytes.CutPrefix(theirs, log); ok && len(added) > 0 && bytes.HasPrefix(added, []byte(from)) {
		log = theirs
	} else if to != "" && to != from {
		log = fmt.Appendf(log, "%s %s berm <berm@sandbox.invalid> %d +0000\tberm: copied out of a sandbox\n", cmp.Or(from, strings.Repeat("0", len(to))), to, time.Now().Unix())
	} else {
		return nil
	}
	n, err := m.store(filetree.Entry{Path: name, Mode: 0o644}, bytes.NewReader(log))
	if err != nil {
		return err
	}
	return m.addGitFile(n, u.path(name))
}

// commit only renames and removes. It goes backwards so that a branch is there before HEAD names it.
func (u *update) commit() {
	m := u.merger
	var err error
	for _, name := range slices.Backward(u.change.Set) {
		if err = m.root.Rename(u.path(name+".lock"), u.path(name)); err != nil {
			break
		}
		u.locked = slices.DeleteFunc(u.locked, func(locked string) bool { return locked == name })
	}
	if err == nil && u.change.Remove != nil {
		for _, name := range append(u.change.Remove, "MERGE_MSG", "MERGE_MODE") {
			err = errors.Join(err, m.root.RemoveAll(u.path(name)))
			if dir := path.Dir(name); dir != "." {
				_ = m.root.Remove(u.path(dir)) // once it is empty
			}
		}
	}
	if err != nil {
		m.failure = errors.Join(m.failure, fmt.Errorf("updating %s: %s", termsafe.Line(m.host(u.at)), termsafe.Line(err.Error())))
		return
	}
	m.base.Repositories[m.host(u.at)] = u.state
	if config := u.files["config"]; config != nil && config.touched {
		if here, _ := m.root.ReadFile(u.path("config")); !slices.Equal(parsed(here), u.settings) {
			m.skip(config, "a sandbox never changes the settings of a repository that is here")
		}
	}
	m.reportUnsafe(u.repository, gitdir.Unknown)
}

func parsed(config []byte) []gitdir.Setting {
	settings, _ := gitdir.ParseConfig(config) // what came before an error will do
	return settings
}
