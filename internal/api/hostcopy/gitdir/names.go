// Package gitdir reads git's own files without running git: settings, ignore rules, refs, objects
// and the index. It says which of them hold only data, and which could make git run a command.
//
// Its parsers trust nothing, since their input may come from a sandbox. The functions
// that take a host path trust the repository there, which is the user's.
package gitdir

import (
	"path"
	"slices"
	"strings"
)

// Fold returns the form that all spellings of a file name share on macOS and Windows, which
// ignore letter case, some invisible characters, and dots and spaces at the end.
func Fold(name string) string {
	visible := strings.Map(func(r rune) rune {
		if r >= 0x200c && r <= 0x200f || r >= 0x202a && r <= 0x202e || r >= 0x206a && r <= 0x206f || r == 0xfeff {
			return -1
		}
		return r
	}, name)
	return strings.TrimRight(strings.ToLower(strings.ToUpper(visible)), ". ")
}

// IsDotGit reports whether some filesystem would take name for ".git".
func IsDotGit(name string) bool {
	name, _, _ = strings.Cut(name, ":") // an NTFS stream
	name = Fold(name)
	return name == ".git" || name == "git~1"
}

// IsMarker reports whether name is one of those by which git recognises its folder.
func IsMarker(name string) bool {
	return slices.Contains([]string{"head", "objects", "refs", "commondir"}, Fold(name))
}

// LooksLikeRepository reports whether git could take a folder for a repository's, whatever it is called.
func LooksLikeRepository(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

// A Role is what a file in a git folder is for.
type Role int

// The roles. Only a file that is known to hold data has another than Unknown.
const (
	Unknown   Role = iota // hooks, pointers to other folders, and whatever git adds in future
	Object                // named for its content, so it never changes
	Ref                   // HEAD, a loose ref or packed-refs
	Index                 // the staging area
	Log                   // a ref's earlier values
	Layout                // changes how refs or history are read: shallow, reftable
	Operation             // an unfinished merge or rebase, whose list of steps can hold commands
	Config                // the settings
	Note                  // text that git only shows, or matches paths against
	Cache                 // git does without it: locks, temporary files, lookup tables, sample hooks
)

var roles = map[string]Role{
	"HEAD": Ref, "packed-refs": Ref, "index": Index, "shallow": Layout, "config": Config,
	"MERGE_HEAD": Operation, "CHERRY_PICK_HEAD": Operation, "REVERT_HEAD": Operation,
	"ORIG_HEAD": Note, "FETCH_HEAD": Note, "REBASE_HEAD": Note, "AUTO_MERGE": Note, "MERGE_MODE": Note, "MERGE_MSG": Note,
	"SQUASH_MSG": Note, "COMMIT_EDITMSG": Note, "description": Note, "info/exclude": Note, "info/sparse-checkout": Note,
	"info/refs": Cache, "gc.log": Cache, "gc.pid": Cache,
}

// RoleOf takes a path relative to the git folder.
func RoleOf(name string) Role {
	if role, ok := roles[name]; ok {
		return role
	}
	top, rest, _ := strings.Cut(name, "/")
	switch ext := path.Ext(name); {
	case rest == "" && ext != ".lock":
		return Unknown
	case ext == ".lock" || top == "hooks" && ext == ".sample":
		return Cache
	case top == "objects":
		return roleInObjects(rest)
	case strings.HasPrefix(name, "lfs/objects/") && isHex(path.Base(name), 64) && isHex(strings.ReplaceAll(path.Dir(name)[len("lfs/objects"):], "/", ""), 4):
		return Object
	case validRefName(name) && !strings.HasPrefix(name, "refs/replace/"): // a replacement would disguise a commit
		return Ref
	case top == "logs" && (rest == "HEAD" || validRefName(rest)):
		return Log
	case top == "reftable" && path.Dir(name) == top && (rest == "tables.list" || ext == ".ref" || ext == ".log"):
		return Layout
	case top == "rebase-merge" || top == "rebase-apply" || top == "sequencer":
		return Operation
	}
	return Unknown
}

func roleInObjects(name string) Role {
	dir, base := path.Split(name)
	stem, ext, _ := strings.Cut(strings.TrimPrefix(base, "pack-"), ".")
	switch {
	case len(dir) == len("ab/") && isHex(dir[:2]+base, 40, 64):
		return Object
	case dir == "pack/" && isHex(strings.TrimPrefix(stem, "loose-"), 40, 64) && slices.Contains([]string{"pack", "idx", "mtimes"}, ext):
		return Object
	case strings.HasSuffix(base, "alternates"): // it would show the objects of any repository on the host
		return Unknown
	}
	return Cache
}

func isHex(s string, lengths ...int) bool {
	return slices.Contains(lengths, len(s)) && strings.Trim(s, "0123456789abcdef") == ""
}

// validRefName follows git-check-ref-format(1).
func validRefName(name string) bool {
	if !strings.HasPrefix(name, "refs/") || strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\x7f~^:?*[\\", r) }) {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}
