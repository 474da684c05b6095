package hostcopy

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

// Private lists the host paths that no sandbox may read or write.
type Private []PrivatePath

// A PrivatePath is a resolved path that copies must keep out of, with its description.
type PrivatePath struct{ Path, What string }

// Resolve makes name absolute, and follows links as far as it exists.
func Resolve(name string) string {
	if runtime.GOOS == "windows" { // where \dir and C:dir are relative too
		name, _ = filepath.Abs(name)
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil && filepath.IsAbs(resolved) {
		return resolved
	}
	if !filepath.IsAbs(name) {
		if dir, err := os.Getwd(); err == nil {
			return Resolve(dir + "/" + name)
		}
	}
	name = filepath.Clean(name)
	if dir := filepath.Dir(name); dir != name {
		return filepath.Join(Resolve(dir), filepath.Base(name))
	}
	return name
}

// Within reports whether a resolved path is dir, or is in it.
func Within(name, dir string) bool {
	const slash = string(filepath.Separator)
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, slash)+slash)
}

// WithinByInode is like Within, but isn't fooled by a bind mount's other name.
func WithinByInode(name, dir string) bool {
	want, err := os.Stat(dir)
	for at := name; err == nil; at = filepath.Dir(at) {
		if info, err := os.Stat(at); err == nil && os.SameFile(info, want) {
			return true
		}
		if at == filepath.Dir(at) {
			break
		}
	}
	return Within(name, dir)
}

// CheckOutside refuses a resolved path that is private.
func (list Private) CheckOutside(name string, within func(name, dir string) bool) error {
	for _, p := range list {
		if within(name, p.Path) {
			return fmt.Errorf("it is, or is in, %s", p.What)
		}
	}
	return nil
}

// CheckApart also refuses a folder that holds something private.
func (list Private) CheckApart(name string, within func(name, dir string) bool) error {
	if err := list.CheckOutside(name, within); err != nil {
		return err
	}
	for _, p := range list {
		if within(p.Path, name) {
			return fmt.Errorf("it holds %s, %s", p.What, termsafe.Line(p.Path))
		}
	}
	return nil
}

// CheckFile refuses an open file that is private, by whatever name it was found.
func (list Private) CheckFile(f *os.File) error {
	info, err := f.Stat()
	for _, p := range list {
		if other, statErr := os.Stat(p.Path); err == nil && statErr == nil && os.SameFile(info, other) {
			return fmt.Errorf("it is %s", p.What)
		}
	}
	return err
}
