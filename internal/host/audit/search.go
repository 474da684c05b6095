package audit

import (
	"bytes"
	"encoding/json"
	"strings"
)

// A search looks for a text in events and their kept content. It is for one goroutine.
type search struct {
	store *Store
	text  []byte // in lower case
	// word is a part of text that JSON writes as it is, so a line without it needs no closer look.
	word    []byte
	values  []byte
	content map[digest]bool
}

const (
	// minDigestSearch is the length from which a text is also looked for in
	// hashes, ids and times. A shorter one would be found in them by chance.
	minDigestSearch = 12
	// maxSearched bounds the memory of a search that goes on for months.
	maxSearched = 4096
)

func (s *Store) newSearch(text string) *search {
	f := &search{store: s, text: bytes.ToLower([]byte(text)), content: map[digest]bool{}}
	for word := range bytes.FieldsFuncSeq(f.text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
		if len(word) > len(f.word) {
			f.word = word
		}
	}
	return f
}

func (f *search) finds(line []byte) bool {
	if hasWord(line, f.word) && bytes.Contains(bytes.ToLower(f.strings(line)), f.text) {
		return true
	}
	for _, address := range references(line) {
		found, known := f.content[address]
		if !known {
			// What is missing holds no text. Saying that it is missing is left to Verify.
			data, _ := readAtMost(f.store.contentPath(address), MaxKeptItem)
			found = hasWord(data, f.word) && bytes.Contains(bytes.ToLower(data), f.text)
			if len(f.content) == maxSearched {
				clear(f.content)
			}
			f.content[address] = found
		}
		if found {
			return true
		}
	}
	return false
}

// hasWord looks for a word of lower-case ASCII in any case, without copying data.
func hasWord(data, word []byte) bool {
	if len(word) == 0 {
		return true
	}
	for _, first := range []byte{word[0], strings.ToUpper(string(word[:1]))[0]} {
		for rest := data; ; rest = rest[1:] {
			i := bytes.IndexByte(rest, first)
			if i < 0 || len(rest)-i < len(word) {
				break
			}
			if rest = rest[i:]; bytes.EqualFold(rest[:len(word)], word) {
				return true
			}
		}
	}
	return false
}

// strings returns a line's string values with a space after each, so that a
// command's arguments read as they were typed. The result lasts until the next call.
func (f *search) strings(line []byte) []byte {
	f.values = f.values[:0]
	var name []byte
	for {
		start := bytes.IndexByte(line, '"')
		if start < 0 {
			return f.values
		}
		end, escaped := start+1, false
		for ; end < len(line) && line[end] != '"'; end++ {
			if line[end] == '\\' {
				end, escaped = end+1, true
			}
		}
		if end+1 >= len(line) {
			return f.values
		}
		value := line[start+1 : end]
		switch {
		case line[end+1] == ':':
			name = value
		case len(f.text) < minDigestSearch && isOpaque(name):
		case escaped:
			var text string
			_ = json.Unmarshal(line[start:end+1], &text) // a damaged string has no text
			f.values = append(append(f.values, text...), ' ')
		default:
			f.values = append(append(f.values, value...), ' ')
		}
		line = line[end+1:]
	}
}

func isOpaque(name []byte) bool {
	switch string(name) {
	case "time", "id", "ledger", "hash", "signature", "sha256", "kept_sha256", "image_digest":
		return true
	}
	return false
}
