package image

import (
	"slices"
	"strings"
	"testing"
)

func TestSpellingsOfOneName(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("ab", 32)
	for want, spellings := range map[string][]string{
		"tool:1.2-slim":             {"library/tool:1.2-slim", "docker.io/tool:1.2-slim", "index.docker.io/library/tool:1.2-slim"},
		"host":                      {"host:latest", "docker.io/library/host"},
		"team/tool":                 {"docker.io/team/tool:latest"},
		"docker.io/a.example/tool":  {"index.docker.io/a.example/tool"},
		"tool@" + digest:            {"tool:1@" + digest},
		"registry.example:5000/a/b": {"Registry.Example:5000/a/b:latest"},
		"localhost/library/tool":    nil,
		"[::1]:5000/tool:V1":        nil,
	} {
		for _, name := range append(spellings, want) {
			if got, err := Canonical(name); got != want {
				t.Errorf("%s is %q, %v; want %s", name, got, err, want)
			}
		}
	}
	for _, name := range []string{"", "Tool", "a b", "../a", "./a", "/a", "a/", "a//b", "a/../b", "a:", "a:-1", "-a", "a@sha256:ab",
		"a@", "a:b/c", "https://a.example/b", "a\x00b", "a\x1b[2J", strings.Repeat("a", 256)} {
		if got, err := Canonical(name); err == nil {
			t.Errorf("%q was taken for %q", name, got)
		}
	}
}

func TestEnvironment(t *testing.T) {
	t.Parallel()
	got := environment([]string{"HOME=/root", "PATH=/opt/bin", "A=b=c", "broken", "=x", "LANG=de_DE", "NUL=\x00"})
	if want := []string{"PATH=/home/user/.local/bin:/opt/bin", "LANG=de_DE", "A=b=c"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
