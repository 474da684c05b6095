package wasi

import (
	"encoding/binary"

	"github.com/berm-sandbox/berm/internal/base/wasmcache"
)

// Sections of a module.
const (
	customSection = 0
	memorySection = 5
	codeSection   = 10
	dataSection   = 11
	countSection  = 12 // of data segments; it is there if the code names any
)

const pageSize = 64 << 10

// A reader takes apart a module that has been validated.
type reader []byte

func (r *reader) take(n uint64) []byte {
	taken := (*r)[:n]
	*r = (*r)[n:]
	return taken
}

func (r *reader) number() uint64 {
	v, n := binary.Uvarint(*r)
	r.take(uint64(n))
	return v
}

// split parts a valid module into its outline, which lacks its custom sections and
// the bodies of its functions, and, where it can, the memory that it starts with.
func split(source []byte) (outline, memory []byte) {
	outline = []byte(header)
	var memorySize uint64
	named := false
	for r := reader(source[len(header):]); len(r) > 0; {
		id := r.take(1)[0]
		content := r.take(r.number())
		switch section := reader(content); id {
		case customSection:
			continue
		case memorySection:
			if section.number() == 1 {
				section.take(1) // says whether a maximum follows
				memorySize = section.number() * pageSize
			}
		case countSection:
			named = true
		case codeSection:
			count := section.number()
			content = binary.AppendUvarint(nil, count)
			for range count {
				content = append(content, "\x03\x00\x00\x0b"...) // three bytes: no locals, unreachable, end
			}
		case dataSection:
			if rest, laidOut, ok := layOut(section, min(memorySize, wasmcache.MaxSize), named); ok {
				content, memory = rest, laidOut
			}
		}
		outline = append(binary.AppendUvarint(append(outline, id), uint64(len(content))), content...)
	}
	return outline, memory
}

// layOut applies a data section, and returns what is left of it. Go's has tens of
// thousands of segments. It gives up on one that isn't at a plain address below limit.
func layOut(r reader, limit uint64, keepCount bool) (rest, memory []byte, ok bool) {
	const active, passive, i32Const, end = 0, 1, 0x41, 0x0b
	count := r.number()
	rest = binary.AppendUvarint(nil, count)
	for range count {
		switch r.number() {
		case passive:
			data := r.take(r.number())
			rest = append(binary.AppendUvarint(append(rest, passive), uint64(len(data))), data...)
		case active:
			if r.take(1)[0] != i32Const {
				return nil, nil, false
			}
			// The address is signed, so the top bit of its last byte makes it a huge one.
			_, n := binary.Uvarint(r)
			if r[n-1]&0x40 != 0 || r[n] != end {
				return nil, nil, false
			}
			at := r.number()
			r.take(1)
			data := r.take(r.number())
			top := at + uint64(len(data))
			if top > limit {
				return nil, nil, false
			}
			memory = append(memory, make([]byte, max(int(top)-len(memory), 0))...)
			copy(memory[at:], data)
			rest = append(rest, active, i32Const, 0, end, 0)
		default:
			return nil, nil, false
		}
	}
	if !keepCount {
		rest = []byte{0}
	}
	return rest, memory, true
}
