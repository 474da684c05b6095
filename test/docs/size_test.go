package docs_test

import (
	"bytes"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

// goLines counts the lines of Go in a folder and below it, without tests and blank lines.
func goLines(t *testing.T, dir string) (n int) {
	root := os.DirFS(dir)
	testenv.Check(t, fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(root, name)
		for line := range bytes.Lines(text) {
			if len(bytes.TrimSpace(line)) > 0 {
				n++
			}
		}
		return err
	}))
	return n
}

func TestTheTrustedPathHasEachFolderAndItsSize(t *testing.T) {
	t.Parallel()
	stated := map[string]int{}
	rows := regexp.MustCompile("(?m)^\\| `([a-z/]+)` \\| ([0-9,]+) \\|").FindAllStringSubmatch(testenv.Read(t, "../../docs/internals/trusted-path.md"), -1)
	for _, row := range rows {
		lines, err := strconv.Atoi(strings.ReplaceAll(row[2], ",", ""))
		testenv.Check(t, err)
		stated[row[1]] = lines
		if got := goLines(t, "../../internal/"+row[1]); max(got-lines, lines-got) > max(got/10, 50) {
			t.Errorf("trusted-path.md gives %s %d lines, and it has %d", row[1], lines, got)
		}
	}
	folders, err := os.ReadDir("../../internal")
	testenv.Check(t, err)
	for _, folder := range folders {
		if stated[folder.Name()] == 0 && folder.Name() != "testutil" {
			t.Errorf("trusted-path.md has no row for %s", folder.Name())
		}
	}
}
