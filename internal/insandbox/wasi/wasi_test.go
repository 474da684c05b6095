package wasi

import (
	"bytes"
	"encoding/binary"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") // the flags are rapid's own
	_ = flag.Set("rapid.checks", "300")                                      // -short runs a fifth of them
	os.Exit(m.Run())
}

func sized(b ...byte) []byte { return append(binary.AppendUvarint(nil, uint64(len(b))), b...) }

func section(id byte, content ...byte) []byte { return append([]byte{id}, sized(content...)...) }

// constant is i32.const, padded to five bytes as linkers write it, or as short as it can be.
func constant(n int32, padded bool) []byte {
	b := []byte{0x41}
	for ; len(b) < 5 && (padded || n < -64 || n > 63); n >>= 7 {
		b = append(b, byte(n)|0x80)
	}
	return append(b, byte(n)&0x7f)
}

// anyModule has one page of memory and some data. Its _start stores 42, and copies in
// the first passive segment, if there is one.
func anyModule(t *rapid.T) []byte {
	count := rapid.IntRange(0, 6).Draw(t, "segments")
	data, passive := []byte{byte(count)}, -1
	body := slices.Concat([]byte{0}, constant(9000, false), constant(42, false), []byte{0x3a, 0, 0})
	for i := range count {
		content := rapid.SliceOfN(rapid.Byte(), 0, 40).Draw(t, "content")
		if rapid.IntRange(0, 4).Draw(t, "kind") == 0 {
			if data = append(data, 1); passive < 0 {
				passive = i
				body = slices.Concat(body, constant(20, false), constant(0, false), constant(int32(len(content)), false), []byte{0xfc, 8, byte(i), 0})
			}
		} else {
			at := rapid.OneOf(rapid.Int32Range(0, 200), rapid.Int32Range(-1, pageSize+1)).Draw(t, "address")
			data = slices.Concat(data, []byte{0}, constant(at, rapid.Bool().Draw(t, "padded")), []byte{0x0b})
		}
		data = append(data, sized(content...)...)
	}
	var dataCount []byte
	if passive >= 0 {
		dataCount = section(countSection, byte(count))
	}
	return slices.Concat([]byte(header), section(1, 1, 0x60, 0, 0), section(3, 1, 0), section(memorySection, 1, 0, 1),
		section(7, slices.Concat([]byte{1}, sized([]byte("_start")...), []byte{0, 0})...), dataCount,
		section(codeSection, append([]byte{1}, sized(append(body, 0x0b)...)...)...), section(dataSection, data...),
		section(customSection, append(sized([]byte("note")...), 1, 2, 3)...))
}

func TestACompiledModuleEndsAsTheModuleDoes(t *testing.T) {
	t.Parallel()
	ran := 0
	rapid.Check(t, func(rt *rapid.T) {
		source, dir := anyModule(rt), filepath.Join(t.TempDir(), "m")
		whole, _, err := loadChecked("m", bytes.NewReader(source), "")
		if compileErr := Compile("m", bytes.NewReader(source), dir); (err == nil) != (compileErr == nil) {
			rt.Fatalf("loading gave %v, and compiling %v", err, compileErr)
		} else if err != nil {
			return
		}
		compiled, err := loadCompiled(dir)
		if err != nil {
			rt.Fatal(err)
		}
		defer compiled.memory.Close()
		final := func(p *program) []byte {
			ctx := experimental.WithMemoryAllocator(t.Context(), experimental.MemoryAllocatorFunc(p.reserve))
			m, err := p.runtime.InstantiateModule(ctx, p.module, wazero.NewModuleConfig())
			if err != nil { // a segment is out of bounds
				return nil
			}
			memory, _ := m.Memory().Read(0, pageSize)
			return memory
		}
		want := final(whole)
		if !bytes.Equal(final(compiled), want) {
			rt.Fatal("their memories differ")
		}
		if want != nil && want[9000] == 42 {
			ran++
		}
	})
	if ran < 20 {
		t.Errorf("only %d modules ran", ran)
	}
}
