package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/audit"
	"github.com/berm-sandbox/berm/internal/hint"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/module"
	"github.com/berm-sandbox/berm/internal/plain"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/secret"
	"github.com/berm-sandbox/berm/internal/tier"
	"github.com/berm-sandbox/berm/internal/tree"
)

const maxMounts = 64

// private lists the host paths that no sandbox may read or write.
type private []privatePath

type privatePath struct{ path, what string }

func findPrivate(home string, p *policy.Policy) private {
	list := private{{resolve(home), "berm's state folder"}}
	list = append(list, privatePath{audit.KeyPath(list[0].path), "berm's signing key"}, privatePath{secret.KeyPath(list[0].path), "berm's key for tokens"},
		privatePath{filepath.Join(list[0].path, "server.seed"), "the seed of berm's own keys"})
	for _, file := range p.SecretFiles() {
		list = append(list, privatePath{resolve(file), "a secret's file"})
	}
	return list
}

// resolve makes name absolute, and follows links as far as it exists.
func resolve(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil && filepath.IsAbs(resolved) {
		return resolved
	}
	if !filepath.IsAbs(name) {
		if dir, err := os.Getwd(); err == nil {
			return resolve(dir + "/" + name)
		}
	}
	name = filepath.Clean(name)
	if dir := filepath.Dir(name); dir != name {
		return filepath.Join(resolve(dir), filepath.Base(name))
	}
	return name
}

func within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// reallyWithin is like within, but isn't fooled by a bind mount's other name.
func reallyWithin(name, dir string) bool {
	want, err := os.Stat(dir)
	for at := name; err == nil; at = filepath.Dir(at) {
		if info, err := os.Stat(at); err == nil && os.SameFile(info, want) {
			return true
		}
		if at == "/" {
			break
		}
	}
	return within(name, dir)
}

// checkOutside refuses a resolved path that is private.
func (list private) checkOutside(name string, within func(name, dir string) bool) error {
	for _, p := range list {
		if within(name, p.path) {
			return fmt.Errorf("it is, or is in, %s", p.what)
		}
	}
	return nil
}

// checkApart also refuses a folder that holds something private.
func (list private) checkApart(name string, within func(name, dir string) bool) error {
	if err := list.checkOutside(name, within); err != nil {
		return err
	}
	for _, p := range list {
		if within(p.path, name) {
			return fmt.Errorf("it holds %s, %s", p.what, plain.Line(p.path))
		}
	}
	return nil
}

// checkFile refuses an open file that is private, by whatever name it was found.
func (list private) checkFile(f *os.File) error {
	info, err := f.Stat()
	for _, p := range list {
		if other, statErr := os.Stat(p.path); err == nil && statErr == nil && os.SameFile(info, other) {
			return fmt.Errorf("it is %s", p.what)
		}
	}
	return err
}

func (list private) checkImage(im *image.Image) error {
	for _, shown := range append([]string{im.Layer}, im.Shared...) {
		if err := list.checkApart(shown, within); err != nil {
			return hint.With(fmt.Errorf("every sandbox can read %s, and %w", shown, err), "Move that elsewhere. BERM_HOME names the state folder.")
		}
	}
	return nil
}

// checkMounts returns the mounts as a tier wants them, outer ones first.
func (list private) checkMounts(given []tier.Mount) ([]tier.Mount, error) {
	if len(given) > maxMounts {
		return nil, fmt.Errorf("there are %d mounts, and the limit is %d", len(given), maxMounts)
	}
	var mounts []tier.Mount
	for _, m := range given {
		checked := tier.Mount{Host: resolve(m.Host), Guest: path.Clean(guestPath(m.Guest))}
		if err := list.checkMount(checked, mounts); err != nil {
			return nil, fmt.Errorf("can't mount %s at %s: %w", plain.Line(m.Host), plain.Line(checked.Guest), err)
		}
		mounts = append(mounts, checked)
	}
	slices.SortFunc(mounts, func(a, b tier.Mount) int { return strings.Compare(a.Guest, b.Guest) })
	return mounts, nil
}

func (list private) checkMount(m tier.Mount, others []tier.Mount) error {
	info, err := os.Stat(m.Host)
	if err != nil {
		return tree.Cause(err)
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return errors.New("only a folder or a regular file can be mounted")
	}
	for _, kernel := range []string{"/proc", "/sys", "/dev"} {
		if within(m.Guest, kernel) || within(m.Host, kernel) && !within(m.Host, "/dev/shm") {
			return fmt.Errorf("%s is the kernel's", kernel)
		}
	}
	if strings.HasPrefix(m.Guest, module.Prefix) { // the guest's own files in gVisor start so too
		return errors.New("that name is berm's")
	}
	if within(image.Home, m.Guest) || m.Guest == "/etc" || m.Guest == "/etc/passwd" || m.Guest == "/usr" {
		return errors.New("it would hide what the sandbox needs; choose a path such as /data")
	}
	if slices.ContainsFunc(others, func(o tier.Mount) bool { return o.Guest == m.Guest }) {
		return errors.New("another mount is there")
	}
	return list.checkApart(m.Host, reallyWithin)
}

// guestPath makes a path in the sandbox absolute. A trailing slash stays.
func guestPath(name string) string {
	if !path.IsAbs(name) {
		name = image.Home + "/" + name
	}
	if clean := path.Clean(name); clean == "/" || !strings.HasSuffix(name, "/") {
		return clean
	}
	return path.Clean(name) + "/"
}
