// Package docs_test checks the repository's Markdown files.
package docs_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the ids that GitHub gives to a page's headings.
func anchors(page []byte) (ids []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllSubmatch(codeBlock.ReplaceAll(page, nil), -1) {
		title := strings.ToLower(link.ReplaceAllString(string(match[1]), ""))
		id := strings.ReplaceAll(punctuation.ReplaceAllString(title, ""), " ", "-")
		if seen[id]++; seen[id] > 1 {
			id = fmt.Sprintf("%s-%d", id, seen[id]-1)
		}
		ids = append(ids, id)
	}
	return ids
}

func resolves(tree fs.FS, from, target string) bool {
	name, anchor, hasAnchor := strings.Cut(target, "#")
	file := from
	if name != "" {
		file = path.Join(path.Dir(from), name)
	}
	if !hasAnchor {
		_, err := fs.Stat(tree, file)
		return err == nil
	}
	page, err := fs.ReadFile(tree, file)
	return err == nil && slices.Contains(anchors(page), anchor)
}

// brokenLinks returns each relative link that leads nowhere, as "FILE: TARGET".
func brokenLinks(t *testing.T, tree fs.FS) (broken []string) {
	t.Helper()
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains([]string{".git", "bin", "build", "dist"}, name) || entry.Name() == "node_modules"):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		page, err := fs.ReadFile(tree, name)
		for _, match := range link.FindAllSubmatch(codeSpan.ReplaceAll(codeBlock.ReplaceAll(page, nil), nil), -1) {
			if target := string(match[1]); !strings.Contains(target, ":") && !resolves(tree, name, target) {
				broken = append(broken, name+": "+target)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return broken
}

func TestLinksResolve(t *testing.T) {
	for _, broken := range brokenLinks(t, os.DirFS("../..")) {
		t.Errorf("broken link in %s", broken)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(t, fstest.MapFS{
		"a.md": {Data: []byte("# Top\n[1](#top) [2](d/b.md#e2bs-limits) [3](d/b.md#e2bs-limits-1) [4](https://x.test) `[5](code)`\n" +
			"[6](#gone) [7](gone.md) [8](d/b.md#comment)")},
		"d/b.md": {Data: []byte("## E2B's `limits`\n```sh\n# comment\n```\n## E2B's limits\n[9](../a.md) [10](a.md)")},
	})
	if want := []string{"a.md: #gone", "a.md: gone.md", "a.md: d/b.md#comment", "d/b.md: a.md"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
