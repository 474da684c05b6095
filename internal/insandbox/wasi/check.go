package wasi

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/wasmcache"
)

const (
	header  = "\x00asm\x01\x00\x00\x00"
	rebuild = "Build it as a command for WASI preview 1 (GOOS=wasip1, or the target wasm32-wasip1)."
	native  = "Or run a native build of it, on another tier."
)

// loadChecked is like load, but says in a user's terms why a module can't run.
func loadChecked(name string, r io.Reader, cachePath string) (*program, []byte, error) {
	unfit := func(why string, remedies ...string) (*program, []byte, error) {
		return nil, nil, &Exit{statusUnfit, errhint.With(errors.New(name+" "+why), remedies...)}
	}
	binary, err := io.ReadAll(io.LimitReader(r, wasmcache.MaxSize+1))
	switch {
	case err != nil:
		return unfit("can't be read: " + err.Error())
	case len(binary) > wasmcache.MaxSize:
		return unfit(wasmcache.TooLarge)
	case bytes.HasPrefix(bytes.TrimSpace(binary), []byte("(module")):
		return unfit("is in WebAssembly's text format.", "Convert it first, as with wat2wasm.")
	case !bytes.HasPrefix(binary, []byte(header[:4])):
		return unfit("is not a WebAssembly module, and this sandbox runs it as one.")
	case len(binary) >= len(header) && binary[6] == 1:
		return unfit("is a component (WASI preview 2 or later), and berm runs core modules.", rebuild)
	}
	p, err := load(binary, cachePath)
	if err != nil && (strings.Contains(err.Error(), "shared memory") || strings.Contains(err.Error(), "threads")) {
		return unfit("needs threads, which WASI preview 1 doesn't have.", rebuild, native)
	} else if err != nil {
		return unfit("is damaged, or uses a feature that berm's runtime lacks: " + err.Error())
	}
	if isRuby(p.module) {
		return p, binary, nil
	}
	if missing := p.missingImports(); len(missing) > 0 {
		return unfit(fmt.Sprintf("needs %s, which WASI preview 1 doesn't have%s.", listSome(missing), guessCause(missing)), rebuild, native)
	}
	if p.module.ExportedFunctions()["_start"] == nil {
		return unfit("is a library, not a program: it has no _start function.", rebuild)
	}
	return p, binary, nil
}

func (p *program) missingImports() (missing []string) {
	have := p.runtime.Module(wasi_snapshot_preview1.ModuleName).ExportedFunctionDefinitions()
	for _, f := range p.module.ImportedFunctions() {
		if from, name, _ := f.Import(); from != wasi_snapshot_preview1.ModuleName || have[name] == nil {
			missing = append(missing, from+"."+name)
		}
	}
	for _, m := range p.module.ImportedMemories() {
		from, name, _ := m.Import()
		missing = append(missing, from+"."+name)
	}
	return missing
}

func listSome(names []string) string {
	const few = 3
	list := fmt.Sprintf("%.200s", strings.Join(names[:min(len(names), few)], ", "))
	if len(names) > few {
		list += fmt.Sprintf(" and %d more", len(names)-few)
	}
	return list
}

// guessCause says what a module was built for, if its imports show that.
func guessCause(missing []string) string {
	all := strings.Join(missing, " ")
	for _, sign := range [][2]string{
		{"gojs.", "it was built for a browser, with GOOS=js"}, {"wbindgen", "it was built for JavaScript"},
		{"emscripten", "it was built by Emscripten, for JavaScript"}, {"wasix", "it was built for WASIX"},
		{"thread-spawn", "that is for threads"}, {"sock_", "that is for the network"},
	} {
		if strings.Contains(all, sign[0]) {
			return ": " + sign[1]
		}
	}
	return ""
}
