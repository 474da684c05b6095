package learn

import (
	"maps"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/policy/netrules"
)

// maxPatterns is as many as a reviewer will read, for one method of one host.
const maxPatterns = 20

// A pathSet covers the paths that it is given. When there are too many, it cuts them
// all to the greatest depth at which there are few enough.
type pathSet struct {
	set   map[string]bool
	depth int // 0 until it has had to cut
	all   bool
}

func (s *pathSet) add(path string) {
	if s.all = s.all || netrules.Ambiguous(path); s.all {
		return
	}
	// Escaped, these stand for themselves, but for a star, which only a star can match.
	path = strings.NewReplacer("{", "%7B", "}", "%7D", "%2A", "*", "%2a", "*").Replace(path)
	for strings.Contains(path, "**") {
		path = strings.ReplaceAll(path, "**", "*")
	}
	if s.set == nil {
		s.set = map[string]bool{}
	}
	s.set[s.cut(path)] = true
	for len(s.set) > maxPatterns && !s.all {
		if s.depth == 0 {
			s.depth = 16
		} else {
			s.depth--
		}
		wider := map[string]bool{}
		for pattern := range s.set {
			wider[s.cut(pattern)] = true
		}
		s.set, s.all = wider, s.depth == 0
	}
}

func (s *pathSet) cut(path string) string {
	segments := strings.Split(strings.TrimSuffix(path[1:], "/"), "/")
	if s.depth == 0 || len(segments) <= s.depth {
		return path
	}
	return "/" + strings.Join(segments[:s.depth], "/") + "/**"
}

// patterns returns nil for every path.
func (s *pathSet) patterns() []string {
	if s.all {
		return nil
	}
	return slices.Sorted(maps.Keys(s.set))
}
