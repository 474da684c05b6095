package wasi

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// checkedWazero is the release whose cache format and fields native.go was checked against.
const checkedWazero = "v1.12.0"

// A change of layout that still decodes could run the wrong machine code, which no test is sure to catch.
func TestWazeroIsTheReleaseThatWasChecked(t *testing.T) {
	t.Parallel()
	mod, err := os.ReadFile("../../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(mod), "github.com/tetratelabs/wazero "+checkedWazero+"\n") {
		t.Errorf("wazero is no longer %s. Compare native.go with its internal/engine/wazevo (engine_cache.go and compiledModule), "+
			"run BenchmarkLoad to see whether the file is still worth having, and then update checkedWazero.", checkedWazero)
	}
}

// BenchmarkLoad compares the loading of a compiled module with what wazero's public API offers, which is its
// own cache. The module is Go's hello world, or the file in BERM_BENCH_MODULE.
func BenchmarkLoad(b *testing.B) {
	dir, module := b.TempDir(), os.Getenv("BERM_BENCH_MODULE")
	if module == "" {
		module = filepath.Join(dir, "hello.wasm")
		build := exec.CommandContext(b.Context(), "go", "build", "-o", module, "../../../test/bench/hello")
		build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
		if out, err := build.CombinedOutput(); err != nil {
			b.Fatal(err, string(out))
		}
	}
	source, err := os.ReadFile(module)
	if err != nil {
		b.Fatal(err)
	}
	if err := Compile("m", bytes.NewReader(source), dir+"/mapped"); err != nil {
		b.Fatal(err)
	}
	if _, err := load(source, dir+"/public"); err != nil {
		b.Fatal(err)
	}
	for name, open := range map[string]func() (*program, error){
		"mapped": func() (*program, error) { return loadCompiled(dir + "/mapped") },
		"public": func() (*program, error) { return load(source, dir+"/public") },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				p, err := open()
				if err != nil {
					b.Fatal(err)
				}
				p.memory.Close()
				p.runtime.Close(b.Context())
			}
		})
	}
}
