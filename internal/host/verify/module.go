package verify

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// The WASM tier runs no native program, so there each attempt is a module of a few WASI calls.
const moduleName = "probe.wasm"

// A module that is refused exits with this, plus WASI's errno.
const refusedBase = 150

// The module's imports, in order, with the types of their parameters: i is i32, and I is i64.
var imports = []struct{ name, params string }{{"proc_exit", "i"}, {"path_symlink", "iiiii"}, {"path_open", "iiiiiIIii"},
	{"fd_read", "iiii"}, {"fd_write", "iiii"}, {"environ_sizes_get", "ii"}, {"environ_get", "ii"}, {"poll_oneoff", "iiii"}}

const (
	procExit = iota
	pathSymlink
	pathOpen
	fdRead
	fdWrite
	environSizesGet
	environGet
	pollOneoff
)

// The module's memory. The iovec at 0 is of the buffer, and constants follow atSpare.
const (
	atLength, atFile, atSpare = 4, 8, 16
	atPointers                = 32 << 10
	atBuffer, bufferSize      = 64 << 10, 1 << 20
)

// Descriptors, and an argument that stands for the file that was opened.
const stdout, workingDir, opened = 1, 3, -1

type assembly struct {
	code, data []byte
	memory     int
}

// assemble returns a module that does what the probe would with these arguments.
func assemble(args []string) ([]byte, error) {
	a := &assembly{data: make([]byte, 64), memory: atBuffer + bufferSize}
	binary.LittleEndian.PutUint32(a.data, atBuffer)
	binary.LittleEndian.PutUint32(a.data[atLength:], bufferSize)
	number := func(i int) int { n, _ := strconv.Atoi(args[i]); return n }
	switch args[0] {
	case "read":
		binary.LittleEndian.PutUint32(a.data[atLength:], probespec.ReadLimit)
		a.open(args[1], false)
		a.call(fdRead, opened, 0, 1, atLength)
		a.pour(stdout, 1)
	case "write":
		a.open(args[1], true)
	case "fill":
		a.open(args[1], true)
		a.pour(opened, number(2))
	case "flood":
		a.pour(stdout, number(1))
	case "env":
		a.call(environSizesGet, atSpare, atLength)
		a.call(environGet, atPointers, atBuffer)
		a.pour(stdout, 1)
	case "hold":
		a.memory += number(1) << 20
		a.code = slices.Concat(a.code, constant('i', atBuffer), constant('i', 1), constant('i', number(1)<<20), []byte{0xfc, 0x0b, 0}) // memory.fill
		a.sleep(number(2))
	case "sleep":
		a.sleep(number(1))
	default:
		return nil, fmt.Errorf("a module can't %s", args[0])
	}
	return a.encode(), nil
}

// open goes through a link, which leads out of WASI's folders, so that it is the jail that is tried.
func (a *assembly) open(name string, create bool) {
	if path.IsAbs(name) {
		target := strings.Repeat("../", 32) + name[1:]
		name = "link-" + rand.Text()
		a.push(pathSymlink, a.place(target), len(target), workingDir, a.place(name), len(name))
		a.code = append(a.code, 0x04, 0x40, 0x00, 0x0b) // if, unreachable, end: this failing is no refusal
	}
	const followLinks, rightToRead, rightToWrite = 1, 1 << 1, 1 << 6
	flags, rights := 0, rightToRead
	if create {
		flags, rights = 1, rightToWrite
	}
	a.call(pathOpen, workingDir, followLinks, a.place(name), len(name), flags, rights, 0, 0, atFile)
}

func (a *assembly) pour(fd, times int) {
	for range times {
		a.call(fdWrite, fd, 0, 1, atSpare)
	}
}

func (a *assembly) sleep(ms int) {
	subscription := make([]byte, 48)
	binary.LittleEndian.PutUint64(subscription[24:], uint64(ms)*1e6)
	a.call(pollOneoff, a.place(string(subscription)), atBuffer, 1, atSpare)
}

func (a *assembly) place(text string) (address int) {
	a.data = append(a.data, text...)
	return len(a.data) - len(text)
}

// push calls an import, and leaves its errno on the stack.
func (a *assembly) push(function int, args ...int) {
	for i, arg := range args {
		if arg == opened {
			a.code = slices.Concat(a.code, constant('i', atFile), []byte{0x28, 2, 0}) // i32.load
		} else {
			a.code = append(a.code, constant(imports[function].params[i], arg)...)
		}
	}
	a.code = append(a.code, 0x10, byte(function))
}

// call exits if the import fails.
func (a *assembly) call(function int, args ...int) {
	a.push(function, args...)
	// local.tee, if, local.get, the constant, i32.add, call, end
	a.code = slices.Concat(a.code, []byte{0x22, 0, 0x04, 0x40, 0x20, 0}, constant('i', refusedBase), []byte{0x6a, 0x10, procExit, 0x0b})
}

// constant pushes n, which isn't negative.
func constant(kind byte, n int) []byte {
	code := binary.AppendUvarint([]byte{map[byte]byte{'i': 0x41, 'I': 0x42}[kind]}, uint64(n))
	if last := &code[len(code)-1]; *last&0x40 != 0 { // that bit would be the sign
		*last |= 0x80
		code = append(code, 0)
	}
	return code
}

func (a *assembly) encode() []byte {
	sized := func(parts ...[]byte) []byte {
		whole := slices.Concat(parts...)
		return append(binary.AppendUvarint(nil, uint64(len(whole))), whole...)
	}
	start := byte(len(imports)) // as a function, and as a type
	types, imported := []byte{start + 1}, []byte{start}
	for i, f := range imports {
		results := []byte{1, 0x7f}
		if i == procExit {
			results = []byte{0}
		}
		types = slices.Concat(types, []byte{0x60}, sized([]byte(strings.NewReplacer("i", "\x7f", "I", "\x7e").Replace(f.params))), results)
		imported = slices.Concat(imported, sized([]byte("wasi_snapshot_preview1")), sized([]byte(f.name)), []byte{0, byte(i)})
	}
	return slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		[]byte{1}, sized(types, []byte{0x60, 0, 0}),
		[]byte{2}, sized(imported),
		[]byte{3}, sized([]byte{1, start}),
		[]byte{5}, sized(binary.AppendUvarint([]byte{1, 0}, uint64(a.memory>>16))),
		[]byte{7}, sized([]byte{2}, sized([]byte("_start")), []byte{0, start}, sized([]byte("memory")), []byte{2, 0}),
		[]byte{10}, sized([]byte{1}, sized([]byte{1, 1, 0x7f}, a.code, []byte{0x0b})),
		[]byte{11}, sized([]byte{1, 0}, constant('i', 0), []byte{0x0b}, sized(a.data)))
}

// fromModule words a module's refusal as the probe would.
func fromModule(o outcome) outcome {
	if errno := o.ExitCode - refusedBase; o.Reason == sandbox.Exited && errno > 0 {
		o.ExitCode, o.stderr = probespec.Refused, fmt.Sprintf("%s: WASI's error %d", map[int]string{2: "EACCES", 44: "ENOENT", 69: "EROFS"}[errno], errno)
	}
	return o
}
