package gitdir

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A ParsedIndex is git's index file, as gitformat-index(5) describes it.
type ParsedIndex struct {
	// Objects has the name of each tracked file's content, in binary, by the file's path.
	Objects map[string]string

	digest   string // of what is staged, without the file times that `git status` refreshes or the flags that hide a file
	entries  []byte // with the header
	listed   []indexEntry
	sparse   bool
	hashSize int
}

// An indexEntry is a path, which a merge can list more than once, and where its entry starts.
type indexEntry struct {
	path string
	at   int
}

// The offsets in an entry. Its flags follow the hash, and its extended flags follow those.
const modeAt, hashAt = 24, 40

// The bits in the first byte of the flags, and in that of the extended flags.
const (
	assumeUnchanged, hasExtendedFlags = 0x80, 0x40
	skipWorktree                      = 0x40
)

var errIndex = errors.New("it is not an index that berm can read")

// maxIndexNames bounds the paths of an index, which version 4 compresses.
const maxIndexNames = 1 << 28

// ParseIndex reads versions 2 to 4, but not a split index.
func ParseIndex(data []byte, hashSize int) (*ParsedIndex, error) {
	const header, longName = 12, 0xfff
	if len(data) < header+hashSize || string(data[:7]) != "DIRC\x00\x00\x00" || data[7] < 2 || data[7] > 4 {
		return nil, errIndex
	}
	s, digest := &ParsedIndex{Objects: map[string]string{}, hashSize: hashSize}, sha256.New()
	rest, name, names := data[header:len(data)-hashSize], "", 0
	for range binary.BigEndian.Uint32(data[8:]) {
		at := hashAt + hashSize + 2
		if len(rest) < at+2 {
			return nil, errIndex
		}
		flags := binary.BigEndian.Uint16(rest[at-2:])
		digest.Write(rest[modeAt : modeAt+4])
		digest.Write(rest[hashAt : at-2])
		digest.Write([]byte{rest[at-2] &^ (assumeUnchanged | hasExtendedFlags), rest[at-1]})
		if rest[at-2]&hasExtendedFlags != 0 {
			if others := []byte{rest[at] &^ skipWorktree, rest[at+1]}; others[0]|others[1] != 0 {
				digest.Write(others)
			}
			at += 2
		}
		prefix := ""
		if data[7] == 4 {
			strip, n := offsetVarint(rest[at:])
			if n == 0 || strip > int64(len(name)) {
				return nil, errIndex
			}
			prefix, at = name[:len(name)-int(strip)], at+n
		}
		suffix, _, ended := bytes.Cut(rest[at:], []byte{0})
		name, at = prefix+string(suffix), at+len(suffix)+1
		if data[7] < 4 {
			at = (at + 7) &^ 7
		}
		if names += len(name); !ended || at > len(rest) || min(len(name), longName) != int(flags&longName) || names > maxIndexNames {
			return nil, errIndex
		}
		digest.Write([]byte(name + "\x00"))
		s.listed = append(s.listed, indexEntry{name, len(data) - hashSize - len(rest)})
		s.Objects[name], rest = string(rest[hashAt:hashAt+hashSize]), rest[at:]
	}
	s.entries, s.digest = data[:len(data)-hashSize-len(rest)], fmt.Sprintf("%x", digest.Sum(nil))
	for len(rest) > 0 {
		if len(rest) < 8 || int64(binary.BigEndian.Uint32(rest[4:])) > int64(len(rest)-8) {
			return nil, errIndex
		}
		if string(rest[:4]) == "sdir" {
			s.sparse = true
		} else if rest[0] < 'A' || rest[0] > 'Z' { // the entries can't be understood without it
			return nil, errIndex
		}
		rest = rest[8+binary.BigEndian.Uint32(rest[4:]):]
	}
	return s, nil
}

// offsetVarint returns a number and its length, which is 0 if it is malformed.
func offsetVarint(b []byte) (value int64, length int) {
	for i, c := range b[:min(len(b), 8)] {
		if value |= int64(c & 0x7f); c < 0x80 {
			return value, i + 1
		}
		value = (value + 1) << 7
	}
	return 0, 0
}

// Entries returns what is staged at the wanted paths, on every side of a merge. A sparse index has entries for folders too.
func (s *ParsedIndex) Entries(wanted func(path string) bool) (entries []Entry) {
	for _, e := range s.listed {
		if b := s.entries[e.at:]; wanted(e.path) {
			entries = append(entries, Entry{e.path, binary.BigEndian.Uint32(b[modeAt:]), hex.EncodeToString(b[hashAt : hashAt+s.hashSize])})
		}
	}
	return entries
}

// Hidden returns the paths whose changes `git status` and `git diff` don't show.
func (s *ParsedIndex) Hidden() map[string]bool {
	hidden := map[string]bool{}
	for _, e := range s.listed {
		if isHidden(s.entries[e.at+hashAt+s.hashSize:]) {
			hidden[e.path] = true
		}
	}
	return hidden
}

func isHidden(flags []byte) bool {
	return flags[0]&assumeUnchanged != 0 || flags[0]&hasExtendedFlags != 0 && flags[2]&skipWorktree != 0
}

// CleanIndex makes a stranger's index safe for the user's git, or says why it can't.
//
// git checks a path when it adds it, and not when it checks it out, so an entry for
// .git/hooks/pre-commit would become a hook. The optional extensions are dropped, since
// they can hide entries from this parser, or make a commit differ from what is staged.
// The flags that hide a file's changes are cleared, unless mayHide accepts its path.
func CleanIndex(data []byte, hashSize int, mayHide func(path string) bool) ([]byte, error) {
	s, err := ParseIndex(data, hashSize)
	if err != nil {
		return nil, err
	}
	for name := range s.Objects {
		parts := strings.Split(strings.ReplaceAll(strings.TrimSuffix(name, "/"), `\`, "/"), "/")
		if parts[0] == "" || slices.ContainsFunc(parts, func(part string) bool { return part == ".." || IsDotGit(part) }) {
			return nil, fmt.Errorf("it lists %.200q, which is outside the working tree", name)
		}
	}
	clean := slices.Clone(s.entries)
	for _, e := range s.listed {
		flags := clean[e.at+hashAt+hashSize:]
		if !isHidden(flags) || mayHide(e.path) {
			continue
		} else if strings.HasSuffix(e.path, "/") { // a sparse index's folder can't do without its flag
			return nil, fmt.Errorf("it would hide the changes in %.200q", e.path)
		}
		if flags[0] &^= assumeUnchanged; flags[0]&hasExtendedFlags != 0 {
			flags[2] &^= skipWorktree
		}
	}
	if s.sparse {
		clean = append(clean, "sdir\x00\x00\x00\x00"...)
	}
	// An empty cache of trees comes last, so that the end of an entry can't pass for an extension.
	clean = append(clean, "TREE\x00\x00\x00\x06\x00-1 0\n"...)
	h := newHash(hashSize)
	h.Write(clean)
	return h.Sum(clean), nil
}

// Holds reports whether this content is what is staged for a path.
func (s *ParsedIndex) Holds(name string, content []byte) bool {
	return hex.EncodeToString([]byte(s.Objects[name])) == BlobName(content, s.hashSize)
}
