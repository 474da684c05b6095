package gitdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"sort"
)

// A pack is a .pack file with its .idx file of version 2, as gitformat-pack(5) describes them.
type pack struct {
	data     *os.File
	index    io.ReaderAt
	close    func()
	size     int64 // of data
	count    int64
	hashSize int64
}

const (
	indexMagic     = "\xfftOc\x00\x00\x00\x02"
	indexNamesAt   = 8 + 256*4
	packHeaderSize = 12
	// maxEntryHeader is enough for a size and a base's name.
	maxEntryHeader = 64
	// maxDeltaChain is more than git makes, and ends a loop.
	maxDeltaChain = 4096
)

// kinds are the kinds of object, by their numbers in a pack.
var kinds = [8]string{1: "commit", 2: "tree", 3: "blob", 4: "tag"}

func openPack(dataFile, indexFile string, hashSize int) (*pack, error) {
	data, err := os.Open(dataFile)
	if err != nil {
		return nil, err
	}
	index, err := os.Open(indexFile)
	if err != nil {
		return nil, errors.Join(err, data.Close())
	}
	p := &pack{data: data, index: index, hashSize: int64(hashSize), close: func() { data.Close(); index.Close() }}
	p.count = p.indexNumber(indexNamesAt - 4)
	if p.size, err = data.Seek(0, io.SeekEnd); err != nil || string(p.indexBytes(0, 8)) != indexMagic {
		p.close()
		return nil, errors.New("its .idx file is not of version 2")
	}
	return p, nil
}

func (p *pack) indexBytes(at, n int64) []byte {
	b := make([]byte, n)
	_, _ = p.index.ReadAt(b, at) // zeros are no object's name or offset
	return b
}

func (p *pack) indexNumber(at int64) int64 {
	return int64(binary.BigEndian.Uint32(p.indexBytes(at, 4)))
}

// name, checksum and offset take an object's position in the index.
func (p *pack) name(i int64) []byte { return p.indexBytes(indexNamesAt+i*p.hashSize, p.hashSize) }

func (p *pack) checksum(i int64) uint32 {
	return uint32(p.indexNumber(indexNamesAt + p.count*p.hashSize + i*4))
}

func (p *pack) offset(i int64) int64 {
	const large = 1 << 31
	offset := p.indexNumber(indexNamesAt + p.count*(p.hashSize+4) + i*4)
	if offset < large {
		return offset
	}
	return int64(binary.BigEndian.Uint64(p.indexBytes(indexNamesAt+p.count*(p.hashSize+8)+(offset-large)*8, 8)))
}

func (p *pack) find(name []byte) (offset int64, ok bool) {
	i, ok := sort.Find(int(p.count), func(i int) int { return bytes.Compare(name, p.name(int64(i))) })
	if !ok {
		return 0, false
	}
	return p.offset(int64(i)), true
}

// A packEntry is the header of an object in a pack.
type packEntry struct {
	kind    uint8 // an index of kinds, which gives "" for a delta
	size    int64 // when inflated
	base    int64 // the offset of a delta's base
	content int64 // the offset of the zlib stream
}

// parseEntry takes the bytes at an offset. A delta's base must be in the same pack, as git requires of a stored one.
func (p *pack) parseEntry(b []byte, offset int64) (e packEntry, _ error) {
	const offsetDelta, namedDelta = 6, 7
	if len(b) == 0 {
		return e, errDamaged
	}
	e.kind, e.size = b[0]>>4&7, int64(b[0]&15)
	n := 1
	if b[0] >= 0x80 {
		high, length := sizeVarint(b[1:])
		if length == 0 {
			return e, errDamaged
		}
		e.size, n = e.size|high<<4, n+length
	}
	switch {
	case e.kind == offsetDelta:
		back, length := offsetVarint(b[n:])
		e.base, n = offset-back, n+length
	case e.kind == namedDelta && int64(len(b)-n) >= p.hashSize:
		e.base, _ = p.find(b[n : n+int(p.hashSize)])
		n += int(p.hashSize)
	}
	if kinds[e.kind] == "" && (e.base < packHeaderSize || e.base == offset) {
		return e, errDamaged
	}
	e.content = offset + int64(n)
	return e, nil
}

// loadEntry inflates an object or a delta, which ends at or before an offset.
func (o *Objects) loadEntry(p *pack, e packEntry, end, room int64) ([]byte, error) {
	r, err := o.inflate(io.NewSectionReader(p.data, e.content, end-e.content))
	if err != nil {
		return nil, err
	}
	return o.load(r, e.size, room)
}

func (o *Objects) readPacked(p *pack, offset int64) (kind string, content []byte, err error) {
	var chain []packEntry
	for header := make([]byte, maxEntryHeader); kind == ""; {
		n, _ := p.data.ReadAt(header, offset) // the pack may end sooner
		e, err := p.parseEntry(header[:n], offset)
		if err != nil || len(chain) == maxDeltaChain {
			return "", nil, errDamaged
		}
		chain, kind, offset = append(chain, e), kinds[e.kind], e.base
	}
	for _, e := range slices.Backward(chain) {
		if content, err = o.unpack(p, e, p.size, content, maxHeld); err != nil {
			return "", nil, err
		}
	}
	return kind, content, nil
}

// unpack returns an entry's object. base is for a delta, and counts against room.
func (o *Objects) unpack(p *pack, e packEntry, end int64, base []byte, room int64) ([]byte, error) {
	room -= int64(len(base))
	data, err := o.loadEntry(p, e, end, room)
	if err != nil || kinds[e.kind] != "" {
		return data, err
	}
	return applyDelta(base, data, func(size int64) error {
		if size > room-int64(len(data)) {
			return errTooLarge
		}
		return o.chargeWork(size)
	})
}
