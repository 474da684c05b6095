package gitdir

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A State is what a commit, a checkout or a merge changes in a git folder: the value of
// each ref, and a digest of the index and of other such files, by their names there.
// Packing refs or refreshing the index leaves it the same.
type State map[string]string

// InState reports whether the files with this role make up a [State].
func (r Role) InState() bool { return r == Ref || r == Index || r == Layout || r == Operation }

// Add takes one of those files. They may come in any order.
func (s State) Add(name string, data []byte, hashSize int) {
	switch {
	case name == "packed-refs":
		for line := range strings.Lines(string(data)) {
			value, ref, _ := strings.Cut(strings.TrimSpace(line), " ")
			if _, loose := s[ref]; !loose && strings.HasPrefix(ref, "refs/") && RoleOf(ref) == Ref {
				s[ref] = value
			}
		}
	case RoleOf(name) == Ref:
		s[name] = string(bytes.TrimSpace(data))
	default:
		s[name] = fmt.Sprintf("%x", sha256.Sum256(data))
		if name == "index" {
			if index, err := ParseIndex(data, hashSize); err == nil {
				s[name] = index.digest
			}
		}
	}
}

// Pack returns a packed-refs file with the wanted refs. Unlike the file that was added, it has none that [RoleOf] refuses.
func (s State) Pack(wanted func(ref string) bool) (file []byte) {
	for _, ref := range slices.Sorted(maps.Keys(s)) {
		if strings.HasPrefix(ref, "refs/") && isHex(s[ref], 40, 64) && wanted(ref) {
			file = fmt.Appendf(file, "%s %s\n", s[ref], ref)
		}
	}
	return file
}

// Branch is the ref that HEAD names, if it names one.
func (s State) Branch() string {
	if name, ok := strings.CutPrefix(s["HEAD"], "ref: "); ok {
		return name
	}
	return ""
}

// Commit is the object that a ref leads to, or "" if there is none.
func (s State) Commit(ref string) string {
	value := s[ref]
	for range 5 { // as far as git follows refs that name refs
		if name, ok := strings.CutPrefix(value, "ref: "); ok {
			value = s[name]
		}
	}
	if !isHex(value, 40, 64) {
		return ""
	}
	return value
}

// WellFormed reports whether a ref names an object or another ref.
func (s State) WellFormed(ref string) bool {
	name, symbolic := strings.CutPrefix(s[ref], "ref: ")
	return symbolic && (validRefName(name) || name == "refs/heads/.invalid") || isHex(s[ref], 40, 64) // the second is reftable's stub
}

// A Change is what to take from another copy of a repository.
type Change struct {
	Set    []string // refs and the index
	Remove []string // the files of an operation that the other copy finished
	// Checkout says that HEAD, its branch or the index changes, which goes with changes to the working tree.
	Checkout bool
}

// Merge works out how ours can take what theirs has changed since base, or says why it
// can't. No ref is ever deleted.
func Merge(base, ours, theirs State) (c Change, _ error) {
	checkout := func(name string) bool {
		return name == "HEAD" || name == "index" || name == ours.Branch() || name == theirs.Branch()
	}
	for _, name := range slices.Sorted(maps.Keys(theirs)) {
		role := RoleOf(name)
		switch {
		case theirs[name] == base[name] || theirs[name] == ours[name]:
			continue
		case ours[name] != base[name] && strings.HasPrefix(name, "refs/remotes/"): // both fetched
			continue
		case role == Operation:
			return c, fmt.Errorf("the sandbox left a merge or a rebase unfinished (%s)", name)
		case role == Layout:
			return c, fmt.Errorf("the sandbox changed %s, which berm can't merge", name)
		case ours[name] != base[name] && len(base) == 0:
			return c, fmt.Errorf("the repository here didn't go in, and the sandbox's has another %s", name)
		case ours[name] != base[name]:
			if branch := ours.Branch(); name == "index" && ours[branch] != base[branch] && theirs[branch] != base[branch] {
				name = branch // both committed
			}
			return c, fmt.Errorf("%s changed both here and in the sandbox", name)
		case role == Ref && !theirs.WellFormed(name):
			return c, fmt.Errorf("the sandbox's %s is damaged", name)
		}
		c.Set, c.Checkout = append(c.Set, name), c.Checkout || checkout(name)
	}
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		operation := RoleOf(name) == Operation
		if c.Checkout && (checkout(name) || operation) && ours[name] != base[name] && ours[name] != theirs[name] {
			return c, fmt.Errorf("%s changed here, while the sandbox committed or staged work", name)
		} else if c.Checkout && operation && theirs[name] == "" {
			c.Remove = append(c.Remove, name)
		}
		if i, _ := slices.BinarySearch(c.Set, name+"/"); i < len(c.Set) && strings.HasPrefix(c.Set[i], name+"/") {
			return c, fmt.Errorf("%s here is in the way of the sandbox's %s", name, c.Set[i])
		}
		for dir := name; strings.Contains(dir, "/"); {
			dir = dir[:strings.LastIndex(dir, "/")]
			if _, found := slices.BinarySearch(c.Set, dir); found {
				return c, fmt.Errorf("%s here is in the way of the sandbox's %s", name, dir)
			}
		}
	}
	return c, nil
}
