package gitdir

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
)

// git believes a loose object's file name and a pack's .idx file, so either could
// put other content under the name of an object that the user has.

var errTooMany = fmt.Errorf("more than %d objects or %d packs arrived at once", maxObjects, maxPacks)

// AddLoose checks that a file from a sandbox holds the object with this name, and nothing else.
func (o *Objects) AddLoose(name, file string) error {
	info, err := os.Stat(file)
	if err != nil {
		return err
	} else if o.incomingCount++; o.incomingCount > maxObjects {
		return errTooMany
	}
	o.budget += budgetPerByte * info.Size()
	err = o.readLoose(file, func(kind string, size int64, content io.Reader) error {
		h := newObjectHash(o.hashSize, kind, size)
		if err := o.copyExactly(h, content, size); err != nil {
			return err
		}
		return o.accept(name, kind, h.Sum(nil))
	})
	if err == nil {
		o.incomingLoose[name] = file
	}
	return err
}

// accept takes the hash of the object whose stream was the last to be inflated.
func (o *Objects) accept(name, kind string, sum []byte) error {
	if _, err := o.input.ReadByte(); !errors.Is(err, io.EOF) {
		return errDamaged
	} else if hex.EncodeToString(sum) != name {
		return fmt.Errorf("what it calls %s has other content", name)
	} else if kind == "commit" {
		o.incomingCommits = append(o.incomingCommits, name)
	}
	return nil
}

// AddPack checks that a pack from a sandbox holds just the objects that its .idx file lists, under their true names.
func (o *Objects) AddPack(dataFile, indexFile string) error {
	p, err := openPack(dataFile, indexFile, o.hashSize)
	if err != nil {
		return err
	}
	if o.incomingCount += int(p.count); o.incomingCount > maxObjects || len(o.incomingPacks) == maxPacks {
		err = errTooMany
	} else {
		o.budget += budgetPerByte * p.size
		err = (&packCheck{Objects: o, pack: *p}).run()
	}
	if err != nil {
		p.close()
		return err
	}
	o.incomingPacks = append(o.incomingPacks, p)
	return nil
}

// A packCheck unpacks each object of a pack once.
type packCheck struct {
	*Objects
	pack    pack           // with its index in memory
	objects []packedObject // in the pack's order
}

type packedObject struct {
	packEntry
	start    int64
	position int32   // in the index
	family   int32   // how many objects are built on it, directly or not
	deltas   []int32 // those that have it as their base
}

