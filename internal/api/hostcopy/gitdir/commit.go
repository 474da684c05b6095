package gitdir

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
)

// An Entry is a file, a link or a submodule, as a commit or an index has it.
type Entry struct {
	Path   string
	Mode   uint32
	Object string
}

// The modes of a tree's entries.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeLink       = 0o120000
	modeFolder     = 0o040000
	modeTypeBits   = 0o170000
)

// Parents returns the commits that a commit follows.
func (o *Objects) Parents(commit string) ([]string, error) {
	_, parents, err := o.readCommit(commit)
	return parents, err
}

func (o *Objects) readCommit(name string) (tree string, parents []string, _ error) {
	rest, err := o.read(name, "commit")
	if err != nil {
		return "", nil, err
	}
	field := func(key string) (value string, ok bool) {
		line, after, _ := bytes.Cut(rest, []byte("\n"))
		if line, ok = bytes.CutPrefix(line, []byte(key)); !ok || len(line) != 2*o.hashSize {
			return "", false
		}
		rest = after
		return string(line), isHex(string(line), len(line))
	}
	tree, ok := field("tree ")
	if !ok {
		return "", nil, fmt.Errorf("the commit %s names no tree", name)
	}
	const mostParents = 1000
	for parent, ok := field("parent "); ok && len(parents) < mostParents; parent, ok = field("parent ") {
		parents = append(parents, parent)
	}
	return tree, parents, nil
}

// Entries returns what a commit has at the wanted paths. It looks into a folder only if that is wanted too.
func (o *Objects) Entries(commit string, wanted func(path string) bool) (entries []Entry, _ error) {
	const longestPath, mostWanted = 4096, 20_000
	top, _, err := o.readCommit(commit)
	if err != nil {
		return nil, err
	}
	for folders, seen := []Entry{{Object: top}}, 0; len(folders) > 0; folders = folders[1:] {
		folder := folders[0]
		if folder.Object == hex.EncodeToString(newObjectHash(o.hashSize, "tree", 0).Sum(nil)) { // git needn't store the empty tree
			continue
		}
		rest, err := o.read(folder.Object, "tree")
		if err != nil {
			return nil, err
		}
		for len(rest) > 0 {
			head, after, _ := bytes.Cut(rest, []byte{0})
			digits, name, _ := bytes.Cut(head, []byte(" "))
			if len(after) < o.hashSize || len(name) == 0 || len(folder.Path)+len(head) > longestPath {
				return nil, fmt.Errorf("the tree %s is damaged", folder.Object)
			}
			mode, err := strconv.ParseUint(string(digits), 8, 32)
			if err != nil {
				return nil, fmt.Errorf("the tree %s is damaged", folder.Object)
			}
			e := Entry{folder.Path + string(name), uint32(mode), hex.EncodeToString(after[:o.hashSize])}
			rest = after[o.hashSize:]
			if err := o.chargeWork(int64(len(e.Path))); err != nil {
				return nil, fmt.Errorf("the tree %s can't be read: %w", folder.Object, err)
			} else if !wanted(e.Path) {
				continue
			} else if seen++; seen > mostWanted { // trees that share their subtrees can list billions
				return nil, errors.New("a commit has more files than berm will check")
			}
			if mode&modeTypeBits == modeFolder {
				e.Path += "/"
				folders = append(folders, e)
			} else {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}
