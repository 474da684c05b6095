package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"
)

const gzipMagic = "\x1f\x8b"

// bare returns the ELF file in a bzImage. Firecracker takes nothing else, and a
// kernel that unpacks itself does so at every boot.
func bare(content []byte) (_ []byte, err error) {
	// These are offsets in the header of the x86 boot protocol.
	const setupSectors, magic, payloadOffset, payloadLength = 0x1f1, 0x202, 0x248, 0x24c
	if len(content) > payloadLength+4 && string(content[magic:magic+4]) == "HdrS" {
		start := (int(content[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(content[payloadOffset:]))
		end := start + int(binary.LittleEndian.Uint32(content[payloadLength:]))
		if end > len(content) || end < start+4 {
			return nil, errors.New("it is cut short")
		}
		if content = content[start:end]; !bytes.HasPrefix(content, []byte(gzipMagic)) {
			content = content[:len(content)-4] // the unpacked length, which only gzip's format has a place for
		}
	}
	if content, err = unpack(content); err != nil {
		return nil, err
	}
	if f, err := elf.NewFile(bytes.NewReader(content)); err != nil || f.Machine != elf.EM_X86_64 || f.Type != elf.ET_EXEC {
		return nil, errors.New("it is not a .deb, a vmlinux for x86-64, or a bzImage packed with gzip, LZ4, xz or zstd")
	}
	return content, nil
}

// unpack returns what isn't packed as it is.
func unpack(content []byte) (_ []byte, err error) {
	starts := func(magic string) bool { return bytes.HasPrefix(content, []byte(magic)) }
	var r io.Reader = bytes.NewReader(content)
	switch {
	case starts(gzipMagic):
		r, err = gzip.NewReader(r)
	case starts("\x02\x21\x4c\x18"):
		r = lz4.NewReader(r)
	case starts("\xfd7zXZ"):
		r, err = xz.NewReader(r, 1<<30)
	case starts("\x28\xb5\x2f\xfd"):
		r, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
	default:
		return content, nil
	}
	if err == nil {
		content, err = readAll(r)
	}
	if err != nil {
		return nil, fmt.Errorf("unpacking it: %w", err)
	}
	return content, nil
}
