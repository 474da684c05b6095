package wasi

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berm-sandbox/berm/internal/base/wasmcache"
)

// A compiled module is a folder. wazero decodes and validates all of a module even
// when its cache has the code, and that takes longer than the rest of a start. So it
// is given an outline, and the code and data are mapped.
const (
	outlineFile = "outline.wasm"
	cacheDir    = "cache" // wazero's, with an entry with no functions for the outline
	codeFile    = "code"
	startsFile  = "starts"
	memoryFile  = "memory"
)

// Compile checks a module, and fills a new folder with what [RunCompiled] needs of it.
func Compile(name string, r io.Reader, dir string) error {
	whole := dir + ".whole"
	_, source, err := loadChecked(name, r, whole)
	if err != nil {
		return err
	}
	outline, memory := split(source)
	if _, err := load(outline, filepath.Join(dir, cacheDir)); err != nil {
		return fmt.Errorf("compiling the outline of %s: %w", name, err)
	}
	from, _ := filepath.Glob(whole + "/*/*")
	to, _ := filepath.Glob(filepath.Join(dir, cacheDir, "*/*"))
	if len(from) != 1 || len(to) != 1 {
		return errLayout
	}
	entry, err := os.ReadFile(from[0])
	if err != nil {
		return err
	}
	left, code, starts, err := extractCode(entry)
	err = errors.Join(err, os.Remove(from[0]), os.WriteFile(to[0], left, 0o644))
	for name, content := range map[string][]byte{outlineFile: outline, codeFile: code, startsFile: starts, memoryFile: memory} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return err
}

// RunCompiled runs what [Compile] made. The folder must be read-only: on another kind
// of processor wazero then fails to add an entry, and the module is compiled afresh.
func RunCompiled(dir string, args []string) error {
	p, err := loadCompiled(dir)
	if err != nil {
		return runFile(filepath.Join(dir, wasmcache.SourceFile), args)
	}
	return p.run(args)
}

func loadCompiled(dir string) (*program, error) {
	outline, err := os.ReadFile(filepath.Join(dir, outlineFile))
	if err != nil {
		return nil, err
	}
	p, err := load(outline, filepath.Join(dir, cacheDir))
	if err != nil {
		return nil, err
	}
	starts, err := os.ReadFile(filepath.Join(dir, startsFile))
	if err != nil {
		return nil, err
	}
	if p.memory, err = os.Open(filepath.Join(dir, memoryFile)); err != nil {
		return nil, err
	}
	return p, attachCode(p.module, filepath.Join(dir, codeFile), starts)
}
