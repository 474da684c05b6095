package wasi

import (
	"fmt"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

// A reservation is a program's memory at its largest. Only the pages that it
// touches count against the limit, and growing copies nothing.
type reservation []byte

func reserve(_, largest uint64) experimental.LinearMemory {
	all, err := unix.Mmap(-1, 0, max(int(largest), 1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		panic(fmt.Errorf("reserving %d bytes of address space: %w", largest, err))
	}
	return reservation(all)
}

func (r reservation) Reallocate(size uint64) []byte { return r[:size:size] }

// Free does nothing, as the process is about to end.
func (r reservation) Free() {}
