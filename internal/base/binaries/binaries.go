// Package binaries finds the programs that berm starts. They are apart from it so
// that a task pays for no library that it doesn't use. It trusts the caller's PATH.
package binaries

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/errhint"
)

// A Program is the file name of one.
type Program string

// The programs that `make build` puts beside berm.
const (
	Guest   Program = "berm-guest"
	WASM    Program = "berm-wasm"
	Image   Program = "berm-image"
	Gateway Program = "berm-gateway"
	Service Program = "berm-service"
	Kube    Program = "berm-kube"
	Probe   Program = "berm-probe"
	Runsc   Program = "runsc"
)

// The monitors of virtual machines, which are installed apart from berm.
const (
	Firecracker Program = "firecracker"
	QEMU        Program = "qemu-system-x86_64"
)

// Variable is the name of the variable that says where p is.
func (p Program) Variable() string {
	name, _, _ := strings.Cut(strings.TrimPrefix(string(p), "berm-"), "-")
	return "BERM_" + strings.ToUpper(name)
}

// Remedy is what to do when p can't be found.
func (p Program) Remedy() string {
	return fmt.Sprintf("`make build` and berm's packages put %s beside berm. Keep the two together, with berm or a link to it on PATH, or name it in %s.", p, p.Variable())
}

// Candidates returns the absolute path that p's variable gives or, failing that,
// the copy beside berm and then the one on PATH. There is at least one, or an error.
// For a program that uses the Go API, berm is itself or else the one on PATH.
func (p Program) Candidates() ([]string, error) {
	if given := os.Getenv(p.Variable()); given != "" {
		abs, err := filepath.Abs(given)
		if err == nil {
			abs, err = exec.LookPath(abs)
		}
		if err != nil {
			return nil, fmt.Errorf("%s names %q, which is not a program", p.Variable(), given)
		}
		return []string{abs}, nil
	}
	var found []string
	for _, find := range []func() (string, error){os.Executable, installed} {
		if berm, err := find(); err == nil {
			if beside, err := exec.LookPath(filepath.Join(filepath.Dir(berm), string(p))); err == nil {
				found = append(found, beside)
				break
			}
		}
	}
	// berm's own programs must match it. Only runsc may be better elsewhere.
	if found == nil || p == Runsc {
		if onPath, err := exec.LookPath(string(p)); err == nil {
			found = append(found, onPath)
		}
	}
	if found == nil {
		return nil, errors.New(string(p) + " was not found")
	}
	return found, nil
}

// installed returns the berm on PATH. An installation has only a link there, to the folder with the rest.
func installed() (string, error) {
	link, err := exec.LookPath("berm")
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(link)
}

// Find returns the first of p's candidates, or an error with the remedy.
func (p Program) Find() (string, error) {
	found, err := p.Candidates()
	if err != nil {
		return "", errhint.With(err, p.Remedy())
	}
	return found[0], nil
}
