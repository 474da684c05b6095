package gitdir

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Repository is a working tree on the host, with the settings that git would use there.
type Repository struct {
	worktree    string
	dir, common string // they differ in a linked worktree
	settings    []Setting
	configFiles []string
}

// Open reads the repository whose working tree starts at a folder. If there is none, it
// has the system's and the user's settings, which a new one there would get.
func Open(worktree string) (_ *Repository, found bool) {
	r := &Repository{worktree: worktree, dir: filepath.Join(worktree, ".git")}
	_, err := os.Lstat(r.dir)
	if target, ok := ParseGitFile(readRegular(r.dir)); ok {
		r.dir = expand(target, worktree)
	}
	r.common = cmp.Or(expand(strings.TrimSpace(string(readRegular(filepath.Join(r.dir, "commondir")))), r.dir), r.dir)
	for _, file := range []string{"/etc/gitconfig", os.Getenv("GIT_CONFIG_SYSTEM"), filepath.Join(userConfigDir(), "config"), "~/.gitconfig",
		os.Getenv("GIT_CONFIG_GLOBAL"), filepath.Join(r.common, "config"), filepath.Join(r.dir, "config.worktree")} {
		r.include(expand(file, worktree))
	}
	return r, err == nil
}

// include takes every conditional include for true.
func (r *Repository) include(file string) {
	const most = 100 // a loop through links would have new names for ever
	if file == "" || slices.Contains(r.configFiles, file) || len(r.configFiles) > most {
		return
	}
	r.configFiles = append(r.configFiles, file)
	settings, _ := ParseConfig(readRegular(file)) // git refuses to run at all with a malformed one
	for _, s := range settings {
		if r.settings = append(r.settings, s); s.Key == "path" && (s.Section == "include" || s.Section == "includeif") {
			r.include(expand(s.Value, filepath.Dir(file)))
		}
	}
}

// ParseGitFile returns the git folder that a file named .git points to.
func ParseGitFile(data []byte) (target string, ok bool) {
	return strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), "gitdir: ")
}

// Enclosing returns the working trees that a resolved path is in.
func Enclosing(name string) (worktrees []string) {
	for ; ; name = filepath.Dir(name) {
		if _, err := os.Lstat(filepath.Join(name, ".git")); err == nil {
			worktrees = append(worktrees, name)
		}
		if name == filepath.Dir(name) {
			return worktrees
		}
	}
}

// Worktrees returns the working trees of a git folder on the host: its own, if it has one, and then the linked ones.
func Worktrees(dir string) (worktrees []string) {
	settings, _ := ParseConfig(readRegular(filepath.Join(dir, "config"))) // what came before an error will do
	if own := lookup(settings, "core.worktree"); own != "" {
		worktrees = append(worktrees, expand(own, dir))
	} else if IsDotGit(filepath.Base(dir)) {
		worktrees = append(worktrees, filepath.Dir(dir))
	}
	linked, _ := os.ReadDir(filepath.Join(dir, "worktrees")) // there may be none
	for _, entry := range linked {
		at := filepath.Join(dir, "worktrees", entry.Name())
		if gitFile := strings.TrimSpace(string(readRegular(filepath.Join(at, "gitdir")))); gitFile != "" {
			worktrees = append(worktrees, filepath.Dir(expand(gitFile, at)))
		}
	}
	return worktrees
}

// IsFolder reports whether git could take a folder of the host's for a repository's.
func IsFolder(dir string) bool {
	return LooksLikeRepository(func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	})
}

// FolderHashSize is [HashSize] for a git folder on the host.
func FolderHashSize(dir string) int {
	settings, _ := ParseConfig(readRegular(filepath.Join(dir, "config"))) // what came before an error will do
	return HashSize(settings)
}

// commandKeys are those, in any section, whose value is a command line.
var commandKeys = []string{"fsmonitor", "clean", "smudge", "process", "textconv", "command", "driver", "external", "cmd", "sshcommand", "editor", "pager", "helper", "program"}

// hookManagers maps a word in an installed hook to the files from which that hook takes its commands.
var hookManagers = map[string][]string{
	"pre-commit-config": {".pre-commit-config.yaml"},
	"lefthook":          {"lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml", ".lefthook"},
}

// Executed returns the files and folders that git runs or takes settings from, which may
// be in the working tree: by core.hooksPath, an include, a link or a command's name.
// They may not exist, and their links are not resolved.
func (r *Repository) Executed() []string {
	paths, hookDirs := slices.Clone(r.configFiles), []string{filepath.Join(r.common, "hooks")}
	for _, s := range r.settings {
		if s.Name() == "core.hookspath" && s.Value != "" {
			dir := expand(s.Value, r.worktree)
			if hookDirs = append(hookDirs, dir); filepath.Base(dir) == "_" { // husky's stubs run the scripts above them
				paths = append(paths, filepath.Dir(dir))
			}
		} else if slices.Contains(commandKeys, s.Key) || s.Section == "alias" && strings.HasPrefix(s.Value, "!") {
			for word := range strings.FieldsSeq(s.Value) {
				file := expand(strings.Trim(word, `!"';`), r.worktree)
				if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
					paths = append(paths, file)
				}
			}
		}
	}
	for _, dir := range hookDirs {
		hooks, _ := os.ReadDir(dir) // there may be none
		for _, hook := range hooks {
			if file := filepath.Join(dir, hook.Name()); filepath.Ext(file) != ".sample" {
				paths = append(append(paths, file), r.managedBy(string(readRegular(file)))...)
			}
		}
	}
	return append(paths, hookDirs...)
}

func (r *Repository) managedBy(hook string) (paths []string) {
	for word, files := range hookManagers {
		for _, file := range files {
			if strings.Contains(hook, word) {
				paths = append(paths, filepath.Join(r.worktree, file))
			}
		}
	}
	return paths
}

// expand makes a path from a setting absolute. An empty one stays so.
func expand(name, dir string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		return filepath.Join(home, rest)
	} else if name == "" {
		return ""
	} else if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

func userConfigDir() string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), expand("~/.config", ""), "/nonexistent"), "git")
}
