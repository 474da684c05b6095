package wasi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/berm-sandbox/berm/internal/module"
)

// wazero decodes and validates all of a module even when it has the code in its
// cache, and that takes longer than the rest of a start. So the code is filed as
// that of the module's outline, which is the module with its functions emptied.
const (
	outlineFile = "outline.wasm"
	codeDir     = "code"
)

// Compile checks a module, and fills a new folder with what [RunCompiled] needs of it.
func Compile(name string, r io.Reader, dir string) error {
	whole := dir + ".whole"
	_, source, err := loadChecked(name, r, whole)
	if err != nil {
		return err
	}
	outline := outlineOf(source)
	if _, err := load(outline, filepath.Join(dir, codeDir)); err != nil {
		return fmt.Errorf("compiling the outline of %s: %w", name, err)
	}
	code, _ := filepath.Glob(whole + "/*/*")
	place, _ := filepath.Glob(filepath.Join(dir, codeDir, "*/*"))
	if len(code) != 1 || len(place) != 1 {
		return errors.New("wazero's cache is not laid out as berm expects")
	}
	return errors.Join(os.Rename(code[0], place[0]), os.WriteFile(filepath.Join(dir, outlineFile), outline, 0o644))
}

// RunCompiled runs what [Compile] made. The folder must be read-only.
func RunCompiled(dir string, args []string) error {
	// Nearly all that loading allocates is kept.
	usual := debug.SetGCPercent(-1)
	outline, err := os.ReadFile(filepath.Join(dir, outlineFile))
	var p *program
	if err == nil {
		p, err = load(outline, filepath.Join(dir, codeDir))
	}
	debug.SetGCPercent(usual)
	if err != nil { // as on another kind of processor, for which it can't add code
		return runFile(filepath.Join(dir, module.SourceFile), args)
	}
	return p.run(args)
}

// outlineOf drops a valid module's custom sections and the bodies of its functions.
func outlineOf(source []byte) []byte {
	const custom, code = 0, 10
	outline := []byte(header)
	for rest := source[len(header):]; len(rest) > 0; {
		id := rest[0]
		size, n := binary.Uvarint(rest[1:])
		content := rest[1+n:][:size]
		rest = rest[1+n+len(content):]
		switch id {
		case custom:
			continue
		case code:
			count, _ := binary.Uvarint(content)
			content = binary.AppendUvarint(nil, count)
			for range count {
				content = append(content, "\x03\x00\x00\x0b"...) // three bytes: no locals, unreachable, end
			}
		}
		outline = append(binary.AppendUvarint(append(outline, id), uint64(len(content))), content...)
	}
	return outline
}