func (c *packCheck) run() error {
	packSum, err := c.checkIndex()
	if err != nil {
		return err
	} else if err := c.readHeaders(packSum); err != nil {
		return err
	}
	whole, err := c.linkDeltas()
	if err != nil {
		return err
	}
	for _, i := range whole {
		if len(c.objects[i].deltas) == 0 {
			err = c.checkStreamed(i)
		} else {
			err = c.checkFamily(i, kinds[c.objects[i].kind], nil, maxHeld)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkIndex makes sure that git's search of the index finds what berm's does. It returns the pack's checksum.
func (c *packCheck) checkIndex() ([]byte, error) {
	p := &c.pack
	least := indexNamesAt + p.count*(p.hashSize+8) + 2*p.hashSize
	most := least + max(p.count-1, 0)*8 // with large offsets
	index, err := io.ReadAll(io.NewSectionReader(p.index, 0, most+1))
	if err != nil {
		return nil, err
	} else if int64(len(index)) < least || int64(len(index)) > most {
		return nil, errDamaged
	}
	body, h := index[:int64(len(index))-p.hashSize], newHash(c.hashSize)
	if h.Write(body); !bytes.Equal(h.Sum(nil), index[len(body):]) {
		return nil, errDamaged
	}
	packSum := body[int64(len(body))-p.hashSize:]
	p.index = bytes.NewReader(body[:len(body)-len(packSum)])
	c.objects = make([]packedObject, p.count)
	var startingWith [256]int64
	var previous []byte
	for i := range p.count {
		name := p.name(i)
		if bytes.Compare(previous, name) >= 0 {
			return nil, errDamaged
		}
		startingWith[name[0]]++
		c.objects[i], previous = packedObject{start: p.offset(i), position: int32(i)}, name
	}
	var total int64
	for first, n := range startingWith {
		if total += n; p.indexNumber(int64(len(indexMagic)+4*first)) != total {
			return nil, errDamaged
		}
	}
	slices.SortFunc(c.objects, func(a, b packedObject) int { return cmp.Compare(a.start, b.start) })
	return packSum, nil
}

// start returns where an object starts, or after the last one, where the pack's checksum does.
func (c *packCheck) start(i int32) int64 {
	if int(i) == len(c.objects) {
		return c.pack.size - c.pack.hashSize
	}
	return c.objects[i].start
}

// readHeaders goes through the pack, which the listed objects must fill, and compares the checksums.
func (c *packCheck) readHeaders(packSum []byte) error {
	p, h := &c.pack, newHash(c.hashSize)
	end := c.start(int32(p.count))
	r := bufio.NewReaderSize(io.TeeReader(io.NewSectionReader(p.data, 0, max(end, 0)), h), 64<<10)
	header := make([]byte, packHeaderSize)
	if _, err := io.ReadFull(r, header); err != nil || c.start(0) != packHeaderSize ||
		!bytes.Equal(header, binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(p.count))) {
		return errDamaged
	}
	for i := range int32(p.count) {
		object, crc := &c.objects[i], crc32.NewIEEE()
		length := c.start(i+1) - object.start
		if length <= 0 {
			return errDamaged
		}
		b, err := r.Peek(int(min(length, maxEntryHeader)))
		if err != nil {
			return errDamaged
		} else if object.packEntry, err = p.parseEntry(b, object.start); err != nil {
			return err
		}
		if n, err := io.CopyBuffer(crc, io.LimitReader(r, length), c.buffer); err != nil || n != length || crc.Sum32() != p.checksum(int64(object.position)) {
			return errDamaged
		}
	}
	trailer := make([]byte, p.hashSize)
	if _, err := p.data.ReadAt(trailer, end); err != nil || !bytes.Equal(trailer, packSum) || !bytes.Equal(trailer, h.Sum(nil)) {
		return errDamaged
	}
	return nil
}

// linkDeltas gives each object its deltas, those with the smallest families first. It returns the objects that are no deltas.
func (c *packCheck) linkDeltas() (whole []int32, _ error) {
	for i, object := range c.objects {
		if kinds[object.kind] != "" {
			whole = append(whole, int32(i))
			continue
		}
		base, ok := slices.BinarySearchFunc(c.objects, object.base, func(o packedObject, offset int64) int { return cmp.Compare(o.start, offset) })
		if !ok {
			return nil, errDamaged
		}
		c.objects[base].deltas = append(c.objects[base].deltas, int32(i))
	}
	basesFirst := slices.Clone(whole)
	for i := 0; i < len(basesFirst); i++ {
		basesFirst = append(basesFirst, c.objects[basesFirst[i]].deltas...)
	}
	if len(basesFirst) != len(c.objects) { // some deltas form a loop
		return nil, errDamaged
	}
	for _, i := range slices.Backward(basesFirst) {
		object := &c.objects[i]
		slices.SortFunc(object.deltas, func(a, b int32) int { return cmp.Compare(c.objects[a].family, c.objects[b].family) })
		for _, delta := range object.deltas {
			object.family += 1 + c.objects[delta].family
		}
	}
	return whole, nil
}

func (c *packCheck) name(i int32) string {
	return hex.EncodeToString(c.pack.name(int64(c.objects[i].position)))
}

// checkStreamed takes an object of any size, since it keeps none of it.
func (c *packCheck) checkStreamed(i int32) error {
	object := c.objects[i]
	r, err := c.inflate(io.NewSectionReader(c.pack.data, object.content, c.start(i+1)-object.content))
	if err != nil {
		return err
	}
	h := newObjectHash(c.hashSize, kinds[object.kind], object.size)
	if err := c.copyExactly(h, r, object.size); err != nil {
		return err
	}
	return c.accept(c.name(i), kinds[object.kind], h.Sum(nil))
}

// checkFamily checks an object and all that is built on it. It lets go of a base before it follows
// the largest family, so the depth of its calls, and the bases held, grow only as a logarithm.
func (c *packCheck) checkFamily(i int32, kind string, base []byte, room int64) error {
	for {
		content, err := c.unpack(&c.pack, c.objects[i].packEntry, c.start(i+1), base, room)
		if err != nil {
			return err
		}
		h, deltas := newObjectHash(c.hashSize, kind, int64(len(content))), c.objects[i].deltas
		h.Write(content)
		if err := c.accept(c.name(i), kind, h.Sum(nil)); err != nil || len(deltas) == 0 {
			return err
		}
		for _, delta := range deltas[:len(deltas)-1] {
			if err := c.checkFamily(delta, kind, content, room-int64(len(content))); err != nil {
				return err
			}
		}
		i, base = deltas[len(deltas)-1], content
	}
}
