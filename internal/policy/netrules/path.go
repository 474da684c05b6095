package netrules

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxPath is the length of the longest path that is matched.
const MaxPath = 8192

// split cuts a path or a pattern into unescaped segments. A trailing slash adds none.
func split(path string) []string {
	if path == "/" {
		return nil
	}
	segments := strings.Split(strings.TrimSuffix(strings.TrimPrefix(path, "/"), "/"), "/")
	for i, s := range segments {
		if plain, err := url.PathUnescape(s); err == nil {
			segments[i] = plain
		}
	}
	return segments
}

var unescapeSlashes = strings.NewReplacer("%2f", "/", "%2F", "/")

// A pathInterpretation is a path as some servers take it.
type pathInterpretation struct {
	segments []string
	// slashes says that an escaped slash divides segments. In the other reading it is part of one.
	slashes bool
}

// split reads a pattern in the same way.
func (r pathInterpretation) split(pattern string) []string {
	if r.slashes {
		pattern = unescapeSlashes.Replace(pattern)
	}
	return split(pattern)
}

// interpretations returns each way to read a path: two if it has an escaped slash, and else one.
// If servers differ in any other way too, it says how, and the one reading has no segments.
func interpretations(path string) (all []pathInterpretation, ambiguity string) {
	divided := unescapeSlashes.Replace(path)
	segments, ambiguity := normalise(divided)
	if !strings.HasPrefix(path, "/") || len(path) > MaxPath {
		segments, ambiguity = nil, malformed
	}
	if ambiguity != "" || divided == path {
		return []pathInterpretation{{segments: segments}}, ambiguity
	}
	return []pathInterpretation{{segments: split(path)}, {segments, true}}, ""
}

const malformed = "a bad escape, no leading slash or too many characters"

// normalise returns the segments of a path with no escaped slash, or what in it servers read in differing ways.
func normalise(path string) (segments []string, ambiguity string) {
	if _, err := url.PathUnescape(path); err != nil {
		return nil, malformed
	}
	segments = split(path)
	for _, s := range segments {
		switch {
		case s == "":
			return nil, "an empty segment"
		case strings.HasSuffix(s, ".") || strings.TrimSpace(s) != s: // Windows drops both
			return nil, "a dot segment, or a segment with a dot or a space at its edge"
		case strings.Contains(s, `\`):
			return nil, "a backslash"
		case strings.ContainsAny(s, ";?#%"): // Java's parameters, or what a second decoding would act on
			return nil, "a semicolon, or an escaped ?, # or %"
		case !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl):
			return nil, "a control character, or bytes that aren't UTF-8"
		}
	}
	return segments, ""
}

// Ambiguous reports whether no rule with paths could allow path.
func Ambiguous(path string) bool {
	_, ambiguity := interpretations(path)
	return ambiguity != ""
}

// matchesLoosely ignores letter case, and a format such as ".json" on the path's end.
func matchesLoosely(pattern, segments []string) bool {
	fold := func(segments []string) (folded []string) {
		for _, s := range segments {
			folded = append(folded, strings.ToLower(strings.ToUpper(s)))
		}
		return folded
	}
	pattern, segments = fold(pattern), fold(segments)
	if whole := matches(pattern, segments); whole || segments == nil {
		return whole
	}
	last := &segments[len(segments)-1]
	*last = strings.TrimSuffix(*last, path.Ext(*last))
	return matches(pattern, segments)
}

func matches(pattern, segments []string) bool {
	return glob(pattern, segments, "**", func(p, s string) bool {
		if !strings.Contains(p, "*") {
			return p == s
		}
		return glob([]byte(p), []byte(s), '*', func(a, b byte) bool { return a == b })
	})
}

// glob reports whether items match pattern, in which star stands for any run of them.
// It goes back only to the last star, so it takes at most the product of their lengths.
func glob[T comparable](pattern, items []T, star T, same func(p, item T) bool) bool {
	p, i, lastStar, resume := 0, 0, -1, 0
	for i < len(items) {
		switch {
		case p < len(pattern) && pattern[p] == star:
			lastStar, resume = p, i
			p++
		case p < len(pattern) && same(pattern[p], items[i]):
			p, i = p+1, i+1
		case lastStar < 0:
			return false
		default:
			resume++
			p, i = lastStar+1, resume
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(rest T) bool { return rest != star })
}
