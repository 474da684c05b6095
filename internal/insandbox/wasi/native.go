package wasi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"unsafe"

	"github.com/tetratelabs/wazero"
	"golang.org/x/sys/unix"
)

// wazero copies machine code from its cache into fresh memory: 9 MB for Go's hello
// world, which takes as long as starting a sandbox. Mapped instead, it costs what is
// used of it, and sandboxes share it. wazero has no way to ask for that, so this file
// knows its cache's format and two of its fields. The tests fail if those change.

var errLayout = errors.New("wazero's compiled modules are not laid out as berm expects")

// extractCode takes the machine code, and where each function starts in it, out of an
// entry of wazero's cache. What is left is a valid entry with no functions.
func extractCode(entry []byte) (left, code, starts []byte, err error) {
	const magic, checksum = "WAZEVO", 4
	r := bytes.NewBuffer(entry)
	take := func(n uint64) []byte {
		if n > uint64(r.Len()) {
			err = errLayout
			return make([]byte, 8)
		}
		return r.Next(int(n))
	}
	if string(take(uint64(len(magic)))) != magic {
		return nil, nil, nil, errLayout
	}
	take(uint64(take(1)[0])) // wazero's version
	head := entry[:len(entry)-r.Len()]
	starts = take(8 * uint64(binary.LittleEndian.Uint32(take(4))))
	if code = take(binary.LittleEndian.Uint64(take(8))); len(code) > 0 {
		take(checksum)
	}
	return slices.Concat(head, make([]byte, 4+8), r.Bytes()), code, starts, err
}

// attachCode gives a module that was loaded from a cache entry with no functions its code.
func attachCode(m wazero.CompiledModule, codeFile string, starts []byte) (err error) {
	code, err := mapCode(codeFile)
	if err != nil {
		return err
	}
	offsets := make([]int, len(starts)/8)
	for i := range offsets {
		offsets[i] = int(binary.LittleEndian.Uint64(starts[8*i:]))
	}
	defer func() {
		if recover() != nil {
			err = errLayout
		}
	}()
	field := func(v reflect.Value, name string) reflect.Value {
		f := v.Elem().FieldByName(name)
		return reflect.NewAt(f.Type(), unsafe.Pointer(f.UnsafeAddr())).Elem()
	}
	outer := reflect.ValueOf(m)
	engine, id := field(outer, "compiledEngine").Elem(), field(field(outer, "module"), "ID")
	inner := field(engine, "compiledModules").MapIndex(id)
	field(inner, "executable").Set(reflect.ValueOf(code))
	field(inner, "functionOffsets").Set(reflect.ValueOf(offsets))
	return nil
}

func mapCode(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	const runnable = unix.PROT_READ | unix.PROT_EXEC
	code, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), runnable, unix.MAP_PRIVATE)
	if !errors.Is(err, unix.EPERM) {
		return code, err
	}
	// The state folder's filesystem is noexec.
	if code, err = unix.Mmap(-1, 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return nil, err
	}
	_, err = io.ReadFull(f, code)
	return code, errors.Join(err, unix.Mprotect(code, runnable))
}
