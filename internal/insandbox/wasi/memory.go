package wasi

import (
	"fmt"
	"os"
	"unsafe"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

// A reservation is a program's memory at its largest. Only the pages that it
// touches count against the limit, and growing copies nothing.
type reservation []byte

func (p *program) reserve(_, largest uint64) experimental.LinearMemory {
	all, err := unix.Mmap(-1, 0, max(int(largest), 1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err == nil && p.memory != nil {
		err = mapOver(all, p.memory)
	}
	if err != nil {
		panic(fmt.Errorf("reserving %d bytes of address space: %w", largest, err))
	}
	return reservation(all)
}

func mapOver(memory []byte, f *os.File) error {
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	size := min(int(info.Size()), len(memory))
	_, err = unix.MmapPtr(int(f.Fd()), 0, unsafe.Pointer(&memory[0]), uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_FIXED)
	return err
}

func (r reservation) Reallocate(size uint64) []byte { return r[:size:size] }

// Free does nothing, as the process is about to end.
func (r reservation) Free() {}
